"""Operations on one number from each of many systems.

These are NumPy's versions, in which the last axis of an array runs over the systems. In compiled
code a value is one vector register, and `lane_types` gives the same names their meaning.
"""

from typing import Any

import numpy as np

from betahat.numerics.double import Double


def if_above(value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """`then` where value > limit. A NaN is above nothing."""
    return np.where(value > limit, then, otherwise)


def double(high: Any, low: Any) -> Any:
    return Double(high, low)


def subtract_multiple(grid: Any, target: int, source: int, start: int, stop: int, by: Any) -> None:
    grid[target, start:stop] = grid[target, start:stop] - grid[source, start:stop] * by
