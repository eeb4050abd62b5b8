"""Sums and differences by level, by whichever code suits the size of the job.

The levels of all effects are numbered in one run, and `codes` is effects x rows, as int32. Tables
have a row for each level, and a multiple of four columns, which kernels take as one vector.
"""

from typing import Any

import numpy as np

from betahat.numerics.strip import Strip
from betahat.numerics.working_rows import WorkingRows

GROUP = 4


def padded(columns: int) -> int:
    return -(-columns // GROUP) * GROUP


def subtract(rows: WorkingRows, codes: np.ndarray, tables: list[np.ndarray], exact: bool) -> Strip:
    """The columns after the constant, less every table's entries for each row's levels."""
    width = rows.width - 1
    high = np.empty((rows.size, padded(width)))
    high[:, width:] = 0
    low = np.zeros(high.shape) if exact else None
    if rows.compiled:
        from betahat.numerics.kernels import level_kernel

        level_kernel.subtract(rows, codes, tables, high, low)
        return Strip(high, low)
    for piece in rows.pieces():
        values: Any = (rows.exact if exact else rows.rounded)(piece)[1:].T
        for table in tables:
            for levels in codes[:, piece]:
                values = values - table.take(levels, 0)[:, :width]
        if low is not None:
            high[piece, :width], low[piece, :width] = values.high, values.low
        else:
            high[piece, :width] = values
    return Strip(high, low)


def add_rows(values: np.ndarray, codes: np.ndarray, sums: np.ndarray, compiled: bool) -> None:
    """Add each row of `values` to its levels' rows of `sums`."""
    if compiled:
        from betahat.numerics.kernels import level_kernel

        level_kernel.add_rows(values, codes, sums)
        return
    for column, total in zip(values.T, sums.T, strict=True):
        for levels in codes:
            total += np.bincount(levels, column, len(sums))
