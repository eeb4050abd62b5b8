"""The result of `estimate`, `slopes`, `means` and `pairs`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.errors import warn

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from betahat.inference.answers.answer import Answer
    from betahat.views.summary import Summary


class Estimates:
    """Quantities worked out from a fit's coefficients, with errors from its covariance.

    One that has no estimate is NaN, and `reasons` says why.
    """

    __slots__ = ("answer",)

    def __init__(self, answer: Answer) -> None:
        self.answer = answer
        if answer.reasons:
            warn(f"There is no estimate for {' Nor for '.join(answer.causes[:3])}")

    def __len__(self) -> int:
        return len(self.answer.rows)

    def _index(self) -> pd.Index:
        import pandas as pd

        keys = self.answer.keys
        if len(keys) == 1:
            return pd.Index(keys[0].labels, name=keys[0].name)
        # Levels in the order met, so that pandas takes the rows for sorted.
        codes, levels = zip(*(pd.Index(key.labels).factorize() for key in keys), strict=True)
        return pd.MultiIndex(levels, codes, names=[key.name for key in keys])

    def _series(self, name: str) -> pd.Series:
        import pandas as pd

        return pd.Series(getattr(self.answer, name), self._index(), name=name, copy=True)

    @property
    def coef(self) -> pd.Series:
        """The estimates."""
        return self._series("coef")

    @property
    def se(self) -> pd.Series:
        """Their standard errors."""
        return self._series("se")

    @property
    def df(self) -> pd.Series:
        """The degrees of freedom of each t statistic."""
        return self._series("df")

    @property
    def tvalue(self) -> pd.Series:
        """Each estimate over its standard error."""
        return self._series("tvalue")

    @property
    def pvalue(self) -> pd.Series:
        """Two-sided p-values for a true value of zero, adjusted as `pairs` was asked to."""
        return self._series("pvalue")

    @property
    def reasons(self) -> dict[Any, str]:
        """Why each estimate that is NaN is so, by its label."""
        index = self._index()
        return {index[row]: reason for row, reason in self.answer.reasons.items()}

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Confidence intervals, in the columns `lower` and `upper`."""
        import pandas as pd

        ends = np.column_stack(self.answer.confint(level))
        return pd.DataFrame(ends, self._index(), ["lower", "upper"])

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row for each estimate: `coef`, `se`, `tvalue`, `pvalue`, `lower` and `upper`."""
        frame = self.confint(level)
        for at, name in enumerate(("coef", "se", "tvalue", "pvalue")):
            frame.insert(at, name, getattr(self.answer, name).copy())
        return frame

    def pairs(self, adjust: str = "tukey") -> Estimates:
        """Each earlier estimate less each later one. `adjust` is "tukey", "holm" or "none".

        Means are compared within each level of `by`, and slopes across those levels.
        """
        from betahat.inference.answers.pairs import pairs

        return Estimates(pairs(self.answer, adjust))

    def summary(self) -> Summary:
        """The table: text, which a notebook shows as HTML."""
        from betahat.views.answers import answer_summary

        return answer_summary(self.answer)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def plot(self, ax: Any = None, level: float = 0.95) -> Figure:
        """A matplotlib figure of the estimates and their intervals, drawn into `ax` if given."""
        from betahat.views.plots import plot_answer

        return plot_answer(self.answer, level, ax)
