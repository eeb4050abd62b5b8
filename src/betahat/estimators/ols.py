"""From a source to moments, and from moments to estimates."""

from dataclasses import replace

from betahat.data.design import Design
from betahat.data.fold import Fold, Source
from betahat.data.rows import complete_rows
from betahat.estimators.instruments import two_stage, whole_equations
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.minimum_norm import minimum_norm
from betahat.numerics.arithmetic import UNIT
from betahat.numerics.normal_equations import PROMISE, NormalEquations
from betahat.numerics.solve import solve, solve_if_accurate
from betahat.numerics.tuning import worth_compiling
from betahat.sums.cross_products import CrossProducts
from betahat.sums.equations import normal_equations, require_rows
from betahat.sums.layout import MANY_LEVELS, Layout, layout_of
from betahat.sums.moments import Moments, Scaling

_PROBE_ROWS = 2048
_CELLS_WORTH_PROBING = 600_000
_WIDEST_PROBE = 128
_MOST_SLICED_CELLS = 200_000_000


def gather(design: Design, source: Source, exact: bool, scaling: Scaling | None = None) -> Moments:
    """One pass over the rows."""
    measure = CrossProducts(design, exact, source.rows, scaling)
    return (source.on_device() or source).run(design.request, Fold(measure, Moments.merge))


def estimates(moments: Moments, singular: str = "drop") -> list[LinearFit]:
    """One for each response, as accurate as the moments allow."""
    require_rows(moments)
    layout = layout_of(moments)
    if moments.structure.has_instruments:
        equations, scaling = whole_equations(moments, layout)
    else:
        equations, scaling = normal_equations(moments, layout)
    return solved(layout, scaling, equations, singular)


def solved(
    layout: Layout, scaling: Scaling, equations: NormalEquations, singular: str, absorbed: int = 0
) -> list[LinearFit]:
    """`absorbed` is what effects add to K."""
    if layout.structure.has_instruments:
        return two_stage(layout, scaling, equations, singular, absorbed)
    solution = solve(equations)
    shortest = singular == "min_norm" and bool(solution.aliased)
    if shortest:
        exponents = scaling.scales[layout.numerics]
        solution = minimum_norm(equations, solution, exponents, layout.structure.intercept)
    return [
        LinearFit(layout, scaling, equations, solution, response, shortest, absorbed)
        for response in range(len(solution.rss))
    ]


def _estimates_if_accurate(moments: Moments) -> list[LinearFit] | None:
    require_rows(moments)
    layout = layout_of(moments)
    equations, scaling = normal_equations(moments, layout)
    if (solution := solve_if_accurate(equations)) is None:
        return None
    return [LinearFit(layout, scaling, equations, solution, i) for i in range(len(solution.rss))]


def least_squares(design: Design, source: Source, singular: str) -> tuple[Moments, list[LinearFit]]:
    """Fast products where they keep the promise, and exact ones otherwise.

    Only rows in memory are tried fast. For any others, reading costs more than exact products do,
    and could not always be repeated.
    """
    scaling, fast = (
        probe(design, source.on_device() or source) if source.in_memory else (None, False)
    )
    if fast:
        moments = gather(design, source, False, scaling)
        if accurate := _estimates_if_accurate(moments):
            return moments, accurate
    moments = gather(design, source, True, scaling)
    found = estimates(moments, singular)
    if not found[0].solution.error.max() < PROMISE and _can_slice(design, source):
        moments = source.run(
            design.request, Fold(CrossProducts(design, True, 0, scaling), Moments.merge)
        )
        found = estimates(moments, singular)
    return moments, found


def _can_slice(design: Design, source: Source) -> bool:
    """Whether to pay for the sliced kernel, which has two digits more than the compiled one."""
    rows, width = source.rows, len(design.structure.numerics)
    if rows is None or not source.replayable or source.distributed or source.on_device():
        return False
    return worth_compiling(rows, rows, width) and rows * width <= _MOST_SLICED_CELLS


def probe(design: Design, source: Source) -> tuple[Scaling | None, bool]:
    """From the first rows, a shift for all batches, and whether fast products look enough."""
    rows, width = source.rows or 0, len(design.structure.numerics)
    if rows < width and width > _WIDEST_PROBE:  # some terms are sure to be aliased
        return None, False
    # Compiled sums by cell are exact anyway, and cost more than the dense products beside them.
    fast = not (design.structure.factors and worth_compiling(rows, rows, width))
    fast = fast and not design.structure.has_instruments
    if (
        rows * width < _CELLS_WORTH_PROBING
        or (head := source.head(design.request, max(_PROBE_ROWS, 2 * width))) is None
    ):
        return None, fast
    part, measure = complete_rows(design.encode(head), design), CrossProducts(design, False, 0)
    if width > _WIDEST_PROBE or rows < 16 * _PROBE_ROWS:
        return measure.common_scaling(part), fast
    moments = measure.of_finite(part)
    if moments.nobs <= 2 * width or moments.scaling.exponents is not None:
        return None, fast
    if fast and design.structure.factors:
        fast = all(len(tally.levels) < MANY_LEVELS for tally in moments.tallies)
    elif fast:
        equations, _ = normal_equations(moments, layout_of(moments))
        equations.nobs, equations.rounding = rows, 100 * UNIT / rows**0.5
        fast = solve_if_accurate(equations) is not None
    return replace(moments.scaling, weight_exponent=0), fast
