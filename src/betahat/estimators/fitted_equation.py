"""A fit's value, x'beta, and its residual, on rows of the data's own columns."""

from dataclasses import dataclass

import numpy as np

from betahat.numerics.tolerances import relation_bound
from betahat.numerics.unit import Unit
from betahat.sums.basis import Basis, Combinations, DesignRows


@dataclass(frozen=True, slots=True)
class FittedEquation:
    """Its methods take rows from `basis.encode`. Picklable: it keeps no reference to the data."""

    basis: Basis
    response: int
    residual: Combinations  # (-beta, 1)
    relations: Combinations | None  # among the columns, which made some terms aliased
    tolerances: np.ndarray  # within which a fitted row keeps to each relation

    @property
    def _numeric(self) -> int:
        layout = self.basis.layout
        return int(layout.numerics[layout.terms + self.response])

    @property
    def unit(self) -> Unit:
        """Of the response."""
        return self.basis.scaling.unit(self._numeric)

    def values(self, rows: DesignRows) -> np.ndarray:
        """x'beta and any offset, in the user's units, for rows that have no response."""
        shift, less = (
            self.basis.scaling.working_shift[self._numeric],
            rows.times_vector(self.residual),
        )
        values = self.unit * ((shift - less).high if self.residual.exact else shift - less.high)
        offset = rows.complete.block.offset
        return values if offset is None else values + rows.complete.take(offset)

    def inestimable(self, rows: DesignRows) -> np.ndarray | None:
        """Which rows break a relation that held in the fitted ones, and so have no estimate."""
        if self.relations is None:
            return None
        broken = np.empty(rows.working.size, bool)
        sizes = np.abs(self.relations.dense.high[: rows.working.width])
        for piece, values in rows.times(self.relations):
            size = np.abs(rows.working.unshifted(piece)).T @ sizes
            broken[piece] = (np.abs(values) > relation_bound(self.tolerances, size)).any(1)
        return broken
