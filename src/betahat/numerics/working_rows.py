"""The rows that a kernel reads, in working units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from betahat.numerics.arithmetic import two_sum
from betahat.numerics.device import HOST, Host
from betahat.numerics.double import Double
from betahat.numerics.strip import Strip

# The fast kernels scale each row by a factor within 1.5e-14 of one. As a weight that changes
# nothing visible, but rounding errors then average out even where the same values repeat.
JITTER_PERIOD = 8191
_steps = np.arange(JITTER_PERIOD, dtype=np.int64)
JITTER = 1 + (_steps**3 % 65537 * 40503 % 65537 - 32768) * 2.0**-61


@dataclass(slots=True)
class WorkingRows:
    """Column 0 is the constant 1. Column j is (x_j - shift_j) / 2 ** exponents_j."""

    strips: tuple[Strip, ...]
    size: int  # how many rows are kept
    kept: np.ndarray | None  # their positions in the strips; None keeps all
    weights: np.ndarray | None  # float64, one per kept row
    shift: np.ndarray
    exponents: np.ndarray | None = None  # None: all zero
    compiled: bool = False  # the whole job is large enough to repay loading numba
    salt: int = 0  # makes batches that hold the same values round differently
    device: Host = HOST  # where the strips, `kept` and `weights` are, and the columns made of them

    @property
    def width(self) -> int:
        return len(self.shift)

    def weighted(self, weights: np.ndarray | None) -> "WorkingRows":
        return replace(self, weights=weights)

    def dither(self, runs: int) -> np.ndarray:
        """A factor for each run of rows. Scaled by it and back, equal runs round differently."""
        return 1 + np.arange(self.salt, self.salt + runs) * 0.6180339887498949 % 1

    @property
    def working_shift(self) -> np.ndarray:
        return self.shift if self.exponents is None else np.ldexp(self.shift, -self.exponents)

    def pieces(self, multiple: int = 1, fewest: int = 64) -> Iterator[slice]:
        """Runs of rows small enough for the cache."""
        step = -(-max(self.device.piece_cells // self.width, fewest) // multiple) * multiple
        return (slice(at, min(at + step, self.size)) for at in range(0, self.size, step))

    def unshifted(self, piece: slice, low: bool = False) -> np.ndarray:
        """A new float64 array, columns x rows, scaled but not shifted; or its low parts."""
        index = piece if self.kept is None else self.kept[piece]
        shape = len(self.shift), len(range(*piece.indices(self.size)))
        columns = self.device.columns(self.strips, index, shape, low)
        if self.exponents is not None:
            return self.device.ldexp(columns, -self.exponents[:, None])
        return columns

    @property
    def has_low(self) -> bool:
        return any(strip.low is not None for strip in self.strips)

    def rounded(self, piece: slice) -> np.ndarray:
        """Columns x rows, each entry rounded once or twice."""
        columns = self.unshifted(piece)
        columns -= self.device.put(self.working_shift[:, None])
        if self.has_low:
            columns += self.unshifted(piece, low=True)
        return columns

    def exact(self, piece: slice) -> Double:
        """Columns x rows, with no rounding."""
        high, low = two_sum(self.unshifted(piece), self.device.put(-self.working_shift[:, None]))
        if self.has_low:
            high, low = two_sum(high, low + self.unshifted(piece, low=True))
        return Double(high, low)
