"""Double-double arithmetic: a number is the unevaluated sum of two float64, about 32 digits.

The functions take and return (high, low) parts. They are plain arithmetic, so they run as they
are on scalars and on arrays of any library, and numba compiles them unchanged. Factors must stay
below 1e300 in magnitude. The methods are those of Dekker (1971) and Knuth's two-sum.
"""

from typing import Any

import numpy as np

Pair = tuple[Any, Any]

UNIT = 2.0**-53  # the relative error of one float64 rounding
_SPLITTER = 2.0**27 + 1


def if_above(value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """`then` where value > limit, with no branch, so that vectors can run it. NaN is not above."""
    above = value > limit
    if isinstance(above, np.ndarray):
        return np.where(above, then, otherwise)
    return then if above else otherwise


def two_sum(a: Any, b: Any) -> Pair:
    """a + b, and its rounding error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def renormalize(large: Any, small: Any) -> Pair:
    """`two_sum` where the first is known to be the larger."""
    total = large + small
    return total, small - (total - large)


def halves(a: Any) -> Pair:
    """Two numbers of 26 bits that add up to a."""
    scaled = _SPLITTER * a
    high = scaled - (scaled - a)
    return high, a - high


def two_product(a: Any, b: Any) -> Pair:
    """a * b, and its rounding error."""
    product = a * b
    a_high, a_low = halves(a)
    b_high, b_low = halves(b)
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def add(a_high: Any, a_low: Any, b_high: Any, b_low: Any) -> Pair:
    """The sum, with an error near 1e-32 of the larger operand."""
    total, error = two_sum(a_high, b_high)
    return renormalize(total, error + (a_low + b_low))


def accumulate(high: Any, middle: Any, low: Any, term_high: Any, term_low: Any) -> tuple[Any, ...]:
    """A running sum plus a term. Its third word keeps a long run from wearing down the second."""
    high, carry = two_sum(high, term_high)
    middle, carry = two_sum(middle, carry)
    middle, error = two_sum(middle, term_low)
    return high, middle, low + (carry + error)


def multiply(a_high: Any, a_low: Any, b_high: Any, b_low: Any) -> Pair:
    product, error = two_product(a_high, b_high)
    return renormalize(product, error + (a_high * b_low + a_low * b_high))


def divide(a_high: Any, a_low: Any, b_high: Any, b_low: Any) -> Pair:
    quotient = a_high / b_high
    product, error = two_product(quotient, b_high)
    remainder = ((a_high - product) - error) + (a_low - quotient * b_low)
    return renormalize(quotient, remainder / b_high)


def square_root(high: Any, low: Any) -> Pair:
    """The root of a positive number."""
    root = high**0.5
    square, error = two_product(root, root)
    return renormalize(root, ((high - square) - error + low) / (2 * root))
