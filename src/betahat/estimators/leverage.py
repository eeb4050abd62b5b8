"""Leverages: h = w x'(X'WX)^-1 x, the squared length of a whitened row."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.numerics import sparse_products
from betahat.sums.basis import Combinations, DesignRows

_HIGH = 0.99  # above this, 1 - h needs every digit that h can be given
_FULL = 1 - 1e-11  # at or above this, a row's leverage counts as one


def single_weights(design_rows: DesignRows) -> np.ndarray | float:
    """The weight of one observation in each row, which a frequency repeats."""
    weights, frequency = design_rows.rows.weights, design_rows.part.frequency
    if weights is None:
        return 1.0
    return weights if frequency is None else weights / frequency


class Lengths:
    """The squared lengths of rows in the whitened basis."""

    def __init__(self, fit: LinearFit, whitener: Combinations) -> None:
        self.whitener, self.inverse = whitener, None
        # With many levels a row touches few entries of the inverse, but every whitened column.
        if fit.many_levels:
            stacked = np.vstack([whitener.raw.high, whitener.dense.high])
            self.inverse = sparse_products.product(stacked, stacked.T)

    def __call__(self, design_rows: DesignRows) -> np.ndarray:
        lengths = np.empty(design_rows.rows.size)
        if self.inverse is None:
            for piece, rows in design_rows.times(self.whitener):
                lengths[piece] = np.vecdot(rows, rows)
            return lengths
        dense = slice(len(self.whitener.raw), len(self.whitener.raw) + design_rows.rows.width)
        for piece in design_rows.pieces(0):
            numbers = design_rows.rows.rounded(piece)
            entries = [(columns[piece], numbers[j]) for columns, j in design_rows.indicators]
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

    def __init__(self, fit: LinearFit) -> None:
        self.basis, self.lengths = fit.basis, Lengths(fit, fit.score_whitener)
        self.whitener = replace(fit.score_whitener, exact=fit.magnification > 100)

    def __call__(self, design_rows: DesignRows) -> np.ndarray:
        weights = np.broadcast_to(single_weights(design_rows), design_rows.rows.size)
        leverage = self.lengths(design_rows) * weights
        # Leverages add up to the rank, so few rows are high.
        if len(high := np.flatnonzero(leverage > _HIGH)):
            lengths = [np.vecdot(rows, rows) for rows in self.whitened(design_rows, high)]
            again = np.concatenate(lengths) * weights[high]
            leverage[high] = np.where(again < _FULL, again, 1.0)
        return leverage

    def whitened(self, design_rows: DesignRows, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Some of the rows in the whitened basis, a piece at a time."""
        alone = self.basis.encode(design_rows.part.subset(rows), None)
        return (piece for _, piece in alone.times(self.whitener))
