"""The whitened basis: z = R x, where R'R = (X'WX)^-1, so that Z'WZ is the identity.

Every variance is measured there. A rounded covariance matrix would lose twice as many digits.
"""

from dataclasses import dataclass

import numpy as np

from betahat.numerics import sparse_products
from betahat.numerics.double import Double
from betahat.sums.basis import Basis, Combinations


@dataclass(frozen=True, slots=True)
class Whitening:
    """Picklable: it keeps no reference to the data."""

    basis: Basis
    whitener: Combinations  # R, ready to apply to rows
    magnification: float  # how much it can enlarge a rounding error in a row
    # Where the raw columns are levels, too many to sum by group: the whitener's rows, padded.
    table: np.ndarray | None = None

    @property
    def rank(self) -> int:
        return self.whitener.raw.shape[1]

    @property
    def many_levels(self) -> bool:
        """Whether to work on the sparse raw columns in float64, and whiten only at the end.

        That squares the magnification, which here comes from rare levels and does little harm.
        """
        return bool(self.basis.layout.slots) and self.rank > 128 and self.magnification < 10_000

    def of_products(self, gram: Double) -> np.ndarray:
        """R G R', for cross-products G of the raw columns."""
        whitener = self.whitener.raw
        if self.many_levels or self.magnification < 30:
            return sparse_products.sandwich(whitener.high.T, gram.high)
        balance = gram.balance()[:, None]
        whitener = whitener.ldexp(balance)
        return (whitener.T @ (gram.ldexp(-balance - balance.T) @ whitener)).high
