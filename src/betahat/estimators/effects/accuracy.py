"""The normal equations of the demeaned columns, and what the demeaning's error does to them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.data.structure import CONSTANT
from betahat.estimators.effects.demeaning import demeaned_columns
from betahat.numerics.normal_equations import ALIAS_TOLERANCE, NormalEquations, Solution
from betahat.numerics.solve import residual_combinations
from betahat.sums.equations import precision_of
from betahat.sums.layout import Layout
from betahat.sums.moments import Moments

_NOISE = 100  # times the solver's error: what counts as zero


class Norms(NamedTuple):
    """Of the demeaned columns, as they were before."""

    uncentred: np.ndarray
    centred: np.ndarray
    shifted: np.ndarray
    precision: np.ndarray | None  # as in `NormalEquations`


def original_norms(layout: Layout, moments: Moments) -> Norms:
    gram, columns = moments.gram, demeaned_columns(layout)
    shifted = np.sqrt(layout.gram(moments).high.diagonal())
    means = gram[CONSTANT] / gram[CONSTANT, CONSTANT]
    spreads = np.sqrt((gram.diagonal() - means * gram[CONSTANT]).high.clip(0))
    spreads[spreads <= 1e-14 * np.sqrt(gram.high.diagonal())] = 0
    sizes = (means + moments.scaling.working_shift).high * math.sqrt(gram.high[CONSTANT, CONSTANT])
    # A factor's columns are never shifted, and centring them would change little.
    uncentred, centred, numerics = shifted.copy(), shifted.copy(), layout.numerics[layout.dense]
    uncentred[layout.dense], centred[layout.dense] = (
        np.hypot(spreads, sizes)[numerics],
        spreads[numerics],
    )
    precision = precision_of(moments, layout)
    precision = None if precision is None else precision[:, columns]
    return Norms(uncentred[columns], centred[columns], shifted[columns], precision)


def without_absorbed(demeaned: Moments, norms: Norms, errors: np.ndarray) -> Moments:
    """A column of which the effects leave only rounding noise becomes exactly zero."""
    terms = len(errors) - demeaned.structure.responses
    bounds = ALIAS_TOLERANCE * np.append(norms.uncentred[:terms], norms.centred[terms:])
    gone = 1 + np.flatnonzero(
        np.sqrt(demeaned.gram.high.diagonal()[1:]) <= bounds + _NOISE * errors
    )
    gram, rounding = demeaned.gram.copy(), demeaned.rounding.copy()
    gram[gone] = gram[:, gone] = rounding[gone] = 0.0
    return replace(demeaned, gram=gram, rounding=rounding)


def within_equations(demeaned: Moments, norms: Norms, errors: np.ndarray) -> NormalEquations:
    terms = len(errors) - demeaned.structure.responses
    return NormalEquations(
        demeaned.gram[1:, 1:],
        terms,
        demeaned.nobs,
        demeaned.relative_rounding,
        noise=_NOISE * errors,
        stored=(norms.uncentred, norms.centred),
        precision=norms.precision,
        unevenness=(demeaned.weight_concentration * demeaned.nobs) ** 0.5,
    )


def relative_errors(
    equations: NormalEquations, solution: Solution, errors: np.ndarray
) -> np.ndarray:
    """What `errors` in the columns come to in the whitened terms, and then in each residual."""
    whitened = np.abs(solution.whitener.high) @ errors[: equations.terms]
    residuals = np.abs(residual_combinations(solution.beta).high) @ errors
    sizes = np.sqrt(np.where(solution.rss > 0, solution.rss, np.inf))
    return np.append(whitened.max(initial=0), residuals / sizes)


def is_settled(solution: Solution, norms: Norms, errors: np.ndarray) -> bool:
    """Whether what was taken for zero would still be, if the solver made no error."""
    if not solution.aliased and solution.rss.all():
        return True
    return bool((_NOISE * errors <= ALIAS_TOLERANCE * norms.shifted / 16).all())


def add_errors(
    equations: NormalEquations, solution: Solution, errors: np.ndarray, rounding: np.ndarray
) -> None:
    """The solver's errors lie in the span of the effects, to which the true demeaned columns are
    orthogonal. So they reach the coefficients only squared, unlike those of `rounding`."""
    columns = np.r_[: equations.terms, len(errors) - len(solution.rss) : len(errors)]
    solver, rounded = (relative_errors(equations, solution, e[columns]) for e in (errors, rounding))
    squared = (solver[0] + solver[1:]) ** 2 + solver[0] * solver[1:] * math.sqrt(equations.nobs)
    solution.error = solution.error + squared + rounded[0] + rounded[1:]
