"""Regressions of new columns on a fit's regressors, through the fit's own kernels and solver."""

from dataclasses import replace

import numpy as np

from betahat.data.dataset import Observations
from betahat.data.rows import Rows
from betahat.data.structure import CONSTANT, Part
from betahat.estimators.variables import Variables
from betahat.numerics.strip import Strip
from betahat.sums.cross_products import moments_of
from betahat.sums.moments import Moments

NOISE = 1e-12  # a bound on the relative rounding of columns made from fitted values or residuals


def with_precision_of(variables: Variables, moments: Moments) -> Moments:
    """Auxiliary moments that alias the regressors as the fit's own do."""
    own = variables.moments
    if own.precision is None or variables.absorbed:  # beside effects, aliased terms are zeros
        return moments
    columns = np.arange(len(moments.structure.numerics))
    columns[-moments.structure.responses :] = CONSTANT  # which is exact
    return replace(moments, precision=own.precision.narrowed(columns))


def with_constant(moments: Moments) -> Moments:
    """The same sums, read as those of a design with an intercept."""
    structure = moments.structure
    if structure.intercept:
        return moments
    parts = (Part(structure.numerics[CONSTANT], (), (CONSTANT,)), *structure.parts)
    return replace(moments, structure=replace(structure, parts=parts))


class Auxiliary:
    """The moments of some rows, with `count` other columns in place of their responses."""

    def __init__(self, observations: Observations, count: int) -> None:
        structure = observations.structure
        regressors = structure.numerics[: -structure.responses]
        numerics = regressors + tuple(f"auxiliary {index}" for index in range(count))
        self._structure = replace(structure, numerics=numerics, responses=count)
        self._size, self._width = observations.size, len(regressors)

    def __call__(self, rows: Rows, columns: np.ndarray) -> Moments:
        """`columns` has a row for each of `rows`."""
        return self.moments(self.rows(rows, columns), exact=True)

    def moments(self, rows: Rows, exact: bool) -> Moments:
        """Of what the method `rows` gave."""
        return moments_of(rows, self._structure, exact, self._size)

    def rows(self, rows: Rows, columns: np.ndarray) -> Rows:
        strips, width = [], 1
        for strip in rows.block.strips:
            if (room := self._width - width) > 0:
                strips.append(strip.first(room))
            width += strip.high.shape[1]
        block = replace(rows.block, strips=(*strips, Strip(rows.spread(columns))))
        return replace(rows, block=block)
