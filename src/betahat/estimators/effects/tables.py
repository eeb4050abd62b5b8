"""What the equations of the effects need to know of the levels: the weight of each pair.

With three effects or more, the tables of pairs are far smaller than that of all their cells.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from betahat.estimators.effects.equations import by_size
from betahat.sums.group_sums import GroupSums

_Cells = tuple[np.ndarray, np.ndarray | None]  # sorted keys and their weights; None is all ones


def pairs_of(spans: list[slice]) -> list[tuple[int, int]]:
    """Every pair of effects, the one with more levels first."""
    return list(combinations(by_size([span.stop - span.start for span in spans]), 2))


def pair_cells(
    codes: np.ndarray, spans: list[slice], pair: tuple[int, ...], weights: np.ndarray | None
) -> GroupSums[_Cells]:
    """Of two effects, or of one with a constant."""
    rows, columns = spans[pair[0]], spans[pair[1]] if pair[1:] else slice(0, 1)
    width = columns.stop - columns.start
    cells = (rows.stop - rows.start) * width
    keys = np.subtract(codes[pair[0]], rows.start, dtype=np.int32 if cells < 2**31 else np.int64)
    if pair[1:]:
        keys *= width
        keys += codes[pair[1]] - columns.start
    return GroupSums(partial(_add_cells, cells), lambda piece: len(piece[0]), [(keys, weights)])


def _add_cells(cells: int, pieces: list[_Cells]) -> _Cells:
    """Each key once, in order, with its total weight."""
    size = sum(len(keys) for keys, _ in pieces)
    # Sorting weights costs about as much as scanning four cells for each.
    if cells <= size * (1 if pieces[-1][1] is None else 4):
        totals = np.zeros(cells)
        for keys, weights in pieces:
            np.add.at(totals, keys, 1.0 if weights is None else weights)
        seen = np.flatnonzero(totals != 0)
        return seen.astype(pieces[0][0].dtype), totals.take(seen)
    weighted = [(keys, weights) for keys, weights in pieces if weights is not None]
    if plain := [keys for keys, weights in pieces if weights is None]:
        keys = np.concatenate(plain)
        keys.sort()
        starts = _run_starts(keys)
        counts = np.empty(len(starts))
        np.subtract(starts[1:], starts[:-1], out=counts[:-1])
        counts[-1:] = len(keys) - starts[-1:]
        counted = keys.take(starts), counts
        if not weighted:
            return counted
        weighted.append(counted)
    keys, weights = (np.concatenate(arrays) for arrays in zip(*weighted, strict=True))
    bits = len(keys).bit_length()
    if cells << bits < 2**63:
        # Sorting values is several times as fast as finding their order.
        order = np.left_shift(keys, bits, dtype=np.int64)
        order |= np.arange(len(keys))
        order.sort()
        order &= (1 << bits) - 1
    else:
        order = np.argsort(keys, kind="stable")
    keys, weights = keys[order], weights[order]
    del order
    starts = _run_starts(keys)
    return keys[starts], np.add.reduceat(weights, starts)


def _run_starts(keys: np.ndarray) -> np.ndarray:
    fresh = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=fresh[1:])
    return np.flatnonzero(fresh)


def pair_table(pile: GroupSums[_Cells], rows: int, columns: int) -> Any:
    """The weights as a sparse matrix. The pile is emptied, so that it holds no memory after."""
    from scipy import sparse

    keys, weights = pile.total()
    pile.pieces.clear()
    starts = np.searchsorted(keys, np.arange(rows + 1, dtype=keys.dtype) * columns)
    starts = starts.astype(np.int32 if len(keys) < 2**31 else np.int64)
    keys -= keys // columns * columns
    return sparse.csr_array(
        (weights, keys.astype(starts.dtype, copy=False), starts), (rows, columns)
    )


@dataclass(frozen=True, slots=True)
class Nesting:
    """Whether each level of an effect has been in one cluster only."""

    owners: np.ndarray | None  # each level's cluster, or -1; None once one has had two

    @staticmethod
    def of(levels: np.ndarray, span: slice, clusters: np.ndarray) -> "Nesting":
        owners = np.full(span.stop - span.start, -1, np.int32)
        for stop in (len(levels) // 32, len(levels)):  # a few rows often settle it
            codes = levels[:stop] - np.intp(span.start)
            owners[codes] = clusters[:stop]
            if (owners.take(codes) != clusters[:stop]).any():
                return Nesting(None)
        return Nesting(owners)

    def merge(self, later: "Nesting") -> "Nesting":
        if self.owners is None or later.owners is None:
            return Nesting(None)
        owners = np.maximum(self.owners, later.owners)
        least = np.minimum(self.owners, later.owners)
        return Nesting(owners if ((least < 0) | (least == owners)).all() else None)
