"""One sweep over the whitened rows z, for all that checks and plots need of them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from betahat.estimators.regression import Regression
from betahat.numerics import tuning
from betahat.numerics.double import Double
from betahat.scores.leverage import Lengths
from betahat.sums.basis import DesignRows

if TYPE_CHECKING:
    from betahat.numerics.kernels.whitening_kernel import Whitened

Watcher = Callable[[slice, np.ndarray], None]  # given a piece of the rows, and their z


class Projected(NamedTuple):
    lengths: np.ndarray  # z'z
    along: np.ndarray  # d'z, directions x rows


class Projector:
    """`directions` has a row for each d. Picklable: it keeps no reference to the data."""

    def __init__(self, regression: Regression, lengths: Lengths, directions: np.ndarray) -> None:
        self._lengths, self._directions, self._combined = lengths, directions, None
        if lengths.inverse is not None and len(directions):
            combined = regression.in_basis(Double(directions) @ regression.solution.whitener)
            self._combined = regression.variables.basis.prepare(combined, lengths.whitener.exact)

    def compiled(self, rows: DesignRows, residuals: np.ndarray | None = None) -> "Whitened | None":
        """The kernel's results, where it suits the rows. With `residuals` they include steps."""
        whitener, working = self._lengths.whitener, rows.working
        narrow = self._lengths.inverse is None and working.width <= tuning.WHITENED_COLUMNS
        if not (narrow and working.compiled and working.size > 1) or whitener.exact:
            return None
        from betahat.numerics.kernels.whitening_kernel import whiten

        matrices = whitener.dense.high[: working.width], whitener.raw.high
        return whiten(working, *matrices, rows.indicators, self._directions, residuals)

    def __call__(self, rows: DesignRows, watch: Watcher | None = None) -> Projected:
        """With many levels z is never formed, and `watch` is not called."""
        if not watch and (found := self.compiled(rows)):
            return Projected(found.lengths, found.along)
        along = np.empty((len(self._directions), rows.working.size))
        if self._lengths.inverse is not None:
            for piece, values in rows.times(self._combined) if self._combined else ():
                along[:, piece] = values.T
            return Projected(self._lengths(rows), along)
        lengths = np.empty(rows.working.size)
        for piece, whitened in rows.times(self._lengths.whitener, by_column=True):
            np.einsum("ij,ij->i", whitened, whitened, out=lengths[piece])
            np.matmul(self._directions, whitened.T, along[:, piece])
            if watch:
                watch(piece, whitened)
        return Projected(lengths, along)
