"""Compiled counting of rows by cell."""

from typing import Any

import numpy as np

from betahat.numerics.compiling import kernel

_RUN = 512


@kernel
def add_rows(x: Any, y: Any, weights: Any, placing: Any, counts: Any) -> None:
    x_scale, x_first, y_scale, y_first = placing
    across, up = counts.shape
    flat, cells = counts.reshape(-1), np.empty(_RUN, np.int32)
    for start in range(0, len(x), _RUN):
        xs, ys = x[start : start + _RUN], y[start : start + _RUN]
        # Finding the cells in a loop of its own lets it use vectors.
        for row in range(len(xs)):
            i, j = np.floor(xs[row] * x_scale) - x_first, np.floor(ys[row] * y_scale) - y_first
            inside = (i >= 0) & (i < across) & (j >= 0) & (j < up)
            cells[row] = np.int32(i * up + j if inside else -1.0)
        for row in range(len(xs)):
            if cells[row] >= 0:
                flat[np.uint32(cells[row])] += weights[start + row] if len(weights) else 1.0
