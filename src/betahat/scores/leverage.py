"""Leverages: h = w x'(X'WX)^-1 x, a whitened row's squared length plus the effects' share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat.numerics import sparse_products
from betahat.numerics.double import Double
from betahat.scores.effect_hat import EffectHat
from betahat.scores.whitening import Whitening
from betahat.sums.basis import Combinations, DesignRows

_HIGH = 0.99  # above this, h is formed again from the whitened row itself
_FULL = 1 - 1e-11  # at or above this, float64 cannot tell a leverage from one
NEAR_ONE = 1e-3  # a smaller 1 - h is formed in double-double
_LEAST_REST = 1e-22  # a smaller 1 - h counts as 0: HC3 would have under six digits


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
            for piece, whitened in rows.times(self.whitener, by_column=True):
                np.einsum("ij,ij->i", whitened, whitened, out=lengths[piece])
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
    """The leverage of one observation in each of a fit's own rows, to about 11 decimals."""

    def __init__(self, whitening: Whitening, hat: EffectHat) -> None:
        self.basis, self.lengths, self.hat = whitening.basis, Lengths(whitening), hat
        self.whitener = replace(whitening.whitener, exact=whitening.magnification > 100)

    def __call__(self, rows: DesignRows, lengths: np.ndarray | None = None) -> np.ndarray:
        """A caller that has the rows' `Lengths` can give them."""
        lengths = self.lengths(rows) if lengths is None else lengths
        leverage = lengths + self.hat.lengths(self.hat.levels(rows.complete))
        if rows.working.weights is not None:
            leverage *= rows.single_weights
        # Leverages add up to the rank, so few rows are high.
        if len(high := np.flatnonzero(leverage > _HIGH)):
            squares = [np.vecdot(z, z) for z in self.whitened(rows, high)]
            effects = self.hat.lengths(self.hat.levels(rows.complete.subset(high)))
            weights = np.broadcast_to(rows.single_weights, rows.working.size)[high]
            again = (np.concatenate(squares) + effects) * weights
            leverage[high] = np.where(again < _FULL, again, 1.0)
        return leverage

    def whitened(self, rows: DesignRows, positions: np.ndarray) -> Iterator[np.ndarray]:
        """Some of the rows in the whitened basis, a piece at a time."""
        alone = self.basis.encode(rows.complete.subset(positions), None)
        return (piece for _, piece in alone.times(self.whitener))


class Polished(NamedTuple):
    """A fit's whitener and residual, correct in double-double."""

    whitener: Combinations
    residual: Combinations | None  # None in a perfect fit
    error: float  # of a leverage that is formed with them


class NeedsPolishing(Exception):
    """A row's leverage is so near one that the fit's float64 solution cannot give 1 - h."""


class Deleted(NamedTuple):
    """For each row. Left out of the fit, it would be missed by residual / rest."""

    leverage: np.ndarray
    rest: np.ndarray  # 1 - h, which is 0 where no other row can predict this one
    residuals: np.ndarray


@dataclass(frozen=True, slots=True)
class Deletions:
    """What leaving a row out needs. Near h = 1, both 1 - h and the residual are formed exactly."""

    leverages: Leverages
    polished: Polished | None

    def __call__(self, rows: DesignRows, residuals: np.ndarray) -> Deleted:
        leverage = self.leverages(rows)
        rest = 1 - leverage
        if not len(near := np.flatnonzero(rest < NEAR_ONE)):
            return Deleted(leverage, rest, residuals)
        if self.polished is None:
            raise NeedsPolishing
        whitener, residual, error = self.polished
        few, residuals = (
            self.leverages.basis.encode(rows.complete.subset(near), None),
            residuals.copy(),
        )
        whitened = (few.times_exactly(whitener, at) for at in few.pieces(whitener.raw.shape[1]))
        hat, lengths = self.leverages.hat, Double.join([(z * z).T.sum() for z in whitened])
        exact = (1.0 - (lengths + hat.lengths(hat.levels(few.complete))) * few.single_weights).high
        rest[near] = np.where(exact > max(_LEAST_REST, 1000 * (error + hat.error)), exact, 0.0)
        leverage[near] = 1 - rest[near]
        if residual is not None:
            residuals[near] = few.times_vector(residual).high
        return Deleted(leverage, rest, residuals)
