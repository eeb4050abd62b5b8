"""A pass over the rows that a fit used, with their columns as they are in the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from betahat.data.batch import Batch
from betahat.data.fold import Fold, State
from betahat.data.rows import Rows, complete_rows
from betahat.inference.answers.predictors import Predictors
from betahat.inference.model import Model
from betahat.scores.sample import Totals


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
    data, equation = model.fit.variables.data(purpose), model.equation
    design, size, finite, source = data.design, data.size, data.finite, data.source
    request = design.request
    if more := [name for name in labelled if name not in (*predictors.levels, *request.labels)]:
        request = replace(request, labels=(*request.labels, *more))
        source = source.find(request.names)

    def visit(batch: Batch) -> tuple[State, Totals]:
        rows = complete_rows(design.encode(batch), design, not finite)
        encoded = equation.basis.encode(rows, size, refuse_unseen=False)
        with np.errstate(all="ignore"):
            squares = encoded.times_vector(equation.residual).high ** 2
        if encoded.working.weights is not None:
            squares *= encoded.working.weights
        if encoded.unseen:  # singletons
            used = np.flatnonzero(~np.logical_or.reduce(list(encoded.unseen.values())))
            rows, squares = rows.subset(used), squares[used]
        state = start(_of_predictors(batch, rows, predictors), rows.frequency)
        return state, Totals(rows.nobs, float(squares.sum()))

    state, totals = source.run(
        request, Fold(visit, lambda a, b: (merge(a[0], b[0]), a[1].merge(b[1])))
    )
    model.fit.expected.check([totals])
    return state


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
