"""Leverages: h = w x'(X'WX)^-1 x, the squared length of a whitened row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from betahat.core.basis import Combinations, Encoded
from betahat.core.estimate import Estimate
from betahat.numerics import thin

_HIGH = 0.99  # above this, 1 - h needs every digit that h can be given
_FULL = 1 - 1e-11  # at or above this, a row's leverage counts as one


def single_weights(encoded: Encoded) -> np.ndarray | float:
    """The weight of one observation in each row, which a frequency repeats."""
    weights, frequency = encoded.rows.weights, encoded.part.frequency
    if weights is None:
        return 1.0
    return weights if frequency is None else weights / frequency


class Lengths:
    """The squared lengths of rows in the whitened basis."""

    def __init__(self, estimate: Estimate, whitener: Combinations) -> None:
        self.whitener, self.inverse = whitener, None
        # With many levels a row touches few entries of the inverse, but every whitened column.
        if estimate.many_levels:
            stacked = np.vstack([whitener.raw.high, whitener.dense.high])
            self.inverse = thin.product(stacked, stacked.T)

    def __call__(self, encoded: Encoded) -> np.ndarray:
        lengths = np.empty(encoded.rows.size)
        if self.inverse is None:
            for piece, rows in encoded.times(self.whitener):
                lengths[piece] = np.vecdot(rows, rows)
            return lengths
        dense = slice(len(self.whitener.raw), len(self.whitener.raw) + encoded.rows.width)
        for piece in encoded.pieces(0):
            numbers = encoded.rows.rounded(piece)
            entries = [(columns[piece], numbers[j]) for columns, j in encoded.indicators]
            product = numbers.T @ self.inverse[dense, dense]
            for columns, values in entries:
                product += 2 * values[:, None] * self.inverse[columns, dense]
            lengths[piece] = np.vecdot(product, numbers.T) + sum(
                self.inverse[rows, columns] * left * right
                for rows, left in entries
                for columns, right in entries
            )
        return lengths


class Leverages:
    """The leverage of one observation in each of a fit's own rows."""

    def __init__(self, estimate: Estimate) -> None:
        self.basis, self.lengths = estimate.basis, Lengths(estimate, estimate.score_whitener)
        self.whitener = replace(estimate.score_whitener, exact=estimate.magnification > 100)

    def __call__(self, encoded: Encoded) -> np.ndarray:
        weights = np.broadcast_to(single_weights(encoded), encoded.rows.size)
        leverage = self.lengths(encoded) * weights
        # Leverages add up to the rank, so few rows are high.
        if len(high := np.flatnonzero(leverage > _HIGH)):
            lengths = [np.vecdot(rows, rows) for rows in self.whitened(encoded, high)]
            again = np.concatenate(lengths) * weights[high]
            leverage[high] = np.where(again < _FULL, again, 1.0)
        return leverage

    def whitened(self, encoded: Encoded, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Some of the rows in the whitened basis, a piece at a time."""
        alone = self.basis.encode(encoded.part.subset(rows), None)
        return (piece for _, piece in alone.times(self.whitener))
