"""Bartlett sums over pairs of rows of one unit of a panel, by their distance in time.

Rows may lie in any order, so their scores are gathered and sorted: all at once where they are few
enough to hold, and otherwise for a share of the units in each of several passes.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from betahat.data.labels import Labels, as_text, concatenate, factorize
from betahat.data.rows import Rows
from betahat.errors import BetahatError, warn
from betahat.estimators.regression import Regression
from betahat.inference.vcov.bartlett import BartlettSums
from betahat.numerics import tuning

_PIECE = 2**18  # steps of time that are laid out at once


class _Gathered(NamedTuple):
    periods: np.ndarray  # the distinct times of all the rows
    pieces: list[tuple[Labels, np.ndarray, np.ndarray]]  # units, times and scores of one share

    def merge(self, later: "_Gathered") -> "_Gathered":
        periods = [each.periods for each in (self, later) if len(each.periods)] or [self.periods]
        return _Gathered(np.unique(np.concatenate(periods)), self.pieces + later.pieces)


def within_units(
    fit: Regression, panel: str, lags_among: Callable[[int], int]
) -> tuple[np.ndarray, int, int]:
    """The meat, the lags that `lags_among` chose for the number of periods, and that number."""
    shares = -(-fit.nobs * (fit.rank + 2) // tuning.HELD_SCORES)
    meat = np.zeros((fit.rank, fit.rank))
    for share in range(shares):
        start = partial(_gather, panel, share, shares)
        periods, pieces = fit.scores().fold(start, _Gathered.merge)
        lags = lags_among(len(periods))
        if pieces:
            units, times, scores = zip(*pieces, strict=True)
            joined = concatenate(units), np.concatenate(times), np.concatenate(scores)
            meat += _sums(*joined, periods, lags, panel).meat
    if lags and (step := _gaps(periods).min()) > lags:
        warn(
            f"No two times are within {lags} of each other, so these Newey-West errors allow for "
            "no serial correlation. Whole numbers step by 1, and the closest differ by "
            f"{step:,.0f}. Number the periods 1, 2, 3, or give them as dates."
        )
    return meat, lags, len(periods)


def _gather(panel: str, share: int, shares: int, rows: Rows, scores: np.ndarray) -> _Gathered:
    if rows.frequency is not None and (copied := rows.frequency > 1).any():
        raise BetahatError(
            f"The frequency at {rows.where(int(copied.argmax()))} gives a unit its time more than "
            "once, and Newey-West errors need one row for each unit and time. Pass that column as "
            "weights, or cluster by the units."
        )
    units, times = rows.labels(panel), np.asarray(rows.times)
    periods = factorize(times).levels
    if shares > 1:
        from pandas.util import hash_array

        chosen = np.flatnonzero((hash_array(as_text(units.levels)) % shares == share)[units.codes])
        units, times, scores = units.take(chosen), times[chosen], scores[chosen]
    return _Gathered(periods, [(units, times, scores)] if len(times) else [])


def _gaps(periods: np.ndarray) -> np.ndarray:
    """Whole numbers step by one. Other times, such as dates, step through those that occur."""
    whole = periods.dtype.kind in "iu" or (periods.dtype.kind == "f" and not (periods % 1).any())
    return np.diff(periods) if whole else np.ones(len(periods) - 1)


def _keys(units: Labels, times: np.ndarray, periods: np.ndarray, lags: int) -> np.ndarray:
    """Numbers that differ by the distance in time up to `lags`, and by more between units."""
    gaps = _gaps(periods).clip(max=lags + 1)
    steps, own = np.append(0, gaps.astype(np.int64).cumsum()), factorize(times)
    within = steps[periods.searchsorted(own.levels)][own.codes]
    return units.codes.astype(np.int64) * (steps[-1] + lags + 1) + within


def _sums(
    units: Labels, times: np.ndarray, scores: np.ndarray, periods: np.ndarray, lags: int, panel: str
) -> BartlettSums:
    """Of all units as one series, in which a gap is a run of zeros."""
    keys = _keys(units, times, periods, lags)
    ranked = factorize(keys)
    if len(ranked.levels) < len(keys):
        row = [(np.bincount(ranked.codes)[ranked.codes] > 1).argmax()]
        (unit,), (time,) = as_text(units.levels[units.codes[row]]), as_text(times[row])
        raise BetahatError(
            f"The unit {unit!r:.80} of {panel!r} has the time {time} more than once, and "
            "Newey-West errors need one row for each unit and time. Name the units more finely, or "
            "cluster by them."
        )
    order = np.empty(len(keys), np.intp)
    order[ranked.codes] = np.arange(len(keys))
    places = np.diff(ranked.levels, prepend=ranked.levels[0]).clip(max=lags + 1).cumsum()

    def piece(start: int) -> BartlettSums:
        first, last = places.searchsorted([start, start + _PIECE])
        series = np.zeros((min(_PIECE, places[-1] + 1 - start), scores.shape[1]))
        series[places[first:last] - start] = scores.take(order[first:last], 0)
        return BartlettSums.of(series, lags)

    return reduce(BartlettSums.merge, map(piece, range(0, places[-1] + 1, _PIECE)))
