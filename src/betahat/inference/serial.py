"""Newey-West errors.

With Bartlett weights, the meat is the sum of b b' / (L + 1) over every run b of L + 1 adjacent
scores, runs that overhang the ends included. So its cost does not depend on L, and two stretches
of rows join through their L outermost scores alone.
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from betahat.core.basis import Combinations, Encoded
from betahat.errors import BetahatError
from betahat.inference.covariance import Choice, Covariance
from betahat.inference.leverage import single_weights
from betahat.inference.sample import Sample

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


_Span = tuple[np.ndarray, bool]  # the first and last times, and whether all between them rise


def _join_spans(first: _Span, second: _Span) -> _Span:
    ends = np.concatenate([first[0], second[0]])
    rising = first[1] and second[1] and (len(ends) < 4 or bool(ends[1] < ends[2]))
    return ends[[0, -1]] if len(ends) else ends, rising


def _scores(encoded: Encoded, errors: np.ndarray, whitener: Combinations) -> list[np.ndarray]:
    sizes, frequency = errors * single_weights(encoded), encoded.part.frequency
    pieces = [(piece, rows * sizes[piece, None]) for piece, rows in encoded.times(whitener)]
    if frequency is None:
        return [scores for _, scores in pieces]
    if frequency.sum() * whitener.raw.shape[1] > _MOST_REPEATED_CELLS:
        raise BetahatError(
            "Newey-West errors repeat each row by its frequency, and these are too many to repeat. "
            "Use clusters or vcov='HC1'."
        )
    return [scores.repeat(frequency[piece].astype(np.intp), 0) for piece, scores in pieces]


def newey_west(sample: Sample, choice: Choice) -> Covariance:
    estimate, whitener = sample.estimate, sample.estimate.score_whitener
    nobs, rank = estimate.nobs, estimate.rank
    lags = int(4 * (nobs / 100) ** (2 / 9)) if choice.lags is None else choice.lags
    if lags >= nobs:
        raise BetahatError(f"lags={lags} needs more than the {nobs:,} rows used.")

    def visit(encoded: Encoded, errors: np.ndarray) -> tuple[_Stretch, _Span]:
        stretches = (_Stretch.of(scores, lags) for scores in _scores(encoded, errors, whitener))
        stretch = reduce(_Stretch.merge, stretches, _Stretch.of(np.empty((0, rank)), lags))
        times = _times(encoded)
        return stretch, (
            times[[0, -1]] if len(times) else times,
            bool((times[:-1] < times[1:]).all()),
        )

    stretch, (_, rising) = sample.run(
        visit, lambda a, b: (a[0].merge(b[0]), _join_spans(a[1], b[1]))
    )
    if not rising:
        stretch = _Stretch.of(_sorted_scores(sample, str(choice.time)), lags)
    order = "in the order of the rows" if choice.time is None else f"ordered by {choice.time}"
    return Covariance(
        replace(choice, lags=lags),
        f"Newey-West (HAC, {lags} lags, {order}, times n / (n - k))",
        estimate.df_resid,
        stretch.meat * (nobs / estimate.df_resid / (lags + 1)),
    )


def _times(encoded: Encoded) -> np.ndarray:
    part = encoded.part
    if part.block.time is None:
        return np.empty(0)
    times = part.take(part.block.time)
    # Two copies of a row are enough to show that its time repeats.
    return times if part.frequency is None else times.repeat(part.frequency.clip(max=2).astype(int))


def _sorted_scores(sample: Sample, name: str) -> np.ndarray:
    """Rows out of order are sorted in memory."""
    if sample.source.distributed:
        raise BetahatError(
            f"Newey-West errors on distributed data need rows sorted by {name!r}, with no time "
            "repeated. Sort the frame first."
        )
    whitener = sample.estimate.score_whitener
    batches = list(
        sample.each(lambda rows, errors: (_times(rows), _scores(rows, errors, whitener)))
    )
    times = np.concatenate([times for times, _ in batches])
    order = np.argsort(times, kind="stable")
    repeated = np.flatnonzero(times[order[1:]] == times[order[:-1]])
    if len(repeated):
        raise BetahatError(
            f"Column {name!r} has the time {times[order[repeated[0]]]} more than once, and "
            "Newey-West errors need one row for each time. For a panel, use cluster."
        )
    return np.concatenate([scores for _, pieces in batches for scores in pieces])[order]
