"""Several responses, each on its own rows: a value that one lacks must not change the others."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from betahat.data.batch import Batch
from betahat.data.dataset import Dataset
from betahat.data.fold import Fold

Result = TypeVar("Result")


def by_own_rows(data: Dataset, fit: Callable[[Dataset], Sequence[Result]]) -> list[Result]:
    """What `fit` gives for each response: for the complete ones together, and the others alone."""
    if data.structure.responses == 1:
        return list(fit(data))
    data = data.kept().surveyed()
    if not (incomplete := _incomplete(data)).any():
        return list(fit(data))
    found: dict[int, Result] = {}
    for group in filter(len, [np.flatnonzero(~incomplete), *np.argwhere(incomplete)]):
        design = data.design.of_responses(group.tolist())
        found.update(zip(group.tolist(), fit(replace(data, design=design)), strict=True))
    return [found[response] for response in sorted(found)]


def _incomplete(data: Dataset) -> np.ndarray:
    """Whether each response is missing in any row."""
    design, count = data.design, data.structure.responses

    def start(batch: Batch) -> np.ndarray:
        strips = design.encode(batch).strips[-count:]
        return np.concatenate([np.isnan(strip.high).any(0) for strip in strips])[-count:]

    return data.source.run(design.request, Fold(start, np.logical_or))
