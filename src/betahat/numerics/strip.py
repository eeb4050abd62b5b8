"""Numeric columns where they already lie in memory."""

from typing import NamedTuple

import numpy as np


class Strip(NamedTuple):
    """Adjacent columns, rows x columns, of any numeric type and stride. Never written to."""

    high: np.ndarray
    low: np.ndarray | None = None  # what float64 lost in forming them: the value is high + low

    def first(self, count: int) -> "Strip":
        """Its leading columns."""
        return Strip(self.high[:, :count], None if self.low is None else self.low[:, :count])
