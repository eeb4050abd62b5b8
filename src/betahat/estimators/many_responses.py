"""Least squares for a matrix of many responses, all solved at once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from betahat.data.dataset import Dataset
from betahat.data.on_demand import OnDemand
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.ols import fits_of, solve_in_float64
from betahat.estimators.variables import Variables
from betahat.formula.matrix import MatrixDesign
from betahat.numerics.normal_equations import Solution
from betahat.sums.bordered import BorderedMoments, bordered_moments
from betahat.sums.equations import normal_equations
from betahat.sums.layout import layout_of

_BLOCK = 32  # responses whose fits are made together, when one of them is first read


def fit_at_once(data: Dataset) -> Sequence[LinearFit] | None:
    """A fit for each response, or None unless fast products make every one accurate."""
    if not isinstance(data.design, MatrixDesign) or not (moments := bordered_moments(data)):
        return None
    first = moments.of_responses(range(1), data.design.of_responses([0]).structure)
    solution = solve_in_float64(
        moments.equations_of_all(normal_equations(first, layout_of(first))[0])
    )
    if solution is None:
        return None
    count = data.structure.responses
    blocks = OnDemand(-(-count // _BLOCK), partial(_block, data, moments, solution))
    return OnDemand(count, partial(_fit_at, blocks))


def _block(
    data: Dataset, moments: BorderedMoments, whole: Solution, at: int
) -> Sequence[LinearFit]:
    own = slice(at * _BLOCK, (at + 1) * _BLOCK)
    chosen = range(data.structure.responses)[own]
    design = data.design.of_responses(chosen)
    variables = Variables.of(design, moments.of_responses(chosen, design.structure), data.source)
    by_response = {name: getattr(whole, name)[own] for name in ("beta", "coef", "rss", "error")}
    return fits_of(variables, replace(whole, **by_response), "drop")


def _fit_at(blocks: Sequence[Sequence[LinearFit]], at: int) -> LinearFit:
    return blocks[at // _BLOCK][at % _BLOCK]
