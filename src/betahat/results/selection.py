"""The results of ridge regression, best subsets and cross-validation."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.errors import BetahatError
from betahat.results.fit import Fit
from betahat.selection.folds import GivenFolds
from betahat.selection.ridge import RidgeModels, predict
from betahat.selection.subsets import MOST_EXACT, SubsetModels
from betahat.selection.validation import Validation
from betahat.views.numbers import brief, counted, number, share, statistic
from betahat.views.text import shorten, text_table, visible, wrap

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_SHOWN = 26


def _frame(values: Any, index: Any, index_name: str, columns: Any = None) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(values, pd.Index(index, name=index_name, copy=True), columns, copy=True)


def _shown(count: int, *always: int) -> list[int]:
    """Evenly spaced rows of a long table."""
    spaced = np.linspace(0, count - 1, min(count, _MOST_SHOWN)).round().astype(int)
    return sorted({*spaced.tolist(), *always})


def _text(title: str, table: str, *notes: str) -> str:
    lines = [*wrap(visible(title)), "", table]
    return "\n".join(lines + [line for note in notes for line in wrap(visible(note))])


@dataclass(frozen=True, eq=False)
class RidgePath:
    """Ridge regressions, one for each penalty. With a single penalty, results lose that axis."""

    models: RidgeModels

    @property
    def response(self) -> str:
        """The name of the response."""
        return self.models.response

    @property
    def alphas(self) -> np.ndarray:
        """The penalties, as they were given."""
        return self.models.alphas.copy()

    @property
    def coef(self) -> pd.DataFrame | pd.Series:
        """A frame with a row for each penalty and a column for each term, or a Series by term."""
        models = self.models
        frame = _frame(models.coef, models.alphas, "alpha", models.names)
        return frame.iloc[0].rename("coef") if models.single else frame

    @property
    def rss(self) -> pd.Series | float:
        """The weighted sum of squared residuals, without the penalty."""
        return self._by_penalty("rss")

    @property
    def df(self) -> pd.Series | float:
        """Effective degrees of freedom, the intercept included: the trace of the hat matrix."""
        return self._by_penalty("df")

    def _by_penalty(self, name: str) -> pd.Series | float:
        values = getattr(self.models, name)
        if self.models.single:
            return float(values[0])
        return _frame({name: values}, self.models.alphas, "alpha")[name]

    def predict(self, new: Any, *, unseen: str = "nan") -> Any:
        """For each row of `new`, a value for each penalty; NaN if the row has no estimate."""
        return predict(self.models, new, unseen)

    def plot(self, ax: Any = None) -> Figure:
        """A matplotlib figure of the coefficients against the penalty."""
        from betahat.views.plots import plot_ridge_path

        return plot_ridge_path(self.models, ax)

    def __repr__(self) -> str:
        models = self.models
        title = f"Ridge regression: {shorten(models.design.formula, 200)}"
        if models.single:
            rows = [[n, number(b)] for n, b in zip(models.names, models.coef[0], strict=True)]
            note = f"alpha = {brief(models.alphas[0])}, with {brief(models.df[0])} effective terms."
            return _text(title, text_table(["", "coef"], rows), note)
        rows = [
            [brief(models.alphas[at]), f"{models.df[at]:.2f}", number(models.rss[at])]
            for at in _shown(len(models.alphas))
        ]
        note = f"The coefficients for all {len(models.alphas):,} penalties are in coef."
        return _text(title, text_table(["alpha", "df", "RSS"], rows), note)


@dataclass(frozen=True, eq=False)
class Subsets:
    """The best model with each number of terms, and the best of those."""

    models: SubsetModels

    @property
    def response(self) -> str:
        """The name of the response."""
        return self.models.design.structure.response_names[self.models.response]

    @property
    def criterion(self) -> str:
        """What was minimised: "aic" or "bic"."""
        return self.models.criterion

    @property
    def method(self) -> str:
        """Either "exact", or "stepwise", which may miss a better model."""
        return "exact" if self.models.exact else "stepwise"

    @property
    def terms(self) -> list[str]:
        """The chosen terms, beside any intercept."""
        return self._terms(self.models.best)

    def _terms(self, row: int) -> list[str]:
        return list(compress(self.models.names, self.models.chosen[row]))

    @property
    def formula(self) -> str:
        """The chosen model's formula."""
        return self.models.formula(self.models.best)

    @property
    def fit(self) -> Fit:
        """The chosen model. Its standard errors do not allow for the search."""
        return Fit(self.models.model)

    @property
    def table(self) -> pd.DataFrame:
        """By number of terms: `formula`, `rank`, `rss`, `r2`, `aic` and `bic`."""
        models = self.models
        formulas = [models.formula(row) for row in range(len(models.chosen))]
        numbers = {name: getattr(models.statistics, name) for name in ("rss", "r2", "aic", "bic")}
        columns = {"formula": formulas, "rank": models.statistics.parameters} | numbers
        return _frame(columns, models.chosen.sum(1), "terms")

    def __repr__(self) -> str:
        models, name = self.models, self.criterion.upper()
        best, scores = models.best, getattr(models.statistics, self.criterion)
        rows = [
            [
                shorten(" + ".join(self._terms(row)) or "(intercept only)", 200),
                str(models.chosen[row].sum()),
                share(models.statistics.r2[row]),
                statistic(scores[row]),
                "<- best" if row == best else "",
            ]
            for row in _shown(len(scores), best)
        ]
        how = "exact"
        if not models.exact:
            how = f"stepwise, as there are over {MOST_EXACT} terms, so a better model may exist"
        return _text(
            f"Best subsets by {name} ({how})",
            text_table(["", "terms", "R2", name, ""], rows),
            f"Chosen: {shorten(self.formula, 400)}",
        )


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Mean squared errors of held-out rows, by penalty. The first is zero: least squares."""

    validation: Validation

    @property
    def response(self) -> str:
        """The name of the response."""
        return self.validation.path.response

    @property
    def table(self) -> pd.DataFrame:
        """By penalty: `mse`, its standard error `se`, and effective degrees of freedom `df`."""
        found = self.validation
        columns = {"mse": found.mse, "se": found.se, "df": found.path.df}
        return _frame(columns, found.path.alphas, "alpha")

    @property
    def mse(self) -> pd.Series:
        """The weighted mean, over all rows, of the squared error when held out."""
        return self.table["mse"]

    @property
    def se(self) -> pd.Series:
        """The standard error of `mse`, from its spread between folds."""
        return self.table["se"]

    @property
    def by_fold(self) -> pd.DataFrame:
        """The mean squared error with a row for each fold and a column for each penalty."""
        found = self.validation
        return _frame(found.errors, self._folds(), "fold", self.table.index)

    @property
    def sizes(self) -> pd.Series:
        """The rows used in each fold."""
        return _frame({"rows": self.validation.sizes}, self._folds(), "fold")["rows"]

    def _folds(self) -> list[str] | list[int]:
        folds = self.validation.folds
        return folds if isinstance(self.validation.rule, GivenFolds) else list(map(int, folds))

    @property
    def dropped(self) -> dict[str, int]:
        """Rows left out, counted by reason."""
        return dict(self.validation.dropped)

    @property
    def path(self) -> RidgePath:
        """The fit on all rows, for every penalty."""
        return RidgePath(self.validation.path)

    @property
    def best_alpha(self) -> float:
        """The penalty with the least error; NaN if none has one."""
        best = self.validation.best
        return np.nan if best is None else float(self.validation.path.alphas[best])

    @property
    def best(self) -> RidgePath:
        """The fit on all rows with `best_alpha`."""
        return RidgePath(self.validation.path.only(self.validation.best or 0))

    def folds(self) -> np.ndarray:
        """Each input row's fold. This reads the data again."""
        found = self.validation
        if isinstance(found.rule, GivenFolds):
            raise BetahatError(
                f"Each row's fold is the label given for it in {found.rule.column!r}."
            )
        return found.rule.of_rows(found.source, found.path.design)

    def __repr__(self) -> str:
        found, best = self.validation, self.validation.best
        alphas = found.path.alphas
        rows = [
            [
                brief(alphas[at]) if at else "0 (least squares)",
                f"{found.path.df[at]:.2f}",
                number(found.mse[at], 6),
                number(found.se[at], 2),
                "<- best" if at == best and len(alphas) > 1 else "",
            ]
            for at in _shown(len(alphas), best or 0)
        ]
        notes = [f"{counted(int(found.sizes.sum()), 'row')} in {len(found.folds):,} folds."]
        notes += [f"Dropped: {count:,} for {reason}." for reason, count in found.dropped.items()]
        if np.isnan(found.mse[0]):
            notes.append("NaN: some held-out rows have no least-squares estimate.")
        return _text(
            f"Cross-validation: {shorten(found.path.design.formula, 200)}",
            text_table(["alpha", "df", "MSE", "se", ""], rows),
            *notes,
        )
