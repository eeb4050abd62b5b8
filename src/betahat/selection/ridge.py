"""Ridge regression for any number of penalties, from the moments alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design
from betahat.data.rows import complete_rows
from betahat.errors import BetahatError, check_choice
from betahat.estimators.digits import warn_of_few_digits
from betahat.inference.prediction.gaps import UNSEEN, Gaps, find_gaps
from betahat.inference.prediction.new_rows import NewRows
from betahat.numerics.double import Double
from betahat.selection.ridge_solver import RidgeEquations, squared_errors
from betahat.selection.ridge_spectrum import RidgeSolutions
from betahat.sums.basis import Basis
from betahat.sums.moments import Moments

MOST_PENALTIES = 10_000


@dataclass(frozen=True, eq=False)
class RidgeModels:
    """One response's ridge regressions in the user's units, with a row for each penalty."""

    design: Design
    response: str
    alphas: np.ndarray
    coef: np.ndarray  # penalties x terms
    rss: np.ndarray
    df: np.ndarray
    single: bool  # one penalty was asked for, and not a list of one
    basis: Basis
    beta: Double  # penalties x terms, for the columns of the basis

    @property
    def names(self) -> list[str]:
        return self.basis.layout.names

    def only(self, at: int) -> "RidgeModels":
        """The regression for one of the penalties."""
        by_penalty = ("alphas", "coef", "rss", "df", "beta")
        return replace(self, single=True, **{n: getattr(self, n)[at : at + 1] for n in by_penalty})


def as_penalties(option: str, given: Any) -> np.ndarray:
    """A number or a list of them, as a vector."""
    try:
        alphas = np.array(given, ndmin=1)
    except ValueError:
        alphas = np.array([None])
    if alphas.dtype.kind not in "fiu" or alphas.ndim != 1 or not 0 < len(alphas) <= MOST_PENALTIES:
        raise BetahatError(
            f"{option}={given!r:.80} is not a number, or a list of 1 to {MOST_PENALTIES:,} numbers."
        )
    if len(bad := alphas[~(np.isfinite(alphas) & (alphas >= 0))]):
        raise BetahatError(
            f"{option} holds {bad[0]:g}. A penalty is a finite number, zero or more."
        )
    return alphas.astype(np.float64) + 0.0


def ridge_path(design: Design, moments: Moments, alpha: Any) -> list[RidgeModels]:
    """One for each response."""
    design.require_plain("Ridge regression")
    alphas, ridge = as_penalties("alpha", alpha), RidgeEquations.of(moments)
    return ridge_models(design, ridge, alphas, ridge.path(alphas), single=np.ndim(alpha) == 0)


def ridge_models(
    design: Design, ridge: RidgeEquations, alphas: np.ndarray, path: RidgeSolutions, single: bool
) -> list[RidgeModels]:
    """A solved path as one for each response."""
    warn_of_few_digits(path.error.max())
    residual_units = ridge.units[ridge.layout.terms :].times(ridge.scaling.root_weight_unit)
    rss = residual_units**2 * squared_errors(ridge.equations.gram, path.beta)
    scaling, beta = ridge.for_other_rows(path.beta)
    basis = Basis(ridge.layout, scaling)
    return [
        RidgeModels(
            design, name, alphas, path.coef[:, at], rss[:, at], path.df, single, basis, beta[:, at]
        )
        for at, name in enumerate(design.structure.response_names)
    ]


def predict(models: RidgeModels, data: Any, unseen: str) -> Any:
    """X beta for new rows: a vector for one penalty, and else a frame with a column for each."""
    check_choice("unseen", unseen, UNSEEN)
    design, source = NewRows(data, models.design).read_by(models.design.for_prediction())
    structure, basis, size = models.design.structure, models.basis, source.rows
    response = structure.response_names.index(models.response) - structure.responses
    combinations, gaps = basis.prepare(models.beta, exact=True), Gaps(unseen, source.distributed)

    def predictions(batch: Batch) -> np.ndarray:
        complete = complete_rows(design.encode(batch), design)
        rows = basis.encode(complete, size, refuse_unseen=False)
        values = np.empty((complete.size, len(models.alphas)))
        for piece, shifted in rows.times(combinations):
            values[piece] = shifted
        values = basis.scaling.unit(response) * values + basis.scaling.shift[response]
        if complete.block.offset is not None:
            values += complete.take(complete.block.offset)[:, None]
        return gaps.blank(values, find_gaps(design, rows), complete)

    results = source.per_row(design.request, predictions, tuple(map(repr, models.alphas.tolist())))
    gaps.announce()
    return results
