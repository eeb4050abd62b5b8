"""Sums of rows by level, as the state of a fold."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from betahat.data.labels import factorize
from betahat.numerics.by_level import (
    Entries,
    Tables,
    add_rows,
    as_rows,
    padded,
    total_of,
    words_for,
)
from betahat.numerics.strip import Strip
from betahat.numerics.working_rows import WorkingRows
from betahat.sums.group_sums import GroupSums

# Tables of levels x words x columns, each with the numbers of its levels, or None for all of them.
_Piece = list[tuple[np.ndarray | None, np.ndarray]]
LevelSums = GroupSums[_Piece]


def level_sums(
    rows: WorkingRows,
    entries: Sequence[Entries],
    shape: tuple[int, int],
    tables: Tables = (),
    exact: bool = False,
) -> LevelSums:
    """S'W times what `tables` leave of the rows, added over each S in `entries`.

    `shape` is levels x columns. Where that is much for so few rows, only their own levels are kept.
    """
    count, width = shape[0], padded(shape[1])
    entries = [each.weighted(rows.weights, exact) for each in entries]
    piece: _Piece = []
    if not exact and count * width <= 8 * rows.size:
        piece.append((None, np.zeros((count, 1, width))))
        sums = [(each, piece[0][1]) for each in entries]
    else:
        sums = []
        for each in entries:
            met = factorize(each.codes)
            words = words_for(np.bincount(met.codes).max(initial=0), True) if exact else 1
            piece.append((met.levels, np.zeros((len(met.levels), words, width))))
            sums.append((each._replace(codes=met.codes), piece[-1][1]))
    add_rows(rows, tables, sums, exact)
    add = partial(_add, (count, 1 + exact, width), rows.compiled)
    return GroupSums(add, lambda piece: sum(table.size for _, table in piece), [piece])


def sums_of_values(values: np.ndarray, codes: np.ndarray, count: int, compiled: bool) -> LevelSums:
    """The sums of a matrix's rows by level, for each effect's row of `codes`."""
    entries = list(map(Entries, codes))
    return level_sums(as_rows(Strip(values), compiled), entries, (count, values.shape[1]))


def total(state: LevelSums) -> np.ndarray:
    """Levels x words x columns. The sums are those of the words."""
    return state.total()[0][1]


def _add(shape: tuple[int, int, int], compiled: bool, pieces: list[_Piece]) -> _Piece:
    if len(pieces) == 1 and pieces[0][0][0] is None:
        return pieces[0]
    sums, exact = np.zeros(shape), shape[1] > 1
    for levels, table in (part for piece in pieces for part in piece):
        if levels is None and not exact:
            sums += table
            continue
        targets = [(Entries(np.arange(len(sums)) if levels is None else levels), sums)]
        if table.shape[1] == 3:
            rounded = total_of(table)
            table = np.stack([rounded.high, rounded.low], 1)
        add_rows(as_rows(Strip(*table.swapaxes(0, 1)), compiled), (), targets, exact)
    return [(None, sums)]
