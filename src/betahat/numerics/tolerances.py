"""The solver's rules: what counts as zero, and how large an error may be.

They have no branches, so one fit applies them to numbers, and the batched sweep to vectors.

An error E in the unit-diagonal X'WX moves a coefficient by c'Ev and RSS by v'Ev, where c is a row
of the inverse and v = (-beta, 1). `rounding` is the size of E's entries, `magnification` bounds the
norm of c against the coefficient's standard deviation, and `length` is the norm of v.
"""

import math
from typing import Any

from betahat.numerics.arithmetic import UNIT, if_above
from betahat.numerics.normal_equations import ALIAS_TOLERANCE

NEAR_DUPLICATE = 1e-7  # a term with less than this share of its norm to itself is warned of
SINGLE_ROUNDING = 2.0**-23  # a unit in the last place of float32, relatively
SEVEN_DIGIT_ROUNDING = 5e-7  # the most that printing to seven digits can do
NEARLY_COLLINEAR = 1e-3  # with more of its centred norm to itself, a term duplicates nothing
OUTWEIGHED = 1e4  # see `storage_bound`
SWAMPED = 1e4  # a norm this many times that of typical values comes from a few huge ones
BROKEN_RELATION = 1e-9  # of the products that cancel in R beta, if aliased terms leave it estimable
LEAST_ERROR = 8 * UNIT  # from rounding the results to float64
CONSTANT_SPREAD = 1e-14  # a response whose spread is this share of its size or less is constant


def larger(a: Any, b: Any) -> Any:
    return if_above(b, a, b, a)


def zero_bound(stored: Any, noise: Any, computed: Any, rounding: float) -> Any:
    """The norm at or below which a combination of columns cannot be told from zero.

    The first three are sums of |coefficient| times a norm: of the columns as they were stored, of
    any further error in them, and of the shifted columns whose products were formed.
    """
    return larger(ALIAS_TOLERANCE * stored + noise, (2 * rounding) ** 0.5 * computed)


def storage_bound(free: Any, tied: Any) -> Any:
    """The norm that rounding to float32, or to seven digits, could give a combination of columns.

    Each is a sum of (coefficient times uncentred norm)^2 times a loading, which is the rounding
    squared. Rounding x moves I(x^2) with it, and cannot explain a relation between the two. So
    columns that others are computed from count in `tied`, where computed ones outweigh them.
    """
    return (free + larger(tied, 0.0 * tied)) ** 0.5


def duplicate_bound(centred: Any, printed: Any) -> Any:
    """A term with no more than this to itself is warned of. `printed` is its `storage_bound`."""
    most = NEARLY_COLLINEAR * centred
    return larger(NEAR_DUPLICATE * centred, if_above(printed, most, most, printed))


def relative_error(
    rounding: float, factor_rounding: float, magnification: Any, length: Any, least: Any, rss: Any
) -> Any:
    """The larger of the coefficients' relative error and that of their standard errors.

    `least` is the least of (|coefficient| + standard error) / sqrt((X'WX)^-1_jj) over the terms.
    """
    of_coefficients = rounding * magnification * length / least
    of_variance = rounding * (length * length) / if_above(rss, 0.0, rss, math.inf)
    of_errors = (factor_rounding * (magnification * magnification) + of_variance) / 2
    return larger(of_coefficients, of_errors)


def coefficient_noise(rounding: float, magnification: Any, length: Any) -> Any:
    """In a perfect fit, a coefficient below this times sqrt((X'WX)^-1_jj) is set to zero.

    With no residual to measure it against, rounding would otherwise pass for an effect.
    """
    return 4 * rounding * magnification * length


def relation_bound(tolerance: Any, size: Any) -> Any:
    """How far a new row may miss an aliased term's relation, and still have a prediction.

    `tolerance` is the relation's for a typical row. A new row may be far larger than the fitted
    ones, and so `size` is its own sum of |coefficient times value|.
    """
    return 100.0 * tolerance + 1e-13 * size
