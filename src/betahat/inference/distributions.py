"""Tail probabilities and quantiles. They come from the tail functions, so 1e-290 is not 0."""

import math
from numbers import Real
from typing import Any

import numpy as np

from betahat.errors import BetahatError, Option


def t_pvalue(statistic: Any, df: Any) -> np.ndarray:
    """Two-sided."""
    from scipy import special

    return np.asarray(2 * special.stdtr(np.where(df > 0, df, math.nan), -np.abs(statistic)))


def f_pvalues(statistic: Any, numerator: Any, denominator: Any) -> np.ndarray:
    from scipy import special

    defined = (numerator > 0) & (denominator > 0)
    return np.where(defined, special.fdtrc(numerator, denominator, statistic), math.nan)


def f_pvalue(statistic: float, numerator: float, denominator: float) -> float:
    return float(f_pvalues(statistic, numerator, denominator))


def chi2_pvalue(statistic: float, df: float) -> float:
    from scipy import special

    return float(special.chdtrc(df, statistic)) if df > 0 else math.nan


def probability(value: float) -> str:
    """A p-value, which is 0 only where the statistic is infinite or past float64's range."""
    if value < 1e-300:
        return "<1e-300"
    return f"{value:.1e}" if value < 1e-3 else f"{value:.4f}".replace("nan", "NaN")


def p_equals(value: float) -> str:
    return f"p = {probability(value)}".replace("= <", "< ")


def degrees(df: float) -> str:
    """Degrees of freedom as text. Satterthwaite's are not whole."""
    return f"{df:.0f}" if df >= 1000 else f"{df:.3g}"


def check_level(level: Any) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise BetahatError(Option("level", level), " is not between 0 and 1. For 95%, pass 0.95.")


def t_multiplier(level: Any, df: Any) -> Any:
    """How many standard errors a two-sided interval reaches to each side."""
    from scipy import special

    check_level(level)
    distinct, positions = np.unique(np.where(df > 0, df, math.nan), return_inverse=True)
    return -special.stdtrit(distinct, (1 - float(level)) / 2)[positions]
