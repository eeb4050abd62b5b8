"""Passes over the rows that a fit was made from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design
from betahat.data.fold import Fold, Source, State
from betahat.data.rows import complete_rows
from betahat.errors import BetahatError
from betahat.estimators.linear_fit import LinearFit
from betahat.sums.basis import DesignRows

Visitor = Callable[[DesignRows, np.ndarray], State]


@dataclass(frozen=True, slots=True)
class Sample:
    """The used rows, each batch of them given to a visitor with its residuals in working units."""

    source: Source
    design: Design
    fit: LinearFit
    complete: bool  # the fit dropped no row, so the numbers need no second check

    def _start(self, visit: Visitor[State]) -> Callable[[Batch], tuple[State, int, float]]:
        # Only these locals travel to a worker; the source itself may not be able to.
        design, basis, residual = self.design, self.fit.basis, self.fit.residual
        rows, check, perfect = self.source.rows, not self.complete, self.fit.rss == 0

        def start(batch: Batch) -> tuple[State, int, float]:
            design_rows = basis.encode(complete_rows(design.encode(batch), design, check), rows)
            with np.errstate(all="ignore"):
                errors = design_rows.times_vector(residual).high
                if perfect:
                    errors *= 0
                weights = design_rows.rows.weights
                rss = float(errors @ (errors if weights is None else weights * errors))
            if not np.isfinite(rss):
                raise changed()
            return visit(design_rows, errors), design_rows.part.nobs, rss

        return start

    def run(self, visit: Visitor[State], merge: Callable[[State, State], State]) -> State:
        fold: Fold[Batch, tuple[State, int, float]] = Fold(
            self._start(visit), lambda a, b: (merge(a[0], b[0]), a[1] + b[1], a[2] + b[2])
        )
        state, nobs, rss = self.source.run(self.design.request, fold)
        check_same_rows(self.fit, nobs, rss)
        return state

    def each(self, visit: Visitor[State]) -> Iterator[State]:
        nobs, rss = 0, 0.0
        for state, rows, squares in self.source.each(self.design.request, self._start(visit)):
            nobs, rss = nobs + rows, rss + squares
            yield state
        check_same_rows(self.fit, nobs, rss)

    def per_row(self, visit: Visitor[np.ndarray], names: tuple[str, ...]) -> Any:
        """Results of used rows x `names`, as the source joins them, with NaN at the other rows."""
        start = self._start(
            lambda design_rows, errors: design_rows.part.spread(visit(design_rows, errors))
        )
        seen: list[tuple[int, float]] = []

        def values(batch: Batch) -> np.ndarray:
            results, nobs, rss = start(batch)
            seen.append((nobs, rss))
            return results

        results = self.source.per_row(self.design.request, values, names)
        if not self.source.distributed:
            check_same_rows(self.fit, sum(n for n, _ in seen), sum(s for _, s in seen))
        return results


def check_same_rows(fit: LinearFit, nobs: int, rss: float) -> None:
    """Refuse a later pass whose count or sum of squared residuals is not the fit's."""
    slack = max(1e-7, 100 * float(fit.solution.error.max()))
    if nobs != fit.nobs or not abs(rss - fit.rss) <= slack * fit.rss:
        raise changed()


def changed() -> BetahatError:
    return BetahatError(
        "The data has changed since it was fitted: a second pass found other rows or residuals. "
        "Fit it again, on data that stays as it is."
    )
