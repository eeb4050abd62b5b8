"""Least squares for many responses, without the products of one response with another.

No fit reads those, and they grow as the square of the responses' number. What is left is X'WX with
a border: X'Wy and y'Wy for each response.
"""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from betahat.numerics.arithmetic import UNIT
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations
from betahat.numerics.sliced import leading_bits, power_above
from betahat.numerics.working_rows import JITTER, WorkingRows

_RUN = 256  # rows that BLAS sums in float64
_TILE_CELLS, _TILE_COLUMNS = 65_536, 512  # a tile stays in the cache


@dataclass(slots=True)
class BorderedEquations(NormalEquations):
    """`gram` has the terms alone, and `shift` has the responses too."""

    sums: tuple[Double, Double] = field(kw_only=True)

    @property
    def border(self) -> tuple[Double, Double]:
        return self.sums

    @property
    def xy(self) -> np.ndarray:
        return self.sums[0].high.T

    @property
    def yy(self) -> np.ndarray:
        return self.sums[1].high

    @property
    def squares(self) -> np.ndarray:
        return np.concatenate([self.gram.high.diagonal(), self.yy])


def bordered_gram(rows: WorkingRows, Y: np.ndarray, shift: np.ndarray) -> tuple[Double, np.ndarray]:
    """Z'W[Z Y], with each column's weighted sum of squares as a last row, and their rounding.

    Z is `rows`, and `shift` is taken from Y. The sums are formed as in `matrix_kernel.fast_gram`.
    """
    size, width = rows.size, rows.width
    run = min(_RUN * max(1, min(width // 32, 8)), size)
    dither = rows.dither(-(-size // run))
    weights = np.resize(JITTER[:size] ** 2, (len(dither), run)) * dither[:, None]
    weights = weights.ravel()[:size] * (1 if rows.weights is None else rows.weights)
    by_run = np.empty((len(dither), width + 1, width + len(shift)))
    across, whole = min(len(shift), _TILE_COLUMNS), size // run * run
    step = max(_TILE_CELLS // (run * across), 1) * run
    memory = np.empty_like(Y[:step, :across], np.float64)
    # A piece is some whole runs, or the shorter last one.
    for start, stop in pairwise(sorted({*range(0, whole, step), whole, size})):
        length, columns = min(run, stop - start), rows.rounded(slice(start, stop))
        own = weights[start:stop].reshape(-1, 1, length)
        left = columns.reshape(width, -1, length).swapaxes(0, 1) * own
        sums = by_run[start // run :][: len(own)]
        _sum_runs(left, own, columns.T, sums[..., :width])
        for at in range(0, len(shift), across):
            values = Y[start:stop, at : at + across]
            tile = memory[: len(values), : values.shape[1]]
            np.subtract(values, shift[at : at + across], out=tile)
            _sum_runs(left, own, tile, sums[..., width + at : width + at + across])
    by_run /= dither[:, None, None]
    squares, spread = by_run[:, -1].sum(0), np.linalg.norm(by_run[:, -1], axis=0)
    rounding = UNIT * (max(run, 64) ** 0.5 * spread + squares / 2)
    if len(by_run) == 1:
        return Double(by_run[0]), rounding
    norms = power_above(np.sqrt(squares))
    leading = leading_bits(by_run, np.vstack([norms[:width, None] * norms, norms**2]), 50)
    by_run -= leading
    return Double(leading.sum(0)) + by_run.sum(0), rounding


def _sum_runs(left: np.ndarray, weights: np.ndarray, tile: np.ndarray, sums: np.ndarray) -> None:
    """Write each run's products and squares to `sums`. The tile, rows x columns, is overwritten."""
    runs = tile.reshape(len(left), -1, tile.shape[1])
    np.matmul(left, runs, out=sums[:, :-1])
    np.matmul(weights, np.square(runs, out=runs), out=sums[:, -1:])
