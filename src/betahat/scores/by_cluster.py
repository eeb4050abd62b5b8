"""Each cluster's X'WX and X'We, from which CR2, CR3 and the wild bootstrap all follow.

So no cluster's rows are needed at once (Niccodemi and others 2020; MacKinnon, Nielsen and Webb
2023). X has the whitened terms Z and the effects' dummies D. Only some combinations of Z may be
wanted on the right, Z C', and so the sums are

    Z_g'W [Z_g C'  e_g]    and    D_g'W [Z_g C'  e_g]
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.data.fold import merge_each
from betahat.data.labels import Labels, factorize
from betahat.errors import BetahatError, Option
from betahat.numerics import tuning
from betahat.numerics.by_level import Entries, add_rows, as_rows, padded, words_for
from betahat.numerics.strip import Strip
from betahat.scores.effect_hat import EffectHat
from betahat.scores.scores import Scores
from betahat.sums.basis import DesignRows
from betahat.sums.group_sums import by_label, sum_rows

_PRODUCTS_IN_A_CALL = 2_000  # a cluster with more than these repays a call to BLAS of its own
_FEW_PRODUCTS = 100  # in a row, which the kernel adds in less time than sorting the rows takes
_MOST_REPEATS = 5_000_000


@dataclass(frozen=True, slots=True)
class ClusterProducts:
    """The last column of each array of sums is that of the residuals."""

    labels: np.ndarray  # of the clusters, as the rows have them
    terms: np.ndarray  # clusters x rank x columns
    cells: tuple[np.ndarray, np.ndarray]  # the cluster and the level of each row of `effects`
    effects: np.ndarray  # cells x columns

    def by_level(self, values: np.ndarray, levels: int) -> Any:
        """A sparse matrix, clusters x levels, from a value for each cell."""
        from scipy import sparse

        return sparse.csr_array((values, self.cells), (len(self.labels), levels))


def require_room(cells: int, clusters: int) -> None:
    if cells > tuning.MOST_CLUSTER_CELLS:
        raise BetahatError(
            f"{clusters:,} clusters of so many terms need more than {tuning.MOST_CLUSTER_CELLS:,} "
            "sums to be held. Absorb any factor with many levels, as in y ~ x | firm, or use ",
            Option("vcov", "CR1"),
            " with its own p-values, which do as well where clusters are many.",
        )


def cluster_products(
    scores: Scores, hat: EffectHat, cluster: str, directions: np.ndarray | None = None
) -> ClusterProducts:
    """`directions` is C. By default it is the identity."""
    whitening = scores.whitening
    shape = whitening.rank, 1 + (whitening.rank if directions is None else len(directions))
    width = shape[0] * shape[1]

    def visit(rows: DesignRows, residuals: np.ndarray) -> list[Any]:
        labels, levels = rows.complete.labels(cluster).used(), hat.levels(rows.complete)
        count = len(labels.levels)
        require_room(count * width, count)
        codes = labels.codes.astype(np.min_scalar_type(count))  # small types sort by radix
        terms, weights = np.zeros((count, *shape)), rows.working.weights
        sides = [np.empty((0, shape[1]))]
        pieces = rows.times(whitening.whitener)
        if width <= _FEW_PRODUCTS and len(codes):  # threads would queue for many short calls
            pieces = iter([(slice(None), np.concatenate([whitened for _, whitened in pieces]))])
        for piece, whitened in pieces:
            side = _right_side(whitened, directions, residuals[piece])
            if weights is not None:
                side *= weights[piece, None]
            add_products(terms, codes[piece], whitened, side, rows.working.compiled)
            sides += [side] if hat.effects else []
        right, states = np.concatenate(sides), []
        for level in levels:
            cells = factorize(codes * np.int64(hat.size) + level)
            owners, found = divmod(cells.levels, hat.size)
            sums = sum_rows(right, cells.codes, len(found))
            states.append(by_label((Labels(owners, labels.levels), factorize(found)), sums))
        own = Labels(np.arange(count), labels.levels)
        return [by_label((own,), terms.reshape(count, width)), *states]

    def merge(first: list[Any], later: list[Any]) -> list[Any]:
        merged = merge_each(first, later)
        count = len(merged[0].pieces[0].sums)
        require_room(count * width, count)
        return merged

    ((own,), terms), *effects = (state.total() for state in scores.sample.fold(visit, merge))
    # Demeaned rows, which alone have effects, label their clusters by whole numbers.
    labels = own.levels[own.codes]
    order = np.argsort(labels, kind="stable")
    cells = [np.array([each.levels[each.codes] for each in sums.labels]) for sums in effects]
    owners, levels = np.concatenate([np.empty((2, 0), np.intp), *cells], 1)
    return ClusterProducts(
        labels[order],
        terms.reshape(len(labels), *shape)[order],
        (np.asarray(np.searchsorted(labels[order], owners) if effects else owners), levels),
        np.concatenate([np.empty((0, shape[1])), *(each.sums for each in effects)]),
    )


def row_products(scores: Scores, hat: EffectHat, directions: np.ndarray) -> ClusterProducts:
    """The same, with each observation as a cluster of its own."""
    whitener, rank = scores.whitening.whitener, scores.whitening.rank
    nobs, width = scores.sample.expected.totals.nobs, rank * (len(directions) + 1)
    if nobs > _MOST_REPEATS or nobs * width > tuning.MOST_CLUSTER_CELLS:
        raise BetahatError(
            f"Without clusters the bootstrap holds every observation, and {nobs:,} of {rank:,} "
            "terms are too many. Pass ",
            Option("cluster", "name"),
            ", or use ",
            Option("vcov", "HC3"),
            ", which does as well on so many.",
        )

    def visit(rows: DesignRows, residuals: np.ndarray) -> list[np.ndarray]:
        whitened = np.concatenate([np.empty((0, rank)), *(z for _, z in rows.times(whitener))])
        right = (_right_side(whitened, directions, residuals).T * rows.single_weights).T
        found = [whitened[:, :, None] * right[:, None], right, hat.levels(rows.complete).T]
        if (frequency := rows.complete.frequency) is None:
            return found
        return list(map(partial(np.repeat, repeats=frequency.astype(np.intp), axis=0), found))

    terms, right, levels = map(np.concatenate, zip(*scores.sample.each(visit), strict=True))
    rows, count = np.arange(nobs), levels.shape[1]
    return ClusterProducts(
        rows, terms, (rows.repeat(count), levels.ravel()), right.repeat(count, 0)
    )


def _right_side(
    whitened: np.ndarray, directions: np.ndarray | None, residuals: np.ndarray
) -> np.ndarray:
    return np.column_stack([whitened if directions is None else whitened @ directions.T, residuals])


def add_products(
    total: np.ndarray, codes: np.ndarray, left: np.ndarray, right: np.ndarray, compiled: bool
) -> None:
    """Add left'right, over the rows that have each code, to that code's matrix."""
    met, width = factorize(codes), left.shape[1]
    counts, products = np.bincount(met.codes), width * right.shape[1]
    narrow = compiled and products <= _FEW_PRODUCTS
    if not narrow and products * len(codes) > _PRODUCTS_IN_A_CALL * len(counts):
        order = np.argsort(codes, kind="stable")
        left, right = left.take(order, 0), right.take(order, 0)
        runs = pairwise([0, *counts.cumsum().tolist()])
        for code, (start, stop) in zip(met.levels.tolist(), runs, strict=True):
            total[code] += left[start:stop].T @ right[start:stop]
    elif products:
        sums = np.zeros(
            (right.shape[1], len(counts), words_for(counts.max(), False), padded(width))
        )
        tables = [
            (Entries(met.codes, sizes), table) for sizes, table in zip(right.T, sums, strict=True)
        ]
        add_rows(as_rows(Strip(left), compiled), (), tables, False)
        total[met.levels] += sums.sum(2)[:, :, :width].transpose(1, 2, 0)
