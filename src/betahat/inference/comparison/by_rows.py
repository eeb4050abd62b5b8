"""Nesting decided by the data, as for x within poly(x, 2): one pass over both fits' rows."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from betahat.errors import BetahatError, listing
from betahat.estimators.choice import fit_moments
from betahat.estimators.linear_fit import LinearFit
from betahat.inference.auxiliary import Auxiliary
from betahat.inference.comparison.by_moments import probes
from betahat.inference.increments import Increment
from betahat.inference.model import Model
from betahat.numerics.directions import complement
from betahat.numerics.double import Double
from betahat.sums.basis import DesignRows
from betahat.sums.moments import Moments

_LEFT_OVER = 1e-8  # of a column's norm: what rounding may leave outside a span that holds it
_MOST_ROBUST_COLUMNS = 128


def by_rows(smaller: Model, larger: Model, robust: bool) -> Increment:
    """In the larger fit's working units. Fits that are not nested are refused."""
    small, large = smaller.fit, larger.fit
    claim = f"{smaller.design.formula!r} is nested in {larger.design.formula!r}"
    purpose = f"The fits' columns differ in name or value, and to see whether {claim}"
    distributed = any(fit.variables.data(purpose).source.distributed for fit in (small, large))
    if distributed or (robust and small.rank > _MOST_ROBUST_COLUMNS):
        limit = f"a robust test of more than {_MOST_ROBUST_COLUMNS} columns"
        raise BetahatError(
            f"{purpose} is not possible for {'distributed data' if distributed else limit}. "
            "Write the larger formula as the smaller one plus more terms."
        )
    columns = small.solution.whitener if robust else probes(small)
    moments = reduce(Moments.merge, _side_by_side(small, large, columns, claim))
    gap, *spanned = fit_moments(larger.design, moments)
    norms = gap.equations.norms().uncentred
    if any(
        each.residual_squares > (_LEFT_OVER * norms[each.response_column]) ** 2 for each in spanned
    ):
        odd = sorted(set(small.names) - set(large.names))
        hint = f"Look at {listing(odd)}" if odd else "Columns of the same name have other values"
        raise BetahatError(
            f"It is not true that {claim}: the larger fit's columns do not span the smaller's. "
            f"{hint}. Compare fits that are not nested by aic or bic."
        )
    unit = gap.residual_unit / large.variables.scaling.root_weight_unit
    size = small.residual_unit / large.residual_unit * math.sqrt(small.residual_squares)
    size = max(size, math.sqrt(large.residual_squares))
    if unit * math.sqrt(gap.residual_squares) > _LEFT_OVER * size:
        raise BetahatError(
            f"It is not true that {claim}: their responses or offsets differ in some rows. Fit "
            "both to the same rows, in the same order."
        )
    effects, along = unit * _effects(gap), None
    if robust:
        axes = np.array([_effects(each) for each in spanned]).reshape(-1, large.rank)
        along = (directions := complement(axes), directions @ effects)
    return Increment(large.rank - small.rank, float(effects @ effects), along)


def _side_by_side(
    small: LinearFit, large: LinearFit, columns: Double, claim: str
) -> Iterator[Moments]:
    """Moments of the larger fit's regressors, the gap in residuals, and the smaller's `columns`."""
    smaller, larger, width = small.sample("compare()"), large.sample("compare()"), 2 + len(columns)
    combinations = small.variables.basis.prepare(
        small.in_basis(columns), small.whitening.whitener.exact
    )
    unit = small.response_unit / large.response_unit

    def values(design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        rows = np.empty((len(errors), width))
        rows[:, 0], rows[:, 1] = _weights(design_rows), unit * errors
        for piece, products in design_rows.times(combinations):
            rows[piece, 2:] = products
        return rows

    measure = Auxiliary(larger.observations, width - 1)
    batches, waiting = smaller.each(values), np.empty((0, width))
    for design_rows, errors in larger.each(lambda *both: both):
        while len(waiting) < len(errors) and (batch := next(batches, None)) is not None:
            waiting = np.concatenate([waiting, batch])
        rows, waiting = waiting[: len(errors)], waiting[len(errors) :]
        if len(rows) < len(errors) or (rows[:, 0] != _weights(design_rows)).any():
            raise BetahatError(f"It is not true that {claim}: their rows or weights differ.")
        rows[:, 1] -= errors
        yield measure(design_rows.complete, rows[:, 1:])
    for _ in batches:  # a pass checks its rows when it ends
        pass


def _weights(design_rows: DesignRows) -> np.ndarray | float:
    weights = design_rows.complete.total_weights
    return 1.0 if weights is None else weights


def _effects(fit: LinearFit) -> np.ndarray:
    return fit.coordinates(fit.solution.whitener, shifted=False).high
