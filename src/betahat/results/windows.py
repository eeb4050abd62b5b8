"""The result of `rolling`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.many.windows.fitting import WindowModels
from betahat.results.groups import describe, shared_frame
from betahat.views.numbers import counted

if TYPE_CHECKING:
    import pandas as pd


class Windows:
    """Frames and series with a row for each input row, of the window that ends at that row."""

    def __init__(self, models: WindowModels, index: pd.Index | None) -> None:
        self.models, self._index = models, index
        self._frames: dict[str, Any] = {}

    def _frame(self, name: str) -> Any:
        if name not in self._frames:
            import pandas as pd

            values = self.models.column(name)
            index = pd.RangeIndex(len(values)) if self._index is None else self._index
            columns = self.models.fits.names if values.ndim == 2 else name
            self._frames[name] = shared_frame(values, index, columns)
        return self._frames[name].copy(deep=False)

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients, a column for each term; NaN where a window does not define one."""
        return self._frame("coef")

    @property
    def se(self) -> pd.DataFrame:
        """Classical standard errors."""
        return self._frame("se")

    @property
    def tvalue(self) -> pd.DataFrame:
        """Each coefficient over its standard error."""
        return self._frame("tvalue")

    @property
    def pvalue(self) -> pd.DataFrame:
        """Two-sided p-values."""
        return self._frame("pvalue")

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

    @property
    def dropped(self) -> dict[str, int]:
        """Rows that are in no fit, counted by reason."""
        return dict(self.models.dropped)

    def plot(self, terms: Any = None, ax: Any = None, level: float = 0.95) -> Any:
        """A matplotlib figure of the coefficients through time, a panel for each of `terms`."""
        from betahat.views.plots import plot_rolling

        return plot_rolling(self.models, terms, level, ax)

    def __reduce__(self) -> tuple[type, tuple[WindowModels, pd.Index | None]]:
        return Windows, (self.models, self._index)

    def __repr__(self) -> str:
        models = self.models
        fitted = counted(int(np.isfinite(models.fits.rank).sum()), "window")
        heading = f"{models.design.formula}, rolling: {fitted} in {counted(len(self.coef), 'row')}"
        return describe(heading, models.dropped, self.coef)
