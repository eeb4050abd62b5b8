"""The effective number of clusters behind each term (Carter, Schnepel and Steigerwald 2017).

    G* = (sum of s_g)^2 / sum of s_g^2,    s_g = the sum over cluster g of w u^2

u is what the other terms leave of this one, so s_g is the cluster's share of its variance under
independent errors. It only decides whether to caution the reader, and so large data is sampled.
"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.data.labels import Labels
from betahat.data.rows import Rows
from betahat.numerics import tuning
from betahat.numerics.by_level import Entries, add_rows, as_rows, padded
from betahat.numerics.double import Double
from betahat.numerics.strip import Strip
from betahat.scores.scores import Scores
from betahat.sums.basis import Combinations
from betahat.sums.group_sums import GroupSums, LabelledSums, by_label

_SAMPLED_ROWS = 10_000  # at least, for few terms; and all of any data with under twice as many
_LONGEST_STRIDE = 32
# A sample's cost grows with the terms, so more of them get a thinner one.
_FEW_TERMS, _MOST_THINNING = 12, 4
_FEWEST_HITS = 8  # sampled rows that must carry a term's variance, for the sample to speak of it
_GOLDEN = (math.sqrt(5) - 1) / 2


@np.errstate(all="ignore")
def effective_clusters(shares: np.ndarray, variance: np.ndarray | float = 0.0) -> np.ndarray:
    """G* from s_g, clusters x terms. It is infinite where sampling leaves it unknown."""
    total, squares = shares.sum(0) ** 2, np.square(shares).sum(0) - variance
    return np.where((total > _FEWEST_HITS * variance) & (squares > 0), total / squares, np.inf)


@dataclass(frozen=True, slots=True)
class ClusterShares:
    shares: list[GroupSums[LabelledSums]]  # s_g, for each column of clusters
    variance: np.ndarray  # what sampling adds to the sum of their squares

    def merge(self, later: "ClusterShares") -> "ClusterShares":
        pairs = zip(self.shares, later.shares, strict=True)
        return ClusterShares([a.merge(b) for a, b in pairs], self.variance + later.variance)

    def effective_clusters(self) -> np.ndarray:
        """For each term, the least G* of any column of clusters."""
        found = [effective_clusters(each.total().sums, self.variance) for each in self.shares]
        return np.min(found, 0)


class ShareSampler:
    """Maps rows to their `ClusterShares`. Picklable: it keeps no reference to the data."""

    def __init__(self, scores: Scores, directions: np.ndarray, names: tuple[str, ...]) -> None:
        """`directions` has a whitened column for each term."""
        whitener, self.basis = scores.whitening.whitener, scores.whitening.basis
        self.names, self.size = names, scores.sample.observations.size
        directions = directions / np.linalg.norm(directions, axis=0)
        raw, dense = (
            each @ Double(directions) if whitener.exact else Double(each.high @ directions)
            for each in (whitener.raw, whitener.dense)
        )
        self.leftovers = Combinations(raw, dense, whitener.exact)

    def __call__(self, rows: Rows) -> ClusterShares:
        size = rows.size * tuning.BATCHES_IN_A_STREAM if self.size is None else self.size
        width = self.leftovers.raw.shape[1]
        stride = min(max(size // _SAMPLED_ROWS, 1), _LONGEST_STRIDE)
        if stride > 1:
            stride *= min(max(width // _FEW_TERMS, 1), _MOST_THINNING)
            # One row of each stretch, at a place that follows no period that a panel could have.
            steps = np.arange(-(-rows.size // stride), dtype=np.float64)
            turns = steps * _GOLDEN
            positions = ((steps + (turns - np.floor(turns))) * stride).astype(np.intp)
            rows = rows.subset(positions[positions < rows.size])
        sample, variance = self.basis.encode(rows, size), np.zeros(width)
        labels = [rows.labels(name).used() for name in self.names]
        sums = [np.zeros((len(each.levels), 1, padded(width))) for each in labels]
        for piece, squares in sample.times(self.leftovers):
            squares *= squares
            if sample.working.weights is not None:
                squares *= sample.working.weights[piece, None]
            variance += np.einsum("ij,ij->j", squares, squares)
            tables = list(zip((Entries(each.codes[piece]) for each in labels), sums, strict=True))
            add_rows(as_rows(Strip(squares), sample.working.compiled), (), tables, False)
        shares = [
            by_label((Labels(np.arange(len(table)), each.levels),), stride * table[:, 0, :width])
            for each, table in zip(labels, sums, strict=True)
        ]
        return ClusterShares(shares, stride * (stride - 1) * variance)
