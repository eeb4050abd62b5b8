"""The ways to form cross-products, cheapest first: fast, exact, and exact to two more digits."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from betahat.data.dataset import Dataset
from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.data.rows import complete_rows
from betahat.numerics import tuning
from betahat.numerics.arithmetic import UNIT
from betahat.numerics.normal_equations import NormalEquations
from betahat.numerics.tuning import worth_compiling, worth_threading
from betahat.sums.cross_products import CrossProducts, common_scaling, moments_of
from betahat.sums.equations import normal_equations
from betahat.sums.layout import MANY_LEVELS, layout_of
from betahat.sums.scaling import Scaling

FastSolver = Callable[[NormalEquations], object]  # it returns None where it is not accurate

_PROBE_ROWS = 2048
_WIDEST_PROBE = 128


def attempts(data: Dataset, fast_solver: FastSolver | None) -> Iterator[CrossProducts]:
    """Stop at the first whose result is accurate. With no `fast_solver`, all are exact.

    Only rows in memory are tried fast. For any others, reading costs more than exact products do,
    and could not always be repeated.
    """
    design, source = data.design, data.source
    scaling, fast = None, False
    if source.in_memory:
        scaling, fast = _probe(design, source.on_device() or source, fast_solver)
    if fast:
        yield CrossProducts(design, False, source.rows, scaling)
    again = _can_slice(design, source)
    yield CrossProducts(design, True, source.rows, scaling, final=not again)
    if again:
        yield CrossProducts(design, True, 0, scaling)  # as for a small job


def _can_slice(design: Design, source: Source) -> bool:
    """Whether to pay for the sliced kernel, which has two digits more than the compiled one."""
    rows, width = source.rows, len(design.structure.numerics)
    if rows is None or not source.replayable or source.distributed or source.on_device():
        return False
    return worth_compiling(rows, rows, width) and rows * width <= tuning.SLICED_AGAIN_CELLS


def _probe(
    design: Design, source: Source, solver: FastSolver | None
) -> tuple[Scaling | None, bool]:
    """From the first rows, a shift for all batches, and whether fast products look enough."""
    structure, size = design.structure, source.rows or 0
    width = len(structure.numerics)
    if size < width and width > _WIDEST_PROBE:  # some terms are sure to be aliased
        return None, False
    # Compiled sums by cell are exact anyway, and cost more than the dense products beside them.
    fast = solver is not None and not (structure.factors and worth_compiling(size, size, width))
    if not worth_threading(size, width, len(structure.factors) + len(design.request.labels)):
        return None, fast
    if (head := source.head(design.request, max(_PROBE_ROWS, 2 * width))) is None:
        return None, fast
    rows = complete_rows(design.encode(head), design)
    if width > _WIDEST_PROBE or size * width < tuning.TRIAL_CELLS:
        return common_scaling(rows, structure), fast
    moments = moments_of(rows, structure, False, 0 if structure.factors else size)
    if moments.nobs <= 2 * width or moments.scaling.exponents is not None:
        return None, fast
    if fast and structure.factors:
        fast = all(len(tally.levels) < MANY_LEVELS for tally in moments.tallies)
    elif fast and solver:
        equations, _ = normal_equations(moments, layout_of(moments))
        equations.nobs, equations.rounding = size, 100 * UNIT / size**0.5
        fast = solver(equations) is not None
    return replace(moments.scaling, weight_exponent=0), fast
