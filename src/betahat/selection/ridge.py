"""Ridge regression for any number of penalties, from the moments alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design
from betahat.data.rows import complete_rows
from betahat.errors import BetahatError
from betahat.estimators.digits import warn_of_few_digits
from betahat.inputs import for_new_rows
from betahat.numerics.double import Double
from betahat.selection.ridge_solver import Path, Ridge, squared_errors
from betahat.selection.submodel import require_plain
from betahat.sums.basis import Basis
from betahat.sums.equations import normal_equations, require_rows
from betahat.sums.layout import Layout, layout_of
from betahat.sums.moments import Moments
from betahat.sums.scaling import Scaling

MOST_PENALTIES = 10_000


@dataclass(frozen=True, eq=False)
class RidgeModels:
    """One response's ridge regressions in the user's units, with a row for each penalty."""

    design: Design
    layout: Layout
    response: str
    alphas: np.ndarray
    coef: np.ndarray  # penalties x terms
    rss: np.ndarray
    df: np.ndarray
    single: bool  # one penalty was asked for, and not a list of one
    scaling: Scaling
    beta: Double  # penalties x terms, in those units

    @property
    def names(self) -> list[str]:
        return self.layout.names

    def only(self, at: int) -> "RidgeModels":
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


def ridge_of(moments: Moments, layout: Layout) -> tuple[Ridge, Scaling]:
    equations, scaling = normal_equations(moments, layout)
    exponents = scaling.scales[layout.numerics]
    return Ridge(
        equations, exponents, scaling.weight_exponent, moments.structure.intercept
    ), scaling


def ridge_path(design: Design, moments: Moments, alpha: Any) -> list[RidgeModels]:
    """One for each response."""
    require_plain(design, "Ridge regression")
    alphas = as_penalties("alpha", alpha)
    require_rows(moments)
    layout = layout_of(moments)
    ridge, scaling = ridge_of(moments, layout)
    single = np.ndim(alpha) == 0
    return ridge_models(design, layout, scaling, ridge, ridge.path(alphas), single)


def ridge_models(
    design: Design, layout: Layout, scaling: Scaling, ridge: Ridge, path: Path, single: bool
) -> list[RidgeModels]:
    warn_of_few_digits(path.error.max())
    exponents = 2 * ridge.exponents[layout.terms :] + ridge.weight_exponent
    with np.errstate(over="ignore"):
        rss = np.ldexp(squared_errors(ridge.equations.gram, path.beta), exponents)
    scaling, beta = for_other_rows(ridge, scaling, path.beta)
    return [
        RidgeModels(
            design,
            layout,
            name,
            path.alphas,
            path.coef[:, at],
            rss[:, at],
            path.df,
            single,
            scaling,
            beta[:, at],
        )
        for at, name in enumerate(design.structure.response_names)
    ]


def for_other_rows(ridge: Ridge, scaling: Scaling, beta: Double) -> tuple[Scaling, Double]:
    """A constant column of the user's own can take any value in another row, so shifts none."""
    equations = ridge.equations
    if ridge.intercept or equations.shift is None:
        return scaling, beta
    moved, beta = (beta * equations.shift[: equations.terms]).T.sum().T, beta.copy()
    beta[:, :, equations.constant_column] += equations.shift[equations.terms :] - moved
    return replace(scaling, shift=np.zeros_like(scaling.shift)), beta


def predict(models: RidgeModels, data: Any) -> Any:
    """A vector for one penalty, else a frame with a column for each."""
    design, source = for_new_rows(models.design, data)
    structure, scaling, rows = models.design.structure, models.scaling, source.rows
    response = structure.response_names.index(models.response) - structure.responses
    basis = Basis(models.layout, scaling)
    combinations = basis.prepare(models.beta, exact=True)

    def predictions(batch: Batch) -> np.ndarray:
        part = complete_rows(design.encode(batch), design)
        values = np.empty((part.size, len(models.alphas)))
        for piece, shifted in basis.encode(part, rows).times(combinations):
            values[piece] = shifted
        values = np.ldexp(values, scaling.scales[response]) + scaling.shift[response]
        if part.block.offset is not None:
            values += part.take(part.block.offset)[:, None]
        return part.spread(values)

    return source.per_row(design.request, predictions, tuple(map(repr, models.alphas.tolist())))
