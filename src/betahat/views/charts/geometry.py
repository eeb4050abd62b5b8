"""Where each row lies among the terms: its leverage, and what other terms leave of some of them."""

from collections.abc import Sequence

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.numerics.double import Double
from betahat.sums.basis import DesignRows

_NEAR_ONE = 0.5  # past this, leverages are left to the code that guards the digits of 1 - h


class Geometry:
    def __init__(self, estimate: LinearFit, terms: Sequence[int], leverages: bool) -> None:
        self.leverages = estimate.leverages() if leverages else None
        self.leftovers = self.together = None
        whitener, dense = estimate.whitening.whitener, [estimate.whitening.whitener.dense.high]
        if terms:
            # X (X'WX)^-1 e_j, scaled to hold column j once, is what the other columns leave of it.
            factor = estimate.root.high[:, terms].T
            shares = Double(factor / np.vecdot(factor, factor)[:, None])
            leftovers = estimate.in_basis(shares @ estimate.solution.whitener)
            self.leftovers = estimate.variables.basis.prepare(leftovers, whitener.exact)
            dense.insert(0, self.leftovers.dense.high)
        if leverages and not whitener.exact and not estimate.layout.slots:
            self.together = np.hstack(dense).T.copy()

    def __call__(self, encoded: DesignRows, leftovers: np.ndarray) -> np.ndarray:
        """The leverages, or zeros if none are wanted. `leftovers`, terms x rows, is filled."""
        leverage = np.zeros(encoded.working.size)
        if self.together is not None:
            # With no factor, one product serves both, in half the time.
            for piece in encoded.pieces(2 * len(self.together)):
                products = self.together @ encoded.working.rounded(piece)
                leftovers[:, piece], whitened = (
                    products[: len(leftovers)],
                    products[len(leftovers) :],
                )
                np.einsum("ij,ij->j", whitened, whitened, out=leverage[piece])
            leverage *= encoded.single_weights
            if leverage.max(initial=0) < _NEAR_ONE:
                return leverage
        elif self.leftovers is not None:
            for piece, values in encoded.times(self.leftovers):
                leftovers[:, piece] = values.T
        return self.leverages(encoded) if self.leverages else leverage
