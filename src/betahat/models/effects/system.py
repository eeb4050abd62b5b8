"""The normal equations of the demeaned columns, and what the demeaning's error does to them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.core.estimate import Estimate
from betahat.core.layout import Layout
from betahat.core.moments import Moments
from betahat.core.structure import CONSTANT
from betahat.models.effects.within import demeaned_columns
from betahat.numerics.solve import residual_combinations
from betahat.numerics.system import ALIAS_TOLERANCE, Solution, System

_NOISE = 100  # times the solver's error: what counts as zero


class Norms(NamedTuple):
    """Of the demeaned columns, as they were before."""

    uncentred: np.ndarray
    centred: np.ndarray
    shifted: np.ndarray


def original_norms(layout: Layout, moments: Moments) -> Norms:
    gram, columns = moments.gram, demeaned_columns(layout)
    shifted = np.sqrt(layout.gram(moments).high.diagonal())
    means = gram[CONSTANT] / gram[CONSTANT, CONSTANT]
    spreads = np.sqrt((gram.diagonal() - means * gram[CONSTANT]).high.clip(0))
    spreads[spreads <= 1e-14 * np.sqrt(gram.high.diagonal())] = 0
    sizes = (means + moments.units.working_shift).high * math.sqrt(gram.high[CONSTANT, CONSTANT])
    # A factor's columns are never shifted, and centring them would change little.
    uncentred, centred, numerics = shifted.copy(), shifted.copy(), layout.numerics[layout.dense]
    uncentred[layout.dense], centred[layout.dense] = (
        np.hypot(spreads, sizes)[numerics],
        spreads[numerics],
    )
    return Norms(uncentred[columns], centred[columns], shifted[columns])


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


def within_system(demeaned: Moments, norms: Norms, errors: np.ndarray) -> System:
    terms = len(errors) - demeaned.structure.responses
    return System(
        demeaned.gram[1:, 1:],
        terms,
        demeaned.nobs,
        demeaned.relative_rounding,
        noise=_NOISE * errors,
        stored=(norms.uncentred, norms.centred),
    )


def relative_errors(system: System, solution: Solution, errors: np.ndarray) -> np.ndarray:
    """What `errors` in the columns come to in the whitened terms, and then in each residual."""
    whitened = np.abs(solution.whitener.high) @ errors[: system.terms]
    residuals = np.abs(residual_combinations(solution.slopes).high) @ errors
    sizes = np.sqrt(np.where(solution.rss > 0, solution.rss, np.inf))
    return np.append(whitened.max(initial=0), residuals / sizes)


def is_settled(solution: Solution, norms: Norms, errors: np.ndarray) -> bool:
    """Whether what was taken for zero would still be, if the solver made no error."""
    if not solution.aliased and solution.rss.all():
        return True
    return bool((_NOISE * errors <= ALIAS_TOLERANCE * norms.shifted / 16).all())


def add_errors(estimate: Estimate, errors: np.ndarray, rounding: np.ndarray) -> None:
    """The solver's errors lie in the span of the effects, to which the true demeaned columns are
    orthogonal. So they reach the coefficients only squared, unlike those of `rounding`."""
    system, solution = estimate.system, estimate.solution
    columns = np.r_[: system.terms, len(errors) - len(solution.rss) : len(errors)]
    solver, rounded = (relative_errors(system, solution, e[columns]) for e in (errors, rounding))
    squared = (solver[0] + solver[1:]) ** 2 + solver[0] * solver[1:] * math.sqrt(system.nobs)
    solution.error = solution.error + squared + rounded[0] + rounded[1:]


def set_totals(estimates: list[Estimate], norms: Norms) -> None:
    """R2 is measured against each response's variation before the effects were taken out."""
    for estimate in estimates:
        estimate.overall = float(norms.centred[estimate.response - len(estimate.solution.rss)] ** 2)
