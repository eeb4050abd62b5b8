"""Tail probabilities and quantiles. They come from the tail functions, so 1e-290 is not 0."""

import math
from numbers import Real
from typing import Any

import numpy as np

from betahat.errors import BetahatError


def t_pvalue(statistic: Any, df: float) -> np.ndarray:
    """Two-sided."""
    from scipy import special

    return np.asarray(2 * special.stdtr(df if df > 0 else math.nan, -np.abs(statistic)))


def f_pvalue(statistic: float, numerator: float, denominator: float) -> float:
    from scipy import special

    if numerator <= 0 or denominator <= 0:
        return math.nan
    return float(special.fdtrc(numerator, denominator, statistic))


def chi2_pvalue(statistic: float, df: float) -> float:
    from scipy import special

    return float(special.chdtrc(df, statistic)) if df > 0 else math.nan


def t_multiplier(level: Any, df: float) -> float:
    """How many standard errors a two-sided interval reaches to each side."""
    from scipy import special

    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise BetahatError(f"level={level!r} is not between 0 and 1. For 95%, pass 0.95.")
    return -float(special.stdtrit(df, (1 - float(level)) / 2)) if df > 0 else math.nan
