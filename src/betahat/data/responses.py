"""Several responses, each on its own rows: a value that one lacks must not change the others.

Cross-products include those of every response with every other, which no fit needs. So many
responses are fitted in blocks, and their cost grows in proportion to their number.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from betahat.data.batch import Batch
from betahat.data.dataset import Dataset
from betahat.data.design import Design
from betahat.data.fold import Fold
from betahat.data.on_demand import OnDemand
from betahat.numerics import tuning

Result = TypeVar("Result")


def responses_at_once(data: Dataset) -> int:
    """The size b of a block for which (F + rows (terms + b)^2 / 2) / b is least.

    F is what a fit costs beside its products. Reading a file or coding a factor makes that large.
    """
    structure, rows = data.structure, data.size
    terms = len(structure.numerics) - structure.responses
    if not rows or not data.source.in_memory or structure.factors:
        return max(terms, tuning.MOST_RESPONSES)
    best = int(math.sqrt(2 * tuning.PRODUCTS_IN_A_FIT / rows))
    return max(terms, min(max(best, tuning.FEWEST_RESPONSES), tuning.MOST_RESPONSES))


def _in_blocks(positions: np.ndarray, most: int) -> list[np.ndarray]:
    """The positions in as few runs of about equal length as have no more than `most` each."""
    return np.array_split(positions, -(-len(positions) // most)) if len(positions) else []


def by_own_rows(
    data: Dataset, fit: Callable[[Dataset], Sequence[Result]], most: int | None = None
) -> Sequence[Result]:
    """What `fit` gives for each response: `most` complete ones at a time, and others alone."""
    if (count := data.structure.responses) == 1:
        return fit(data)
    data = data.surveyed()
    design, most = data.design.without_terms(), most or responses_at_once(data)
    data = data.kept()
    gaps = data.source.run(design.request, Fold(partial(_has_gaps, design), np.logical_or))
    blocks = [*_in_blocks(np.flatnonzero(~gaps), most), *np.argwhere(gaps)]
    if len(blocks) == 1:
        return fit(data)
    parts = [fit(replace(data, design=data.design.of_responses(each.tolist()))) for each in blocks]
    places = [(part, at) for part, block in enumerate(blocks) for at in range(len(block))]
    order = np.argsort(np.concatenate(blocks)).tolist()
    return OnDemand(count, partial(_result_at, parts, [places[at] for at in order]))


def _result_at(parts: list[Sequence[Result]], places: list[tuple[int, int]], at: int) -> Result:
    part, position = places[at]
    return parts[part][position]


def _has_gaps(design: Design, batch: Batch) -> np.ndarray:
    """Whether each response is missing in any row."""
    strips = design.encode(batch).strips
    if strips[-1].high.shape[1] == design.structure.responses:  # the matrix y, after X
        strips = strips[-1:]
    return np.concatenate([_columns_with_nan(strip.high) for strip in strips])


def _columns_with_nan(values: np.ndarray) -> np.ndarray:
    # NumPy is slow down the columns of short rows, and most data has no gap at all.
    gaps = np.isnan(values)
    return np.asarray(gaps.any(0)) if gaps.any() else np.zeros(values.shape[1], bool)
