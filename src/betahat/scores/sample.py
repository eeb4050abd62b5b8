"""Passes that give each batch of a fit's rows with its residuals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from betahat.data.dataset import Observations
from betahat.data.fold import State
from betahat.data.rows import Rows
from betahat.errors import DataChanged
from betahat.sums.basis import Basis, Combinations, DesignRows

Visitor = Callable[[DesignRows, np.ndarray], State]  # given rows and their residuals
CHANGED_SQUARES = 1e-7  # a sum of squared residuals that moves by this share is of other rows


class Totals(NamedTuple):
    """What a later pass must find again, if its rows are the fit's."""

    nobs: int
    residual_squares: float

    def merge(self, later: "Totals") -> "Totals":
        return Totals(self.nobs + later.nobs, self.residual_squares + later.residual_squares)


@dataclass(frozen=True, slots=True)
class Expected:
    totals: Totals
    error: float  # the solver's, relative

    def check(self, found: list[Totals]) -> None:
        nobs, squares = self.totals
        gap = abs(sum(each.residual_squares for each in found) - squares) if squares else 0.0
        slack = max(CHANGED_SQUARES, 100 * self.error) * squares
        if sum(each.nobs for each in found) != nobs or not gap <= slack:
            raise DataChanged


@dataclass(frozen=True, slots=True)
class Sample:
    """Residuals are in working units. Each pass ends by checking that the rows are unchanged."""

    observations: Observations
    basis: Basis
    residual: Combinations
    expected: Expected

    def fold(self, visit: Visitor[State], merge: Callable[[State, State], State]) -> State:
        state, totals = self.observations.fold(
            self._with_totals(visit), lambda a, b: (merge(a[0], b[0]), a[1].merge(b[1]))
        )
        self.expected.check([totals])
        return state

    def check(self) -> None:
        """A pass that only refuses rows that have changed."""
        self.fold(lambda *_: None, lambda *_: None)

    def each(self, visit: Visitor[State]) -> Iterator[State]:
        found = []
        for state, totals in self.observations.each(self._with_totals(visit)):
            found.append(totals)
            yield state
        self.expected.check(found)

    def per_row(self, visit: Visitor[np.ndarray], names: tuple[str, ...]) -> Any:
        """Results of used rows x `names`, as the source joins them, with NaN at the other rows."""
        start = self._with_totals(visit)
        found: list[Totals] = []

        def values(rows: Rows) -> np.ndarray:
            results, totals = start(rows)
            found.append(totals)
            return results

        results = self.observations.per_row(values, names)
        if not self.observations.data.source.distributed:
            self.expected.check(found)
        return results

    def _with_totals(self, visit: Visitor[State]) -> Callable[[Rows], tuple[State, Totals]]:
        # The closure is sent to workers, so it must not hold the source.
        basis, residual, size = self.basis, self.residual, self.observations.size
        perfect = self.expected.totals.residual_squares == 0

        def start(complete: Rows) -> tuple[State, Totals]:
            rows = basis.encode(complete, size)
            with np.errstate(all="ignore"):
                residuals = rows.times_vector(residual).high
                if perfect:
                    residuals *= 0
                weights = rows.working.weights
                squares = float(residuals @ (residuals if weights is None else weights * residuals))
            if not np.isfinite(squares):
                raise DataChanged
            return visit(rows, residuals), Totals(complete.nobs, squares)

        return start
