"""The absorbed effects' share of the hat matrix, D (D'WD)^- D'W, with no dummy column formed.

One effect has a diagonal block in D'WD, and is eliminated. The others are *coded*: they are treated
as terms C, held as codes. With M the weighted means of C in each eliminated level, and w its
weight, what is left of them has the cross-products

    S = C'WC - M' diag(w) M

Levels are numbered with the coded ones first. A fit without effects has the share `NO_EFFECTS`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from betahat.data.rows import Rows
from betahat.numerics import tuning

_REDUNDANT = 1e-10  # a level with less than this share of its weight left adds nothing
_DENSE = 0.05  # the share of entries above which BLAS beats a sparse product


@dataclass(frozen=True, slots=True)
class LevelProducts:
    """What S is made of, so that it can be formed for all rows or for some clusters."""

    pairs: Any  # sparse, clusters x (coded levels squared): one triangle of each one's C'WC
    means: Any  # M, sparse: eliminated levels x coded levels
    weights: np.ndarray  # w
    members: Any  # sparse, clusters x eliminated levels: which cluster each is nested in

    def slabs(self, levels: np.ndarray, width: int) -> Iterator[tuple[slice, Any]]:
        """The rows of M for some levels, few enough at a time to make `width` columns dense."""
        step = max(tuning.BLOCK_CELLS // max(width, 1), 1)
        for start in range(0, len(levels), step):
            yield slice(start, start + step), self.means[levels[start : start + step]]

    def inverse(self) -> np.ndarray:
        """A generalised inverse of S that is positive definite."""
        from scipy.linalg import lapack

        size = self.means.shape[1]
        if not size:
            return np.zeros((0, 0))
        triangle = np.bincount(self.pairs.indices, self.pairs.data, size * size)
        products = _mirrored(triangle.reshape(size, size))
        scale = np.sqrt(np.outer(products.diagonal(), products.diagonal()))
        dense = self.means.nnz > _DENSE * np.prod(self.means.shape)
        for at, means in self.slabs(np.arange(len(self.weights)), size if dense else 1):
            means = means.toarray() if dense else means
            products -= means.T @ (means * self.weights[at, None])
        products /= scale
        _, order, rank, _ = lapack.dpstrf(products, tol=_REDUNDANT)
        redundant = order[rank if products.diagonal().max() > _REDUNDANT else 0 :] - 1
        products[redundant, redundant] += 1
        inverse = np.linalg.inv(products) / scale
        return (inverse + inverse.T) / 2

    def within(self, clusters: np.ndarray, places: np.ndarray, width: int) -> np.ndarray:
        """Each cluster's share of S, clusters x width x width, for the levels that it has.

        `places`, clusters x coded levels, says where each of those goes.
        """
        from scipy import sparse

        blocks, pairs = np.zeros((len(clusters), width, width)), self.pairs[clusters].tocoo()
        first, second = (places[pairs.row, each] for each in divmod(pairs.col, places.shape[1]))
        blocks[pairs.row, first, second] = pairs.data
        blocks, members = _mirrored(blocks), self.members[clusters].tocoo()
        for at, means in self.slabs(members.col, width):
            counts = np.diff(means.indptr)
            owners = members.row[at].repeat(counts)
            columns, count = places[owners, means.indices], len(counts)
            local = sparse.csr_array((means.data, columns, means.indptr), (count, width)).toarray()
            local *= self.weights[members.col[at], None]
            shape = len(clusters) * width, count
            stacked = sparse.csc_array((means.data, owners * width + columns, means.indptr), shape)
            blocks -= (stacked @ local).reshape(blocks.shape)
        return blocks


def _mirrored(triangles: np.ndarray) -> np.ndarray:
    """Symmetric matrices, from ones that have each pair on only one side of the diagonal."""
    return (triangles + triangles.mT) / (1 + np.eye(triangles.shape[-1]))


@dataclass(frozen=True, slots=True)
class EffectHat:
    """Picklable: it keeps no reference to the data. Weights are in working units."""

    effects: tuple[int, ...] = ()  # the coded, and then the eliminated unless it is nested
    size: int = 0  # how many levels those have
    numbers: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))  # by effect code
    products: LevelProducts | None = None
    inverse: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # of S

    @property
    def error(self) -> float:
        """Of its share of a leverage, which is formed in float64."""
        return 0.0 if self.products is None else 1e-13

    def levels(self, rows: Rows) -> np.ndarray:
        """Each row's level in each of `effects`, effects x rows."""
        if not self.effects:
            return np.empty((0, rows.size), np.int32)
        return self.numbers.take(rows.effect_codes[list(self.effects)])

    def solve(self, sums: np.ndarray) -> np.ndarray:
        """(D'WD)^- times some sums by level, levels x columns."""
        coded = len(self.inverse)
        if self.products is None or coded == self.size:
            return self.inverse @ sums
        means, weights = self.products.means, self.products.weights
        values = self.inverse @ (sums[:coded] - means.T @ sums[coded:])
        return np.vstack([values, sums[coded:] / weights[:, None] - means @ values])

    def lengths(self, levels: np.ndarray) -> np.ndarray | float:
        """d'(D'WD)^- d for rows with these levels: 1 / w + (c - m)' S^- (c - m)."""
        if self.products is None:
            return 0.0
        coded, own = levels[:-1], levels[-1] - len(self.inverse)
        lengths = 1 / self.products.weights[own]
        if not len(coded):
            return lengths
        lengths += sum(self.inverse[first, second] for first in coded for second in coded)
        order = np.argsort(own)
        distinct, starts, places = np.unique(own[order], return_index=True, return_inverse=True)
        ends = np.append(starts, len(own))
        for at, means in self.products.slabs(distinct, len(self.inverse)):
            run = slice(ends[at.start], ends[at.start + means.shape[0]])
            solved, rows, place = means @ self.inverse, order[run], places[run] - at.start
            lengths[rows] += (means * solved).sum(1)[place]
            lengths[rows] -= 2 * solved[place, coded[:, rows]].sum(0)
        return lengths


NO_EFFECTS = EffectHat()
