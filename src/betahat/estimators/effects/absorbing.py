"""A fit with absorbed effects: its passes, repeated until the demeaning is accurate enough."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.estimators.effects import system as demeaned_system
from betahat.estimators.effects.coded import CodedData
from betahat.estimators.effects.demeaning import Within
from betahat.estimators.effects.equations import EffectEquations, not_converged
from betahat.estimators.effects.levels import count_levels
from betahat.estimators.effects.panel import exact_sums, tabulate
from betahat.estimators.effects.system import Norms
from betahat.estimators.effects.values import Absorption, Origin
from betahat.estimators.ols import solved
from betahat.estimators.reported import Absorbed
from betahat.numerics.arithmetic import UNIT
from betahat.numerics.normal_equations import NormalEquations
from betahat.numerics.solve import solve
from betahat.sums.basis import Basis
from betahat.sums.cross_products import CrossProducts
from betahat.sums.equations import require_rows
from betahat.sums.layout import Layout, layout_of
from betahat.sums.moments import Moments

_MOST_ROUNDS = 6
_SOLVER_ENOUGH = 1e-10  # error in residuals and whitened terms; coefficients get its square
_ROUNDING_ENOUGH = 5e-13  # that of demeaning in float64, which coefficients get in full


class _Round(NamedTuple):
    within: Within
    moments: Moments
    equations: NormalEquations
    errors: np.ndarray  # in each column, from the solver
    rounding: np.ndarray  # and from the subtraction
    iterations: int


def absorb(design: Design, source: Source, singular: str) -> tuple[Moments, list[Absorption]]:
    """The moments of the columns as they are, and the fit of each response."""
    rows, counts = count_levels(design, source)
    measure = CrossProducts(design, True, rows.rows)
    moments = rows.fold(lambda placed: measure.of_finite(placed.part), Moments.merge)
    require_rows(moments)
    basis = Basis(layout_of(moments), moments.scaling)
    within = Within(design, basis, rows.rows)
    rows = replace(rows, width=within.width)
    panel, effect_equations, sums = tabulate(rows, counts, within)
    norms = demeaned_system.original_norms(basis.layout, moments)
    last = _demean(rows, within, effect_equations, sums, norms)

    layout, parameters = Layout(within.structure, ()), panel.parameters()
    estimates = solved(layout, within.scaling, last.equations, singular, parameters)
    demeaned_system.add_errors(estimates[0], last.errors, last.rounding)
    demeaned_system.set_totals(estimates, norms)
    redundant = 1 + sum(panel.sizes) - len(panel.sizes) - parameters
    tolerance = float((last.errors / np.where(norms.shifted > 0, norms.shifted, 1)).max())
    absorbed = Absorbed(design.effects, panel.sizes, redundant, last.iterations, tolerance)
    origin = Origin(
        rows, last.within, panel, effect_equations if len(effect_equations.others) > 1 else None
    )
    return moments, [Absorption(absorbed, basis, last.moments, fit, origin) for fit in estimates]


def _demean(
    rows: CodedData,
    within: Within,
    effect_equations: EffectEquations,
    sums: np.ndarray,
    norms: Norms,
) -> _Round:
    """One round in float64 is usually enough. Each further one corrects the last, exactly."""
    weights, iterations = effect_equations.weights, 0
    for attempt in range(_MOST_ROUNDS):
        effects = effect_equations.solve(sums, rows.map)
        iterations += effects.iterations
        within = replace(within, tables=(*within.tables, effects.values), exact=attempt > 0)
        values = effects.values[:, : within.width]
        rounding = UNIT * np.sqrt(np.einsum("ij,ij,i->j", values, values, weights))
        stored = UNIT * norms.shifted * (UNIT if within.exact else 1)
        errors = effects.errors[: within.width] + 4 * (rounding + stored)
        rounding = 2 * (stored if within.exact else stored + rounding)

        measured = _measure(rows, within)
        moments = demeaned_system.without_absorbed(measured, norms, errors)
        equations = demeaned_system.within_system(moments, norms, errors)
        last = _Round(within, moments, equations, errors, rounding, iterations)
        if _is_enough(last, norms):
            return last
        sizes = np.sqrt(measured.gram.high.diagonal())
        sums = exact_sums(rows, replace(within, exact=True), sizes[0] * (sizes[1:] + errors))
    raise not_converged(iterations)


def _measure(rows: CodedData, within: Within) -> Moments:
    measure = CrossProducts(within, True, rows.rows, within.scaling)
    moments = rows.fold(lambda placed: measure.of_block(within.encode(placed)), Moments.merge)
    return moments.rescaled(within.scaling)


def _is_enough(last: _Round, norms: Norms) -> bool:
    solution = solve(last.equations)
    solver, rounding = (
        demeaned_system.relative_errors(last.equations, solution, errors).max()
        for errors in (last.errors, last.rounding)
    )
    accurate = solver <= _SOLVER_ENOUGH and (last.within.exact or rounding <= _ROUNDING_ENOUGH)
    return bool(accurate) and demeaned_system.is_settled(solution, norms, last.errors)
