"""Newey-West errors.

With Bartlett weights, the meat is the sum of b b' / (L + 1) over every run b of L + 1 adjacent
scores, runs that overhang the ends included. So its cost does not depend on L, and two stretches
of rows join through their L outermost scores alone.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from betahat.errors import BetahatError
from betahat.estimators.leverage import single_weights
from betahat.estimators.sample import Sample
from betahat.inference.covariance import Choice, Covariance
from betahat.inference.ordering import Span, in_time_order, require_order
from betahat.sums.basis import Combinations, DesignRows

_MOST_REPEATED_CELLS = 50_000_000


@dataclass(frozen=True, slots=True)
class _Stretch:
    lags: int
    meat: np.ndarray  # times L + 1
    head: np.ndarray  # the first L scores
    tail: np.ndarray  # the last L

    @staticmethod
    def of(scores: np.ndarray, lags: int) -> "_Stretch":
        count, reach = len(scores), min(lags, len(scores))
        running = np.empty((count + reach, scores.shape[1]))
        np.cumsum(scores, 0, out=running[:count])
        running[count:] = running[count - 1 : count]
        whole = running[count - 1 : count].copy()
        running[reach + 1 :] -= running[: max(count - 1, 0)].copy()
        meat = running.T @ running + (lags - reach) * (whole.T @ whole)
        return _Stretch(lags, meat, scores[:reach].copy(), scores[count - reach :].copy())

    def merge(self, later: "_Stretch") -> "_Stretch":
        meat, lags = self.meat + later.meat, self.lags
        if len(self.tail) and len(later.head):
            steps = np.arange(lags)
            before = np.cumsum(self.tail[::-1], 0).take(steps, 0, mode="clip")
            after = np.cumsum(later.head, 0).take(steps[::-1], 0, mode="clip")
            meat = meat + before.T @ after + after.T @ before
        tail = np.concatenate([self.tail, later.tail])
        head = np.concatenate([self.head, later.head])[:lags]
        return _Stretch(lags, meat, head, tail[max(len(tail) - lags, 0) :])


def _scores(
    design_rows: DesignRows, errors: np.ndarray, whitener: Combinations
) -> list[np.ndarray]:
    sizes, frequency = errors * single_weights(design_rows), design_rows.part.frequency
    pieces = [(piece, rows * sizes[piece, None]) for piece, rows in design_rows.times(whitener)]
    if frequency is None:
        return [scores for _, scores in pieces]
    if frequency.sum() * whitener.raw.shape[1] > _MOST_REPEATED_CELLS:
        raise BetahatError(
            "Newey-West errors repeat each row by its frequency, and these are too many to repeat. "
            "Use clusters or vcov='HC1'."
        )
    return [scores.repeat(frequency[piece].astype(np.intp), 0) for piece, scores in pieces]


def _default_lags(nobs: int) -> int:
    """floor(4 (n / 100)^(2/9)), settled in whole numbers, as the power may round below one."""
    nearest = round(4 * (nobs / 100) ** (2 / 9))
    return int(nearest - (nearest**9 * 100**2 > 4**9 * nobs**2))


def newey_west(sample: Sample, choice: Choice) -> Covariance:
    fit, whitener = sample.fit, sample.fit.score_whitener
    nobs, rank = fit.nobs, fit.rank
    lags = _default_lags(nobs) if choice.lags is None else choice.lags
    require_order(sample.source, choice.time)
    if lags >= nobs:
        raise BetahatError(f"lags={lags} needs more than the {nobs:,} rows used.")

    nothing = np.empty((0, rank))

    def visit(design_rows: DesignRows, errors: np.ndarray) -> tuple[_Stretch, Span]:
        stretches = (_Stretch.of(scores, lags) for scores in _scores(design_rows, errors, whitener))
        return reduce(_Stretch.merge, stretches, _Stretch.of(nothing, lags)), Span.of(design_rows)

    def all_scores(design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        return np.concatenate([nothing, *_scores(design_rows, errors, whitener)])

    stretch, span = sample.run(visit, lambda a, b: (a[0].merge(b[0]), a[1].merge(b[1])))
    if not span.rising:
        stretch = in_time_order(sample, all_scores, partial(_Stretch.of, lags=lags), _Stretch.merge)
    order = "in the order of the rows" if choice.time is None else f"ordered by {choice.time}"
    return Covariance(
        replace(choice, lags=lags),
        f"Newey-West (HAC, {lags} lags, {order}, times n / (n - k))",
        fit.df_resid,
        stretch.meat * (nobs / fit.df_resid / (lags + 1)),
    )
