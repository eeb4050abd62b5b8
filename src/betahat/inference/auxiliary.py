"""Regressions of new columns on a fit's regressors, through the fit's own kernels and solver."""

from dataclasses import replace

import numpy as np

from betahat.data.dataset import Observations
from betahat.data.rows import Rows
from betahat.numerics.strip import Strip
from betahat.sums.cross_products import moments_of
from betahat.sums.moments import Moments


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
        strips, width = [], 1
        for strip in rows.block.strips:
            if (room := self._width - width) > 0:
                strips.append(strip.first(room))
            width += strip.high.shape[1]
        block = replace(rows.block, strips=(*strips, Strip(rows.spread(columns))))
        return moments_of(replace(rows, block=block), self._structure, True, self._size)
