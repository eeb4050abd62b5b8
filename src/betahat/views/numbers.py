"""Numbers with sensible digits at any scale."""

import math

from betahat.numerics.unit import Scaled

_LONGEST = 12  # characters in a number that is written out
_SCIENTIFIC_DIGITS = 5


def number(value: float, digits: int = 5) -> str:
    """That many significant digits; with an exponent where the number is very large or small."""
    if math.isnan(value):
        return "NaN"
    if math.isinf(value) or value == 0:
        return f"{value + 0.0:g}"
    power = int(f"{value:.{digits - 1}e}".partition("e")[2])
    if not -4 <= power < 10:
        return f"{value:.{min(digits, _SCIENTIFIC_DIGITS) - 1}e}"
    decimals = min(digits - 1 - power, _LONGEST - 3 - max(power, 0))
    return f"{value:.{max(decimals, 0)}f}"


def fixed(value: float, decimals: int) -> str:
    """That many decimal places; with an exponent only where the digits would not all be known."""
    return f"{value:z.{decimals}f}" if abs(value) < 1e15 else number(value)


def brief(value: float, digits: int = 4) -> str:
    """As `number`, less the trailing zeros: for sentences and matrices."""
    figure, mark, power = number(value, digits).partition("e")
    return (figure.rstrip("0").rstrip(".") if "." in figure else figure) + mark + power


def brief_scaled(value: Scaled, digits: int) -> str:
    """As `brief`, for a number that may lie beyond float64's range."""
    if not 0 < abs(value.values) < math.inf or 1e-300 < abs(float(value)) < 1e300:
        return brief(float(value), digits)
    figure, _, power = f"{value.as_decimal():.4e}".partition("e")
    return f"{figure.rstrip('0').rstrip('.')}e{power}"


def digits_to_resolve(value: float, error: float, least: int) -> int:
    """Enough digits to tell a value from its neighbour one standard error away."""
    if not 0 < error < abs(value) < math.inf:
        return least
    return min(max(math.ceil(math.log10(abs(value)) - math.log10(error)) + 2, least), 10)


def statistic(value: float) -> str:
    """A t or F statistic, or a likelihood."""
    return f"{value:.2f}" if abs(value) < 1e5 else number(value, 2)


def share(value: float) -> str:
    """R-squared, with the digits to tell it from 0 and from 1."""
    if 0.99995 <= value < 1:
        return f"{value:.{min(1 - math.floor(math.log10(1 - value)), 16)}f}"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e3 else number(value, 2)


def typeset(figure: str) -> str:
    return figure.replace("-", "\N{MINUS SIGN}")


def counted(count: int, noun: str) -> str:
    """A count with its noun: 1 row, or 1,200 rows."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
