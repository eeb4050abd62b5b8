"""What the results of `ols_by` and `rolling` have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.many.groups.models import GroupModels
from betahat.many.windows.fitting import WindowModels
from betahat.numerics import tuning
from betahat.results.term_index import term_index
from betahat.views.numbers import counted
from betahat.views.text import visible

if TYPE_CHECKING:
    import pandas as pd


class ManyFits(ABC):
    """Frames with a row for each regression. Large ones share the arrays' memory."""

    models: GroupModels | WindowModels

    def __init__(self) -> None:
        self._frames: dict[str, Any] = {}

    @property
    @abstractmethod
    def _index(self) -> pd.Index: ...

    def _frame(self, name: str) -> Any:
        """A frame that the caller may change, with no effect on the next."""
        if name not in self._frames:
            values = self.models.column(name).view()
            if values.size <= tuning.COPIED_VALUES:
                return self._labelled(name, values.copy(), self._index.view())
            values.flags.writeable = False
            self._frames[name] = self._labelled(name, values, self._index)
        return self._frames[name].copy(deep=False)

    def _labelled(self, name: str, values: np.ndarray, index: pd.Index) -> Any:
        import pandas as pd

        if values.ndim == 1:
            return pd.Series(values, index, name=name, copy=False)
        return pd.DataFrame(values, index, term_index(self.models.fits.names), copy=False)

    @property
    def response(self) -> str:
        """The name of the response."""
        return self.models.response

    @property
    def coef(self) -> pd.DataFrame:
        """The coefficients, a column for each term; NaN where a regression does not define one."""
        return self._frame("coef")

    @property
    def se(self) -> pd.DataFrame:
        """Standard errors."""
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
    def dropped(self) -> dict[str, int]:
        """Rows that are in no regression, counted by reason."""
        return dict(self.models.dropped)

    def _describe(self, heading: str) -> str:
        dropped, coef = self.dropped.items(), self.coef
        lines = [heading, *(f"Dropped {counted(count, 'row')}: {why}" for why, count in dropped)]
        shown = coef if len(coef) <= 10 else coef.iloc[np.r_[:6, -6:0]]
        shown = shown.rename(index=visible, columns=visible)
        shown = shown.rename_axis([name and visible(name) for name in shown.index.names])
        return "\n".join([*map(visible, lines), "", shown.to_string(max_rows=10, max_cols=8)])
