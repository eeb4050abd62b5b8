"""Symmetric elimination of a cross-product matrix in double-double, aliasing as it goes.

Row operations turn [G | I] into [R | W'], with G = R'R and W = R^-1. Just before row j becomes a
pivot, it holds the squared norm of what is left of column j, and the combination of columns that
leaves it. Of two columns that duplicate each other the earlier stays: in a, b, a + b, the sum
is aliased.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from betahat.numerics.double import Double

_LEAF = 16  # rows eliminated one by one; above this, by matrix products
_BAND = 768  # rows or columns worked on at once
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
        shares = relations * np.sqrt(gram.high.diagonal())
        # A relation that holds only up to rounding gives every column a share of that rounding.
        slack = 10 * np.sqrt(result.remainders[aliased].clip(0))
        shares[np.abs(shares) < np.minimum(slack, 1e-3 * np.abs(shares).max(1))[:, None]] = 0
        latest = _latest_columns(shares)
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
    size, squares, in_block = len(gram), gram.high.diagonal(), np.zeros_like(candidates)
    in_block[diagonal] = candidates[diagonal]
    block, pivots = np.flatnonzero(in_block), np.flatnonzero(candidates & ~in_block)
    # Columns of zeros, of which empty cells can make thousands, need no row.
    rest = np.concatenate([pivots, np.flatnonzero(~candidates & (squares > 0))])
    order = np.concatenate([block, rest])

    # Exact products need columns of like size, so all work is on a matrix with a diagonal near one.
    balance = -np.frexp(np.sqrt(squares.clip(0)))[1]
    rows, scale = _first_rows(gram, block, rest, balance), np.ldexp(1.0, balance)

    def bound_of_row(row: np.ndarray) -> float:
        combination = np.zeros(size)
        combination[order] = row
        return bound(combination * scale)

    sweep = _Sweep(rows, len(pivots), bound_of_row)
    sweep.run(0, len(pivots))
    sweep.update(0, len(pivots), len(rest))

    remainders = np.zeros(size)
    remainders[block] = squares[block]
    remainders[rest] = np.where(sweep.used, sweep.remainders, rows.high.diagonal())
    remainders[rest] /= scale[rest] ** 2
    kept, unused = np.concatenate([block, rest[sweep.used]]), np.ones(size, bool)
    unused[kept] = False
    others, combinations = np.flatnonzero(unused), rows[:, len(rest) :]
    whitened, left_over = (Double.mostly_zeros(len(each), size) for each in (kept, others))
    if len(block):
        roots = gram.diagonal()[block].sqrt()
        whitened[np.arange(len(block)), block] = Double(np.ones(len(block))) / roots
    left_over[np.arange(len(others)), others] = 1.0
    places = np.where(sweep.used, len(block) - 1 + sweep.used.cumsum(), others.searchsorted(rest))
    for result, chosen, own in (
        (whitened, np.flatnonzero(sweep.used), np.zeros_like(balance)),
        (left_over, np.flatnonzero(~sweep.used), balance),
    ):
        for band in _bands(len(chosen)):
            at = chosen[band]
            exponents = balance[order] - own[rest[at], None]
            result[places[at, None], order] = combinations[at].ldexp(exponents)
    return Elimination(kept, whitened, left_over, others, remainders)


def _bands(size: int) -> list[slice]:
    return [slice(start, start + _BAND) for start in range(0, size, _BAND)]


def _first_rows(gram: Double, block: np.ndarray, rest: np.ndarray, balance: np.ndarray) -> Double:
    """[matrix | combinations] for the columns `rest`, balanced, and with `block` taken out."""
    count, columns = len(rest), np.concatenate([rest, block])
    rows = Double.zeros(count, len(columns) + count)
    reduced, border = rows[:, :count], rows[:, count : len(columns)]
    for band in _bands(count):
        exponents = balance[rest[band], None] + balance[columns]
        rows[band, : len(columns)] = gram[rest[band, None], columns].ldexp(exponents)
    np.fill_diagonal(rows.high[:, len(columns) :], 1)
    if len(block):
        projections = border / gram.diagonal()[block].ldexp(2 * balance[block])
        _subtract_product(reduced, projections, border.T)
        border[:] = -projections
    return rows


def _subtract_product(target: Double, left: Double, right: Double) -> None:
    """In place and by tiles, since an exact product takes ten times the memory of its result."""
    for rows, columns in product(*map(_bands, target.shape if len(right) else (0, 0))):
        target[rows, columns] -= left[rows] @ right[:, columns]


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
            later = self.rows[middle:stop, middle : self.reach + middle]
            _subtract_product(later, pivots[:, : stop - middle].T, pivots)
