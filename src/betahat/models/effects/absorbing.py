"""A fit with absorbed effects: its passes, repeated until the demeaning is accurate enough."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from betahat.core.basis import Basis
from betahat.core.design import Design
from betahat.core.equations import require_rows
from betahat.core.fold import Source
from betahat.core.layout import Layout, layout_of
from betahat.core.measuring import Measure
from betahat.core.moments import Moments
from betahat.models.effects import system as demeaned_system
from betahat.models.effects.census import take_census
from betahat.models.effects.panel import exact_sums, tabulate
from betahat.models.effects.placed import PlacedRows
from betahat.models.effects.system import Norms
from betahat.models.effects.values import Absorption, Origin
from betahat.models.effects.within import Within
from betahat.models.reported import Absorbed
from betahat.models.solving import solved
from betahat.numerics.arithmetic import UNIT
from betahat.numerics.effects.absorption import Equations, not_converged
from betahat.numerics.solve import solve
from betahat.numerics.system import System

_MOST_ROUNDS = 6
_SOLVER_ENOUGH = 1e-10  # error in residuals and whitened terms; coefficients get its square
_ROUNDING_ENOUGH = 5e-13  # that of demeaning in float64, which coefficients get in full


class _Round(NamedTuple):
    within: Within
    moments: Moments
    system: System
    errors: np.ndarray  # in each column, from the solver
    rounding: np.ndarray  # and from the subtraction
    iterations: int


def absorb(design: Design, source: Source, singular: str) -> tuple[Moments, list[Absorption]]:
    """The moments of the columns as they are, and the fit of each response."""
    rows, counts = take_census(design, source)
    measure = Measure(design, True, rows.rows)
    moments = rows.fold(lambda placed: measure.of_finite(placed.part), Moments.merge)
    require_rows(moments)
    basis = Basis(layout_of(moments), moments.units)
    within = Within(design, basis, rows.rows)
    rows = replace(rows, width=within.width)
    panel, equations, sums = tabulate(rows, counts, within)
    norms = demeaned_system.original_norms(basis.layout, moments)
    last = _demean(rows, within, equations, sums, norms)

    layout, parameters = Layout(within.structure, ()), panel.parameters()
    estimates = solved(layout, within.units, last.system, singular, parameters)
    demeaned_system.add_errors(estimates[0], last.errors, last.rounding)
    demeaned_system.set_totals(estimates, norms)
    redundant = 1 + sum(panel.sizes) - len(panel.sizes) - parameters
    tolerance = float((last.errors / np.where(norms.shifted > 0, norms.shifted, 1)).max())
    absorbed = Absorbed(design.effects, panel.sizes, redundant, last.iterations, tolerance)
    origin = Origin(rows, last.within, panel, equations if len(equations.others) > 1 else None)
    return moments, [
        Absorption(absorbed, basis, last.moments, estimate, origin) for estimate in estimates
    ]


def _demean(
    rows: PlacedRows, within: Within, equations: Equations, sums: np.ndarray, norms: Norms
) -> _Round:
    """One round in float64 is usually enough. Each further one corrects the last, exactly."""
    weights, iterations = equations.weights, 0
    for attempt in range(_MOST_ROUNDS):
        effects = equations.solve(sums, rows.map)
        iterations += effects.iterations
        within = replace(within, tables=(*within.tables, effects.values), exact=attempt > 0)
        values = effects.values[:, : within.width]
        rounding = UNIT * np.sqrt(np.einsum("ij,ij,i->j", values, values, weights))
        stored = UNIT * norms.shifted * (UNIT if within.exact else 1)
        errors = effects.errors[: within.width] + 4 * (rounding + stored)
        rounding = 2 * (stored if within.exact else stored + rounding)

        measured = _measure(rows, within)
        moments = demeaned_system.without_absorbed(measured, norms, errors)
        system = demeaned_system.within_system(moments, norms, errors)
        last = _Round(within, moments, system, errors, rounding, iterations)
        if _is_enough(last, norms):
            return last
        sizes = np.sqrt(measured.gram.high.diagonal())
        sums = exact_sums(rows, replace(within, exact=True), sizes[0] * (sizes[1:] + errors))
    raise not_converged(iterations)


def _measure(rows: PlacedRows, within: Within) -> Moments:
    measure = Measure(within, True, rows.rows, within.units)
    moments = rows.fold(lambda placed: measure.of_block(within.encode(placed)), Moments.merge)
    return moments.in_units(within.units)


def _is_enough(last: _Round, norms: Norms) -> bool:
    solution = solve(last.system)
    solver, rounding = (
        demeaned_system.relative_errors(last.system, solution, errors).max()
        for errors in (last.errors, last.rounding)
    )
    accurate = solver <= _SOLVER_ENOUGH and (last.within.exact or rounding <= _ROUNDING_ENOUGH)
    return bool(accurate) and demeaned_system.is_settled(solution, norms, last.errors)
