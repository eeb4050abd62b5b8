"""Numeric columns where they already lie in memory."""

from typing import NamedTuple

import numpy as np

from betahat.numerics.arithmetic import renormalize


def has_long_integers(values: np.ndarray) -> bool:
    """Whether they are integers, some of which are above 2^53 in size."""
    wide = isinstance(values, np.ndarray) and values.itemsize == 8 and values.dtype.kind in "iu"
    return bool(wide and values.size and max(int(values.max()), -int(values.min())) > 2**53)


class Strip(NamedTuple):
    """Adjacent columns, rows x columns, of any numeric type and stride. Never written to."""

    high: np.ndarray
    low: np.ndarray | None = None  # what float64 lost in forming them: the value is high + low

    @staticmethod
    def of(values: np.ndarray) -> "Strip":
        """Stored numbers, uncopied unless float64 would round them."""
        if isinstance(values, np.ndarray) and values.itemsize > 8:
            with np.errstate(all="ignore"):
                high = values.astype(np.float64)
                return Strip(high, np.where(np.isfinite(high), values - high, 0).astype(np.float64))
        if not has_long_integers(values):
            return Strip(values)
        last = values & 2047  # what is left then has at most 53 bits
        return Strip(*renormalize((values - last).astype(np.float64), last.astype(np.float64)))

    def first(self, count: int) -> "Strip":
        """Its leading columns."""
        return Strip(self.high[:, :count], None if self.low is None else self.low[:, :count])
