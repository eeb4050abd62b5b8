"""What the results of `ols_by` and `rolling` have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.many.groups.models import GroupModels
from betahat.many.windows.fitting import WindowModels
from betahat.results.term_index import term_index
from betahat.views.numbers import counted
from betahat.views.text import visible

if TYPE_CHECKING:
    import pandas as pd


class ManyFits(ABC):
    """Frames with a row for each regression. They share the arrays' memory, so are read-only."""

    models: GroupModels | WindowModels

    def __init__(self) -> None:
        self._frames: dict[str, Any] = {}

    @property
    @abstractmethod
    def _index(self) -> pd.Index: ...

    def _frame(self, name: str) -> Any:
        if name not in self._frames:
            import pandas as pd

            values = self.models.column(name).view()
            values.flags.writeable = False
            if values.ndim == 1:
                self._frames[name] = pd.Series(values, self._index, name=name, copy=False)
            else:
                terms = term_index(self.models.fits.names)
                self._frames[name] = pd.DataFrame(values, self._index, terms, copy=False)
        return self._frames[name].copy(deep=False)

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
