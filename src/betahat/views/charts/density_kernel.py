"""Compiled counting of rows by cell."""

from typing import Any

import numpy as np

from betahat.numerics.compiling import kernel


@kernel
def add_rows(x: Any, y: Any, weights: Any, placing: Any, counts: Any) -> None:
    x_scale, x_first, y_scale, y_first = placing
    across, up = counts.shape
    for row in range(len(x)):
        i, j = np.floor(x[row] * x_scale) - x_first, np.floor(y[row] * y_scale) - y_first
        if 0 <= i < across and 0 <= j < up:
            counts[np.uintp(i), np.uintp(j)] += weights[row] if len(weights) else 1.0
