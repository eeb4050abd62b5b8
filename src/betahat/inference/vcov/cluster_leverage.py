"""(I - H_gg)^-p Z_g for each cluster g, from its cross-products alone.

Let X_g have the cluster's whitened terms and its levels of the coded effects, A = X_g'WX_g, and B
be their block of (X'WX)^-. Then H_gg = X_g B X_g', and for any function f

    f(H_gg) Z_g = X_g F,    F = f(BA) E

where E picks the terms' columns. An effect nested in the clusters is already out of X_g and e_g, so
it changes none of this. An eigenvalue of one, where a cluster alone decides something, gets f = 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from betahat.numerics import tuning
from betahat.scores.by_cluster import ClusterProducts
from betahat.scores.effect_hat import EffectHat

_FULL = 1 - 1e-10  # at or above this, an eigenvalue of H_gg counts as one
_SERIES_TERMS = 16  # enough for eigenvalues up to a tenth
_NEGLIGIBLE = 1e-16


@dataclass(frozen=True, slots=True)
class Adjusted:
    """Some clusters. The columns of each X_g are the terms and then its `levels`."""

    levels: np.ndarray  # clusters x width; those that a cluster lacks have no weight in it
    gram: np.ndarray  # A
    residuals: np.ndarray  # X_g'We_g
    factors: np.ndarray  # F
    kept: np.ndarray  # Z_g'WZ_g, without what eigenvalues of one account for
    heavy: np.ndarray  # whether H_gg has an eigenvalue above a half

    @property
    def scores(self) -> np.ndarray:
        """Z_g' (I - H_gg)^-p e_g, clusters x rank."""
        return np.einsum("gi,gij->gj", self.residuals, self.factors)


def adjusted(products: ClusterProducts, hat: EffectHat, power: float) -> Iterator[Adjusted]:
    """All the clusters, as many at a time as are small together."""
    count, rank = products.terms.shape[:2]
    cells = products.by_level(np.arange(1, len(products.effects) + 1), hat.size)
    widths = np.diff(cells.indptr)
    order, start = np.argsort(-widths, kind="stable"), 0
    while start < count:
        width = int(widths[order[start]])
        step = max(tuning.BLOCK_CELLS // max((rank + width) ** 2, rank * hat.size, 1), 1)
        clusters, start = order[start : start + step], start + step
        numbers = cells[clusters].toarray()
        # Each cluster's own levels come first, and others fill its row up to the common width.
        levels = np.argsort(numbers == 0, 1, kind="stable")[:, :width]
        found = np.take_along_axis(numbers, levels, 1)
        effects = products.effects[found - 1] * (found > 0)[:, :, None]
        sums = np.concatenate([products.terms[clusters], effects], 1)
        gram, bread = np.zeros((2, len(clusters), rank + width, rank + width))
        gram[:, :rank, rank:], gram[:, :, :rank] = effects[:, :, :-1].mT, sums[:, :, :-1]
        bread[:, :rank, :rank] = np.eye(rank)
        if hat.products is not None:
            places = np.cumsum(numbers > 0, 1, np.int32) - 1
            gram[:, rank:, rank:] = hat.products.within(products.labels[clusters], places, width)
            bread[:, rank:, rank:] = hat.inverse[levels[:, :, None], levels[:, None]]
        factors, slow = _by_series(gram, bread, rank, power)
        kept, heavy = gram[:, :rank, :rank].copy(), np.zeros(len(clusters), bool)
        factors[slow], kept[slow], heavy[slow] = _by_eigenvalues(
            gram[slow], bread[slow], rank, power
        )
        yield Adjusted(levels, gram, sums[:, :, -1], factors, kept, heavy)


def _by_series(
    gram: np.ndarray, bread: np.ndarray, rank: int, power: float
) -> tuple[np.ndarray, np.ndarray]:
    """F from the binomial series of (1 - h)^-p, and the clusters where that does not converge."""
    term = np.broadcast_to(np.eye(gram.shape[1], rank), (*gram.shape[:2], rank))
    factors, slow = term.copy(), np.ones(len(gram), bool)
    for order in range(1, _SERIES_TERMS + 1):
        products = gram @ term
        sizes = np.einsum("gij,gij->g", term, products)  # the squared length of X_g times the term
        if order == 1:
            negligible = _NEGLIGIBLE**2 * sizes
        if not (slow := np.abs(sizes) > negligible).any():
            break
        term = (bread @ products) * ((order - 1 + power) / order)
        factors += term
    return factors, slow


def _by_eigenvalues(
    gram: np.ndarray, bread: np.ndarray, rank: int, power: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """F, `kept` and `heavy`. With B = LL', H_gg has the eigenvalues of L'AL, and LE = E."""
    root = np.linalg.cholesky(bread)
    values, vectors = np.linalg.eigh(root.mT @ gram @ root)
    partial, terms = values < _FULL, vectors[:, :rank].mT
    factors = partial / np.where(partial, 1 - values, 1) ** power
    return (
        root @ (vectors @ (factors[:, :, None] * terms)),
        terms.mT @ ((values * partial)[:, :, None] * terms),
        values.max(1, initial=0) > 0.5,
    )
