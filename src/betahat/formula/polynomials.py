"""poly(x, degree): polynomials that are orthonormal on the data, or raw powers.

The monic ones obey P[k+1] = (u - alpha[k]) P[k] - beta[k] P[k-1], where u is x centred and brought
within [-1, 1]. Chebyshev's algorithm gets the coefficients from the sums of the powers of u. It
is ill-conditioned, so the powers are double-double, and all that follows is exact.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from betahat.data.fold import Fold
from betahat.errors import BetahatError
from betahat.formula import precise
from betahat.formula.precise import Number
from betahat.formula.quantiles import extent
from betahat.formula.totals import exact_sum, square_root, totals
from betahat.formula.transform import (
    Passes,
    State,
    Transform,
    Values,
    flag_option,
    numbered,
    whole_option,
)

MAX_DEGREE = 30
# A squared norm this small, against the power sum that it came from, has under 12 digits left.
_CANCELLED = Fraction(1, 10**20)


class Polynomial(Transform):
    """The state is the centre and spread of x, then alpha, beta and 1 / norm for each degree."""

    defaults: ClassVar[Mapping[str, Any]] = {"degree": 1, "raw": False}

    def __init__(self, text: str, options: Mapping[str, Any]) -> None:
        super().__init__(text, options)
        self.degree = self.polynomial_degree = whole_option(options, "degree", 1, MAX_DEGREE)
        self.learns = not flag_option(options, "raw")
        self.suffixes = numbered(int(self.learns), self.degree)  # formulaic counts raw ones from 0
        self.state_size = 2 + 6 * self.degree if self.learns else 0

    def learn(self) -> Passes[State]:
        if not self.learns:
            return ()
        span, sums = extent(), totals(lambda values: [exact_sum(*values)])
        (count, least, most), (total,) = yield Fold(
            lambda values: (span.start(values), sums.start(values)),
            lambda a, b: (span.merge(a[0], b[0]), sums.merge(a[1], b[1])),
        )
        center, spread, highest = float(total / count), most / 2 - least / 2, 2 * self.degree

        def power_sums(values: Values) -> list[Fraction]:
            powers = {1: _standardized(values.x, center, spread)}
            return [
                exact_sum(precise.power(powers, k), values.frequency) for k in range(1, highest + 1)
            ]

        moments = yield totals(power_sums)
        return (center, spread, *self._recurrence([Fraction(count), *moments]))

    def _recurrence(self, moments: list[Fraction]) -> list[float]:
        coefficients: list[float] = []
        # Entry j is the sum of P[k] * u^j, for the previous k and the current one.
        previous, current = [Fraction()] * len(moments), moments
        for k in range(self.degree):
            alpha = current[k + 1] / current[k] - (previous[k] / previous[k - 1] if k else 0)
            beta = current[k] / previous[k - 1] if k else Fraction()
            shifted = zip(current[1:], current, previous, strict=False)
            previous, current = current, [a - alpha * b - beta * c for a, b, c in shifted]
            if current[k + 1] <= max(_CANCELLED * moments[2 * k + 2], Fraction(1, 2**900)):
                raise BetahatError(
                    f"{self.text} needs more than {self.degree} distinct values, not dwarfed by "
                    f"an outlier, and the data support a degree of {k} at most. Lower the degree."
                )
            for value in (alpha, beta, 1 / square_root(current[k + 1])):
                coefficients += precise.rounded(value)
        return coefficients

    def apply(self, x: Number, state: State) -> list[Number]:
        if not self.learns:
            powers = {1: x}
            return [precise.power(powers, k) for k in range(1, self.degree + 1)]
        u = _standardized(x, *state[:2])
        columns: list[Number] = []
        previous = current = precise.constant(1)
        for step in np.reshape(state[2:], (-1, 3, 2)):
            alpha, beta, inverse_norm = (precise.constant(*pair) for pair in step)
            following = precise.subtract(u, alpha)
            if columns:
                following = precise.subtract(
                    precise.multiply(following, current), precise.multiply(beta, previous)
                )
            previous, current = current, following
            columns.append(precise.multiply(current, inverse_norm))
        return columns

    def slopes(self, x: Number, state: State) -> list[Number]:
        """P'[k+1] = P[k] u' + (u - alpha[k]) P'[k] - beta[k] P'[k-1]."""
        one, lower = precise.constant(1), self.apply(x, state)[:-1]
        if not self.learns:
            powers = enumerate([one, *lower], 1)
            return [precise.multiply(precise.constant(k), power) for k, power in powers]
        u, columns = _standardized(x, *state[:2]), []
        previous = current = precise.constant(0)
        scale = one  # of the column before, against its monic polynomial
        for step, column in zip(np.reshape(state[2:], (-1, 3, 2)), [one, *lower], strict=True):
            alpha, beta, inverse_norm = (precise.constant(*pair) for pair in step)
            following = precise.subtract(
                precise.multiply(precise.subtract(u, alpha), current),
                precise.multiply(beta, previous),
            )
            previous, current = current, precise.add(precise.divide(column, scale), following)
            scale = inverse_norm
            columns.append(precise.multiply(current, scale).scaled(_exponent(state[1])))
        return columns


def _exponent(spread: float) -> int:
    return -math.frexp(spread)[1] - 1


def _standardized(x: Number, center: float, spread: float) -> Number:
    exponent = _exponent(spread)
    return precise.subtract(x.scaled(exponent), precise.constant(center).scaled(exponent))
