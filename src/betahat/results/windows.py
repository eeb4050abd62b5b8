"""The result of `rolling`."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.many.windows.fitting import WindowModels
from betahat.results.many import ManyFits
from betahat.views.numbers import counted

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Windows(ManyFits):
    """Frames and series with a row for each input row, of the window that ends at that row."""

    models: WindowModels

    def __init__(self, models: WindowModels, index: pd.Index | None) -> None:
        super().__init__()
        self.models, self._given_index = models, index

    @cached_property
    def _index(self) -> pd.Index:
        import pandas as pd

        return pd.RangeIndex(self.models.size) if self._given_index is None else self._given_index

    @property
    def prediction(self) -> pd.Series:
        """Each row's response as predicted by the latest window that ends before that row."""
        return self._frame("prediction")

    @property
    def r2(self) -> pd.Series:
        """R-squared: about the window's mean if there is a constant."""
        return self._frame("r2")

    @property
    def sigma(self) -> pd.Series:
        """The residual standard error."""
        return self._frame("sigma")

    @property
    def nobs(self) -> pd.Series:
        """Usable rows in each window, each counted by its frequency, even if they are too few."""
        return self._frame("nobs")

    @property
    def digits(self) -> pd.Series:
        """Digits that are certain, never overstated."""
        return self._frame("digits")

    def plot(self, terms: Any = None, ax: Any = None, level: float = 0.95) -> Figure:
        """A matplotlib figure of the coefficients through time, a panel for each of `terms`."""
        from betahat.views.plots import plot_rolling

        return plot_rolling(self.models, terms, level, ax)

    def __reduce__(self) -> tuple[type, tuple[WindowModels, pd.Index | None]]:
        return Windows, (self.models, self._given_index)

    def __repr__(self) -> str:
        models = self.models
        fitted = counted(int(np.isfinite(models.fits.rank).sum()), "window")
        heading = f"{models.design.formula}, rolling: {fitted} in {counted(models.size, 'row')}"
        return self._describe(heading)
