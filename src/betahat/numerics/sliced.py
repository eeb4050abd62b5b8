"""Matrix products without rounding error, from ordinary BLAS calls.

Each factor is cut into slices so short that their products, and sums of those, fit in float64
(Ozaki, Ogita, Oishi and Rump, 2012). Only array-API calls are used, so this runs on a GPU too.
"""

from typing import Any

import numpy as np

from betahat.numerics.arithmetic import Pair, add, two_sum

_SLICES = 3


def power_above(magnitudes: Any, xp: Any = np) -> Any:
    """A power of two at or just above each magnitude."""
    return 2.0 ** xp.ceil(xp.log2(magnitudes + 1e-290) + 1e-9)


def leading_bits(values: Any, ceiling: Any, bits: int) -> Any:
    """Values no larger than `ceiling`, a power of two, rounded to its top `bits` bits."""
    bias = ceiling * (1.5 * 2.0 ** (52 - bits))
    return (values + bias) - bias


def _cut(high: Any, low: Any, bits: int, xp: Any) -> tuple[list[Any], list[Any]]:
    """The slices of each row, and what is left of it after none, one, two... of them."""
    ceiling = power_above(xp.max(xp.abs(high), axis=-1, keepdims=True), xp)
    slices, rests = [], [high]
    for _ in range(_SLICES):
        slices.append(leading_bits(high, ceiling, bits))
        high = high - slices[-1]
        rests.append(high + low)
        ceiling = ceiling * 2.0**-bits
    return slices, rests


def row_products(left: Pair, right: Pair, xp: Any = np) -> Pair:
    """left @ right.T, to about 1e-32 of the product of the two rows' norms. Stacks too."""
    bits = (52 - left[0].shape[-1].bit_length()) // 2
    (a1, a2, a3), a_rests = _cut(*left, bits, xp)
    same = right is left
    (b1, b2, b3), b_rests = ((a1, a2, a3), a_rests) if same else _cut(*right, bits, xp)
    if same:
        second, third, tail = a1 @ a2.mT, a1 @ a3.mT, a1 @ a_rests[3].mT + a2 @ a_rests[2].mT
        second, third = second + second.mT, third + third.mT + a2 @ a2.mT
        tail = tail + tail.mT + a_rests[2] @ a_rests[2].mT
    else:
        second, third = a1 @ b2.mT + a2 @ b1.mT, a1 @ b3.mT + a2 @ b2.mT + a3 @ b1.mT
        tail = (
            a1 @ b_rests[3].mT + a2 @ b_rests[2].mT + a3 @ b_rests[1].mT + a_rests[3] @ right[0].mT
        )
    return add(*two_sum(a1 @ b1.mT, second), *two_sum(third, tail))


def row_sums(high: np.ndarray, low: np.ndarray) -> Pair:
    """The sum of each row, to about 1e-32 of its largest entry."""
    ones, bits = np.ones(high.shape[-1]), 52 - high.shape[-1].bit_length()
    ceiling = power_above(np.abs(high).max(-1, keepdims=True, initial=0))
    first = leading_bits(high, ceiling, bits)
    rest, low = two_sum(high - first, low)
    second = leading_bits(rest, ceiling * 2.0**-bits, bits)
    total, error = two_sum(first @ ones, second @ ones)
    return two_sum(total, error + (rest - second + low) @ ones)


def rough_row_products(left: Pair, right: Pair) -> Pair:
    """The same from one slice, in a third of the time: to about 1e-22."""
    bits = (52 - left[0].shape[-1].bit_length()) // 2
    a, b = (
        leading_bits(high, power_above(np.abs(high).max(-1, keepdims=True)), bits)
        for high, _ in (left, right)
    )
    return two_sum(
        a @ b.mT, a @ (right[0] - b + right[1]).mT + (left[0] - a + left[1]) @ right[0].mT
    )
