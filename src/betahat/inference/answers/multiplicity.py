"""p-values and intervals that hold for a whole family of comparisons at once."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.inference.distributions import check_level, t_multiplier, t_pvalue

ADJUSTMENTS = ("tukey", "holm", "none")
_LARGEST = np.arange(-9, 9.01, 0.15)  # nodes for the largest of the normals, about half the range


@dataclass(frozen=True)
class Adjustment:
    """`families` are the rows of each set of comparisons, with the number of means in it."""

    method: str = "none"
    families: tuple[tuple[np.ndarray, int], ...] = ()

    def pvalues(self, t: np.ndarray, df: np.ndarray) -> np.ndarray:
        pvalues = t_pvalue(t, df)
        for rows, means in self._adjusted(t):
            if self.method == "tukey":
                pvalues[rows] = [range_tail(abs(t[at]) * 2**0.5, means, df[at]) for at in rows]
            else:
                rows = rows[np.argsort(pvalues[rows])]
                scaled = pvalues[rows] * np.arange(len(rows), 0, -1)
                pvalues[rows] = np.maximum.accumulate(scaled).clip(max=1)
        return pvalues

    def multipliers(self, level: float, t: np.ndarray, df: np.ndarray) -> np.ndarray:
        """How many standard errors an interval reaches. Holm has none, and takes Bonferroni's."""
        check_level(level)
        multipliers = np.array(t_multiplier(level, df))
        for rows, means in self._adjusted(t):
            if self.method == "tukey":
                distinct, positions = np.unique(df[rows], return_inverse=True)
                ranges = np.array([range_quantile(level, means, each) for each in distinct])
                multipliers[rows] = ranges[positions] / 2**0.5
            else:
                multipliers[rows] = t_multiplier(1 - (1 - level) / len(rows), df[rows])
        return multipliers

    def _adjusted(self, t: np.ndarray) -> list[tuple[np.ndarray, int]]:
        """The families of more than one comparison, less those that cannot be made."""
        tested = [(rows[~np.isnan(t[rows])], means) for rows, means in self.families]
        return [each for each in tested if self.method != "none" and len(each[0]) and each[1] > 2]


def range_tail(q: float, means: int, df: float) -> float:
    """P(Q > q) for the studentised range of k = `means` normals.

    SciPy takes it from the distribution function, which leaves a small p-value no digits. This is
    the mean over s = sqrt(chi2 / df) of P(range > q s), by the trapezoid rule in log s, with

        P(range > w) = k * integral of phi(z) [Phi(z)^(k-1) - (Phi(z) - Phi(z - w))^(k-1)] dz.
    """
    from scipy import special

    if q > 1e150:
        return 0.0
    # The integrand peaks where s^2 is about df / (df + q^2 / 2), or above that for many means.
    peaks = 0.5 * np.log(np.array([df, df + 8 * math.log(means)]) / (df + q * q / 2))
    reach, step = 6.5 / math.sqrt(df), min(0.06, 0.4 / math.sqrt(df))
    logs = np.arange(peaks[0] - reach - 36 / df, min(peaks[1], 0) + min(reach, 2.5), step)
    whole = np.arange(-reach - 36 / df, min(reach, 2.5), step)
    density, total = (np.exp(df * (u - np.expm1(2 * u) / 2)) for u in (logs, whole))
    widths = q * np.exp(logs)[:, None]
    z = widths / 2 + _LARGEST
    below = special.ndtr(z)
    with np.errstate(divide="ignore"):
        inside = np.log1p(-np.minimum(special.ndtr(z - widths) / below, 1))
    tails = np.exp(-z * z / 2) * below ** (means - 1) * -np.expm1((means - 1) * inside)
    tails = tails.sum(1) * means * (_LARGEST[1] - _LARGEST[0]) / math.sqrt(2 * math.pi)
    return min(float(density @ tails / total.sum()), 1.0)


def range_quantile(level: float, means: int, df: float) -> float:
    """The q with P(Q <= q) = level. It lies below Bonferroni's bound."""
    from scipy import optimize

    bound = 2 * float(t_multiplier(1 - (1 - level) / math.comb(means, 2), np.array([df]))[0])
    return float(optimize.brentq(lambda q: range_tail(q, means, df) - (1 - level), 0, bound))
