"""Folds in the order of the `time` column, for statistics that compare neighbouring rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from betahat.data.fold import State
from betahat.data.labels import as_text
from betahat.data.rows import Rows
from betahat.errors import BetahatError, Option
from betahat.scores.sample import Sample, Visitor

_FOR_A_PANEL = (
    "Newey-West errors need one row for each time. For a panel, name its units with ",
    Option("panel", "unit"),
    ".",
)


@dataclass(frozen=True, slots=True)
class TimeRange:
    """Whether the times of a stretch of rows rise. Without a `time` column, they do."""

    ends: np.ndarray  # the first and last times, if there are any
    rising: bool

    @staticmethod
    def of(rows: Rows) -> "TimeRange":
        times = _times(rows)
        ends = times[[0, -1]] if len(times) else times
        return TimeRange(ends, bool((times[:-1] < times[1:]).all()))

    def merge(self, later: "TimeRange") -> "TimeRange":
        if not len(self.ends) or not len(later.ends):
            return self if len(self.ends) else later
        rising = self.rising and later.rising and bool(self.ends[1] < later.ends[0])
        return TimeRange(np.array([self.ends[0], later.ends[1]]), rising)


def _times(rows: Rows) -> np.ndarray:
    times = rows.times
    if times is None:
        return np.empty(0)
    # Two copies of a row are enough to show that its time repeats.
    return times if rows.frequency is None else times.repeat(rows.frequency.clip(max=2).astype(int))


def as_they_lie(
    sample: Sample, visit: Visitor[State], merge: Callable[[State, State], State]
) -> tuple[State, bool]:
    """A fold in the order of the rows, and whether that was the order of time."""
    state, times = sample.fold(
        lambda rows, residuals: (visit(rows, residuals), TimeRange.of(rows.complete)),
        lambda a, b: (merge(a[0], b[0]), a[1].merge(b[1])),
    )
    return state, times.rising


def in_time_order(
    sample: Sample,
    visit: Visitor[np.ndarray],
    start: Callable[[np.ndarray], State],
    merge: Callable[[State, State], State],
) -> State:
    """A fold of what `visit` gives for each row, from one more pass, in the order of time."""
    data = sample.observations.data
    name = str(data.design.roles.time)
    if not data.source.distributed:
        return start(_sorted_in_memory(sample, visit, name))
    ordered = replace(sample, observations=sample.observations.sorted_by(name))
    state, rising = as_they_lie(ordered, lambda rows, errors: start(visit(rows, errors)), merge)
    if not rising:
        raise BetahatError(
            f"Column {name!r} has some time more than once, or is text that does not sort by "
            "date. ",
            *_FOR_A_PANEL,
        )
    return state


def _sorted_in_memory(sample: Sample, visit: Visitor[np.ndarray], name: str) -> np.ndarray:
    batches = list(sample.each(lambda rows, errors: (_times(rows.complete), visit(rows, errors))))
    times = np.concatenate([times for times, _ in batches if len(times)])
    order = np.argsort(times, kind="stable")
    repeated = np.flatnonzero(times[order[1:]] == times[order[:-1]])
    if len(repeated):
        (time,) = as_text(times[order[repeated[:1]]])
        raise BetahatError(
            f"Column {name!r} has the time {time} more than once, and ", *_FOR_A_PANEL
        )
    return np.concatenate([values for _, values in batches])[order]
