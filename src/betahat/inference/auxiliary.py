"""Regressions of new columns on a fit's regressors, through the fit's own fold and solver."""

from copy import copy
from dataclasses import replace

import numpy as np

from betahat.data.design import Design
from betahat.data.rows import Rows
from betahat.numerics.strip import Strip
from betahat.sums.cross_products import CrossProducts
from betahat.sums.moments import Moments


class Auxiliary:
    """Measures a design's rows with `count` other columns in place of its responses."""

    def __init__(self, design: Design, rows: int | None, count: int) -> None:
        structure, design = design.structure, copy(design)
        regressors = structure.numerics[: -structure.responses]
        numerics = regressors + tuple(f"auxiliary {index}" for index in range(count))
        design.structure = replace(structure, numerics=numerics, responses=count)
        self._measure, self._width = CrossProducts(design, True, rows), len(regressors)

    def __call__(self, part: Rows, columns: np.ndarray) -> Moments:
        """`columns` has a row for each of the part's."""
        strips, width = [], 1
        for strip in part.block.strips:
            if (width := width + strip.high.shape[1]) <= self._width:
                strips.append(strip)
        block = replace(part.block, strips=(*strips, Strip(part.spread(columns))))
        return self._measure.of_finite(replace(part, block=block))
