"""Passes over the rows that a fit used, as they are in the data, with their residuals.

A fit's `Sample` reads the columns that the estimator saw, from which effects may be taken out.
"""

from collections.abc import Callable, Iterator

import numpy as np

from betahat.data.batch import Batch, Request
from betahat.data.fold import Fold, State
from betahat.data.rows import Rows, complete_rows
from betahat.inference.model import Model
from betahat.scores.sample import Totals

Visitor = Callable[[Batch, Rows, np.ndarray], State]  # residuals are in the user's units


class FittedRows:
    """`more` are columns to read beside the fit's. A whole pass refuses data that has changed."""

    def __init__(self, model: Model, purpose: str, more: Request | None = None) -> None:
        self._model, self._data = model, model.fit.variables.data(purpose)
        self._source, self._request = self._data.source, self._data.design.request
        if more is not None and (self._request | more) != self._request:
            self._request |= more
            self._source = self._source.find(self._request.names)

    def fold(self, visit: Visitor[State], merge: Callable[[State, State], State]) -> State:
        fold = Fold(self._with_totals(visit), lambda a, b: (merge(a[0], b[0]), a[1].merge(b[1])))
        state, totals = self._source.run(self._request, fold)
        self._model.fit.expected.check([totals])
        return state

    def each(self, visit: Visitor[State]) -> Iterator[State]:
        found = []
        for state, totals in self._source.each(self._request, self._with_totals(visit)):
            found.append(totals)
            yield state
        self._model.fit.expected.check(found)

    def _with_totals(self, visit: Visitor[State]) -> Callable[[Batch], tuple[State, Totals]]:
        # The closure is sent to workers, so it must not hold the source.
        design, size, finite = self._data.design, self._data.size, self._data.finite
        equation = self._model.equation

        def start(batch: Batch) -> tuple[State, Totals]:
            rows = complete_rows(design.encode(batch), design, not finite)
            encoded = equation.basis.encode(rows, size, refuse_unseen=False)
            with np.errstate(all="ignore"):
                residuals = encoded.times_vector(equation.residual).high
                squares = residuals**2
            if encoded.working.weights is not None:
                squares *= encoded.working.weights
            if encoded.unseen:  # singletons
                used = np.flatnonzero(~np.logical_or.reduce(list(encoded.unseen.values())))
                rows, residuals, squares = rows.subset(used), residuals[used], squares[used]
            totals = Totals(rows.nobs, float(squares.sum()))
            return visit(batch, rows, equation.unit * residuals), totals

        return start
