"""How many digits of a fit are certain, and the warning where they are few."""

import math

from betahat.errors import warn

FEW_DIGITS = 8


def certain_digits(error: float) -> int:
    """From the solver's estimate of its relative error."""
    return min(max(math.floor(-math.log10(error)), 0), 15) if 0 < error < math.inf else 0


def warn_of_few_digits(error: float) -> None:
    if not error < 10.0**-FEW_DIGITS:
        digits = certain_digits(error)
        warn(f"The design is so ill-conditioned that only {digits} digits of the fit are certain.")
