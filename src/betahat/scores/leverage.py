"""Leverages: h = w x'(X'WX)^-1 x, the squared length of a whitened row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from betahat.numerics import sparse_products
from betahat.scores.whitening import Whitening
from betahat.sums.basis import DesignRows

_HIGH = 0.99  # above this, 1 - h needs every digit that h can be given
_FULL = 1 - 1e-11  # at or above this, a row's leverage counts as one


class Lengths:
    """The squared lengths of rows in the whitened basis."""

    def __init__(self, whitening: Whitening) -> None:
        whitener = self.whitener = whitening.whitener
        self.inverse = None
        # With many levels a row touches few entries of the inverse, but every whitened column.
        if whitening.many_levels:
            stacked = np.vstack([whitener.raw.high, whitener.dense.high])
            self.inverse = sparse_products.product(stacked, stacked.T)

    def __call__(self, rows: DesignRows) -> np.ndarray:
        lengths = np.empty(rows.working.size)
        if self.inverse is None:
            for piece, whitened in rows.times(self.whitener):
                lengths[piece] = np.vecdot(whitened, whitened)
            return lengths
        dense = slice(len(self.whitener.raw), len(self.whitener.raw) + rows.working.width)
        for piece in rows.pieces(0):
            numbers = rows.working.rounded(piece)
            entries = [(columns[piece], numbers[j]) for columns, j in rows.indicators]
            product = numbers.T @ self.inverse[dense, dense]
            for columns, values in entries:
                product += 2 * values[:, None] * self.inverse[columns, dense]
            lengths[piece] = np.vecdot(product, numbers.T) + sum(
                self.inverse[first, second] * left * right
                for first, left in entries
                for second, right in entries
            )
        return lengths


class Leverages:
    """The leverage of one observation in each of a fit's own rows."""

    def __init__(self, whitening: Whitening) -> None:
        self.basis, self.lengths = whitening.basis, Lengths(whitening)
        self.whitener = replace(whitening.whitener, exact=whitening.magnification > 100)

    def __call__(self, rows: DesignRows) -> np.ndarray:
        weights = np.broadcast_to(rows.single_weights, rows.working.size)
        leverage = self.lengths(rows) * weights
        # Leverages add up to the rank, so few rows are high.
        if len(high := np.flatnonzero(leverage > _HIGH)):
            lengths = [np.vecdot(z, z) for z in self.whitened(rows, high)]
            again = np.concatenate(lengths) * weights[high]
            leverage[high] = np.where(again < _FULL, again, 1.0)
        return leverage

    def whitened(self, rows: DesignRows, positions: np.ndarray) -> Iterator[np.ndarray]:
        """Some of the rows in the whitened basis, a piece at a time."""
        alone = self.basis.encode(rows.complete.subset(positions), None)
        return (piece for _, piece in alone.times(self.whitener))
