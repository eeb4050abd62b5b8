"""Least squares with absorbed effects D.

    beta = (X~'WX~)^-1 X~'Wy~,    [X~ y~] = [X y] - D (D'WD)^-1 D'W [X y]

By Frisch, Waugh and Lovell, these are the coefficients of a fit with a dummy for every level. Folds
find the levels (levels.py), and then D'WD and D'W[X y] (panel.py). Solving those (equations.py)
gives each column's effects, and from then on rows are read with them taken out (demeaning.py).
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.levels import refuse_identifiers
from betahat.estimators.effects import accuracy
from betahat.estimators.effects.accuracy import Norms
from betahat.estimators.effects.coded import CodedData
from betahat.estimators.effects.demeaning import DemeanedData, Demeaning
from betahat.estimators.effects.equations import EffectEquations, not_converged
from betahat.estimators.effects.factors import demeaning_of
from betahat.estimators.effects.levels import count_levels
from betahat.estimators.effects.panel import tabulate
from betahat.estimators.effects.slope_equations import SlopeEquations
from betahat.estimators.effects.slopes import orthogonal_slopes
from betahat.estimators.effects.variables import DemeanedVariables, EffectTables
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.ols import solve
from betahat.estimators.variables import Absorbed, Variables
from betahat.numerics.arithmetic import UNIT
from betahat.numerics.normal_equations import NormalEquations, Solution
from betahat.sources.blas import same_bits
from betahat.sums.cross_products import moments_of, with_precision
from betahat.sums.equations import require_rows
from betahat.sums.moments import Moments

_MOST_ROUNDS = 6
_SOLVER_ENOUGH = 1e-10  # error in residuals and whitened terms; coefficients get its square
_ROUNDING_ENOUGH = 5e-13  # that of demeaning in float64, which coefficients get in full


class _Round(NamedTuple):
    demeaning: Demeaning
    moments: Moments  # of the demeaned columns
    equations: NormalEquations
    errors: np.ndarray  # in each column, from the solver
    rounding: np.ndarray  # and from the subtraction
    iterations: int


def absorb(
    data: Dataset, estimator: Callable[[Variables], Sequence[LinearFit]]
) -> Sequence[LinearFit]:
    """What `estimator` makes of the variables with the effects taken out."""
    coded, counts = count_levels(data.kept())
    with same_bits(coded.numbering.count):  # products with tables have a row for each level
        return _absorb(coded, counts, estimator)


def _absorb(
    coded: CodedData, counts: np.ndarray, estimator: Callable[[Variables], Sequence[LinearFit]]
) -> Sequence[LinearFit]:
    design, structure, size = coded.data.design, coded.data.structure, coded.work
    moments = coded.fold(
        lambda each: with_precision(moments_of(each.rows, structure, True, size), each.rows),
        Moments.merge,
    )
    require_rows(moments)
    refuse_identifiers(structure, moments.tallies)
    demeaning = demeaning_of(moments, coded)
    coded = replace(coded, width=demeaning.width)
    if design.slopes:
        slopes = orthogonal_slopes(coded, moments.scaling.root_weight_unit**2, demeaning.compiled)
        demeaning = replace(demeaning, slopes=slopes)
    panel, effect_equations, sums = tabulate(coded, counts, demeaning)
    norms = accuracy.original_norms(demeaning.basis.layout, moments)
    last = _demean(coded, demeaning, effect_equations, sums, norms)

    redundant = 1 + sum(panel.sizes) - len(panel.sizes) + panel.slopes - panel.parameters()
    tolerance = float((last.errors / np.where(norms.shifted > 0, norms.shifted, 1)).max())
    parameters = np.ones(len(counts), int)
    for slope in demeaning.slopes:
        parameters[coded.numbering.spans[slope.effect]] += slope.scale > 0
    exact = int(np.count_nonzero(counts == parameters))
    absorbed = Absorbed(
        design.effects, panel.sizes, redundant, last.iterations, tolerance, panel.slopes, exact
    )
    simple = isinstance(effect_equations, EffectEquations) and len(effect_equations.others) < 2
    tables = EffectTables(
        DemeanedData(coded, last.demeaning), panel, None if simple else effect_equations
    )
    fits = estimator(
        DemeanedVariables.after(design, moments, last.moments, last.equations, absorbed, tables)
    )
    for fit in {id(fit.solution): fit for fit in fits}.values():
        accuracy.add_errors(fit.equations, fit.solution, last.errors, last.rounding)
    return fits


def _demean(
    coded: CodedData,
    demeaning: Demeaning,
    effect_equations: EffectEquations | SlopeEquations,
    sums: np.ndarray,
    norms: Norms,
) -> _Round:
    """One round in float64 is usually enough. Each further one corrects the last, exactly."""
    weights, iterations = effect_equations.weights, 0
    for attempt in range(_MOST_ROUNDS):
        effects = effect_equations.solve(sums, coded.map)
        iterations += effects.iterations
        tables = (*demeaning.tables, effects.values)
        demeaning = replace(demeaning, tables=tables, exact=attempt > 0)
        values = effects.values[:, : demeaning.width]
        rounding = UNIT * np.sqrt(np.einsum("ij,ij,i->j", values, values, weights))
        stored = UNIT * norms.shifted * (UNIT if demeaning.exact else 1)
        errors = effects.errors[: demeaning.width] + 4 * (rounding + stored)
        rounding = 2 * (stored if demeaning.exact else stored + rounding)

        last = _measure(coded, demeaning, norms, errors, rounding, iterations)
        solution = solve(last.equations)
        if _is_enough(last, solution, norms):
            if solution.accurate or not (demeaning.compiled and coded.held):
                return last
            # NumPy's exact products have two digits more than the compiled ones.
            plain = demeaning.without_numba()
            again = _measure(coded, plain, norms, errors, rounding, iterations)
            return again._replace(demeaning=demeaning)
        sums = demeaning.exact_sums(coded)
    raise not_converged(iterations)


def _measure(
    coded: CodedData,
    demeaning: Demeaning,
    norms: Norms,
    errors: np.ndarray,
    rounding: np.ndarray,
    iterations: int,
) -> _Round:
    measured = demeaning.moments(coded, norms.shifted, errors)
    moments = accuracy.without_absorbed(measured, norms, errors)
    equations = accuracy.within_equations(moments, norms, errors)
    return _Round(demeaning, moments, equations, errors, rounding, iterations)


def _is_enough(last: _Round, solution: Solution, norms: Norms) -> bool:
    solver, rounding = (
        accuracy.relative_errors(last.equations, solution, errors).max()
        for errors in (last.errors, last.rounding)
    )
    accurate = solver <= _SOLVER_ENOUGH and (last.demeaning.exact or rounding <= _ROUNDING_ENOUGH)
    return bool(accurate) and accuracy.is_settled(solution, norms, last.errors)
