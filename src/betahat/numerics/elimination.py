"""Symmetric elimination of a cross-product matrix in double-double, aliasing as it goes.

Row operations turn [G | I] into [R | W'], with G = R'R and W = R^-1. Just before row j becomes a
pivot, it holds the squared norm of what is left of column j, and the combination of columns that
leaves it. Of two columns that duplicate each other the earlier stays: in a, b, a + b, the sum
is aliased.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.numerics.double import Double

_LEAF = 16  # rows eliminated one by one; above this, by matrix products
_INVOLVED = 1e-9  # share of a relation below which a column is taken to have no part in it


@dataclass(frozen=True, slots=True)
class Elimination:
    """Rows are combinations of all the matrix's columns."""

    kept: np.ndarray  # pivot columns, in the order they were used
    whitened: Double  # kept x columns: orthonormal combinations
    left_over: Double  # the other columns, in order, less their projections on the pivots
    others: np.ndarray  # which columns those are
    remainders: np.ndarray  # for every column, the squared norm left of it


def eliminate(
    gram: Double, pivots: int, bound: Callable[[np.ndarray], float], diagonal: slice = slice(0)
) -> Elimination:
    """Eliminate the first `pivots` columns.

    `bound` gives, for a combination of columns, the norm at or below which it counts as zero.
    The columns in `diagonal` are orthogonal to each other, as a factor's indicators are. Taking
    them first costs next to nothing, and gives the same result.
    """
    candidates = np.zeros(len(gram), bool)
    candidates[:pivots] = gram.high.diagonal()[:pivots] > 0
    result = _eliminate(gram, candidates, bound, diagonal)
    if diagonal.stop:
        aliased = result.others[candidates[result.others]]
        relations = result.left_over.high[candidates[result.others]]
        latest = _latest_columns(relations * np.sqrt(gram.high.diagonal()))
        if set(latest) != set(aliased):
            candidates[latest] = False
            result = _eliminate(gram, candidates, bound, diagonal)
    return result


def _latest_columns(relations: np.ndarray) -> list[int]:
    """The columns that elimination in the original order would alias, given all relations."""
    latest = []
    while len(relations):
        relations = relations / np.abs(relations).max(1, keepdims=True)
        column = int(np.flatnonzero(np.abs(relations).max(0) > _INVOLVED)[-1])
        row = np.abs(relations[:, column]).argmax()
        pivot, relations = relations[row], np.delete(relations, row, 0)
        relations -= np.outer(relations[:, column] / pivot[column], pivot)
        latest.append(column)
    return latest


def _eliminate(
    gram: Double, candidates: np.ndarray, bound: Callable[[np.ndarray], float], diagonal: slice
) -> Elimination:
    size, in_block = len(gram), np.zeros_like(candidates)
    in_block[diagonal] = candidates[diagonal]
    block, pivots = np.flatnonzero(in_block), np.flatnonzero(candidates & ~in_block)
    rest = np.concatenate([pivots, np.flatnonzero(~candidates)])
    position = np.argsort(np.concatenate([block, rest]))

    # Exact products need columns of like size, so all work is on a matrix with a diagonal near one.
    balance = -np.frexp(np.sqrt(gram.high.diagonal().clip(0)))[1]
    reduced = gram[np.ix_(rest, rest)].ldexp(balance[rest, None] + balance[rest])
    combinations, scale = Double(np.eye(len(rest))), np.ldexp(1.0, balance)
    if len(block):
        border = gram[np.ix_(rest, block)].ldexp(balance[rest, None] + balance[block])
        projections = border / gram.diagonal()[block].ldexp(2 * balance[block])
        reduced = reduced - projections @ border.T
        combinations = Double.join([-projections, combinations], 1)
    rows = Double.join([reduced, combinations], 1)
    sweep = _Sweep(rows, len(pivots), lambda row: bound(row[position] * scale))
    sweep.run(0, len(pivots))
    sweep.update(0, len(pivots), len(rest))

    remainders = np.empty(size)
    remainders[block] = gram.high.diagonal()[block]
    remainders[rest] = np.where(sweep.used, sweep.remainders, rows.high.diagonal())
    remainders[rest] /= scale[rest] ** 2
    combinations = rows[:, len(rest) :][:, position].ldexp(balance)
    whitened = Double.mostly_zeros(len(block) + int(sweep.used.sum()), size)
    whitened[len(block) :] = combinations[sweep.used]
    if len(block):
        roots = gram.diagonal()[block].sqrt()
        whitened[np.arange(len(block)), block] = Double(np.ones(len(block))) / roots
    others = np.flatnonzero(~sweep.used)
    others = others[np.argsort(rest[others])]
    kept = np.concatenate([block, rest[sweep.used]])
    left_over = combinations[others].ldexp(-balance[rest[others], None])
    return Elimination(kept, whitened, left_over, rest[others], remainders)


class _Sweep:
    """Row operations, in place, on [matrix | combinations], where the combinations end in I."""

    def __init__(self, rows: Double, pivots: int, bound: Callable[[np.ndarray], float]) -> None:
        self.rows, self.pivots, self.bound = rows, pivots, bound
        self.used = np.zeros(len(rows), bool)
        self.remainders = np.zeros(len(rows))
        self.reach = rows.shape[1] - len(rows)  # row j is zero past column reach + j

    def run(self, start: int, stop: int) -> None:
        if stop - start > _LEAF:
            middle = (start + stop) // 2
            self.run(start, middle)
            self.update(start, middle, stop)
            self.run(middle, stop)
            return
        rows = self.rows
        for j in range(start, stop):
            self.remainders[j] = rows.high[j, j]
            if rows.high[j, j] <= self.bound(rows.high[j, len(rows) :]) ** 2:
                continue
            self.used[j] = True
            live = slice(j, self.reach + j + 1)
            rows[j, live] = pivot = rows[j, live] / rows[j, j].sqrt()
            if j + 1 < stop:
                rows[j + 1 : stop, live] -= pivot[1 : stop - j, None] * pivot

    def update(self, start: int, middle: int, stop: int) -> None:
        """Take the pivots among rows start:middle out of rows middle:stop."""
        if middle < stop:
            pivots = self.rows[start:middle, middle : self.reach + middle][self.used[start:middle]]
            self.rows[middle:stop, middle : self.reach + middle] -= (
                pivots[:, : stop - middle].T @ pivots
            )
