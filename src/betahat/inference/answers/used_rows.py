"""A pass over the rows that a fit used, with their columns as they are in the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from betahat.data.batch import Batch, Request
from betahat.data.fold import State
from betahat.data.rows import Rows
from betahat.inference.answers.predictors import Predictors
from betahat.inference.fitted_rows import FittedRows
from betahat.inference.model import Model


def fold_used_rows(
    model: Model,
    predictors: Predictors,
    purpose: str,
    labelled: Sequence[str],
    start: Callable[[Batch, np.ndarray | None], State],
    merge: Callable[[State, State], State],
) -> State:
    """`start` gets the rows and their frequencies. The pass refuses data that has changed.

    A batch's labels include the computed factors, by name, and the columns `labelled`.
    """
    more = Request(labels=tuple(name for name in labelled if name not in predictors.levels))
    return FittedRows(model, purpose, more).fold(
        lambda batch, rows, _: start(_of_predictors(batch, rows, predictors), rows.frequency), merge
    )


def _of_predictors(batch: Batch, rows: Rows, predictors: Predictors) -> Batch:
    factors = zip((axis.name for axis in predictors.axes), rows.block.factors, strict=True)
    values = {name: batch.values[name] for name in predictors.columns if name in batch.values}
    batch = replace(batch, values=values, labels={**batch.labels, **dict(factors)})
    if rows.kept is not None:
        batch = batch.take(rows.kept)
    if rows.block.batch is not None:
        return batch
    # A bare matrix has no columns by name.
    return replace(batch, values={name: rows.numeric(at) for name, at in predictors.summed.items()})
