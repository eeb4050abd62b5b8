"""Rows in the order of the `time` column, for statistics that compare a row with its neighbours."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from betahat.data.fold import Source, State
from betahat.errors import BetahatError
from betahat.estimators.sample import Sample, Visitor
from betahat.sums.basis import DesignRows


@dataclass(frozen=True, slots=True)
class Span:
    """Whether the times of a stretch of rows rise. Without a `time` column, they do."""

    ends: np.ndarray  # the first and last times, if there are any
    rising: bool

    @staticmethod
    def of(design_rows: DesignRows) -> "Span":
        times = _times(design_rows)
        return Span(times[[0, -1]] if len(times) else times, bool((times[:-1] < times[1:]).all()))

    def merge(self, later: "Span") -> "Span":
        if not len(self.ends) or not len(later.ends):
            return self if len(self.ends) else later
        rising = self.rising and later.rising and bool(self.ends[1] < later.ends[0])
        return Span(np.array([self.ends[0], later.ends[1]]), rising)


def _times(design_rows: DesignRows) -> np.ndarray:
    part = design_rows.part
    if part.block.time is None:
        return np.empty(0)
    times = part.take(part.block.time)
    # Two copies of a row are enough to show that its time repeats.
    return times if part.frequency is None else times.repeat(part.frequency.clip(max=2).astype(int))


def require_order(source: Source, time: str | None) -> None:
    if time is None and not source.ordered:
        raise BetahatError(
            "Newey-West errors compare each row with its neighbours, but a Spark frame has no "
            "order. Pass time='column' to give it one."
        )


def in_time_order(
    sample: Sample,
    visit: Visitor[np.ndarray],
    start: Callable[[np.ndarray], State],
    merge: Callable[[State, State], State],
) -> State:
    """A fold of what `visit` gives for each row, from one more pass, in the order of time."""
    if not sample.source.distributed:
        return start(_sorted_in_memory(sample, visit))
    name = str(sample.design.roles.time)
    state, span = replace(sample, source=sample.source.sorted_by(name, sample.design.request)).run(
        lambda design_rows, errors: (start(visit(design_rows, errors)), Span.of(design_rows)),
        lambda a, b: (merge(a[0], b[0]), a[1].merge(b[1])),
    )
    if not span.rising:
        raise BetahatError(
            f"Column {name!r} has some time more than once, or is text that does not sort by date. "
            "Newey-West errors need one row for each time. For a panel, use cluster."
        )
    return state


def _sorted_in_memory(sample: Sample, visit: Visitor[np.ndarray]) -> np.ndarray:
    name = sample.design.roles.time
    batches = list(
        sample.each(lambda design_rows, errors: (_times(design_rows), visit(design_rows, errors)))
    )
    times = np.concatenate([times for times, _ in batches if len(times)])
    order = np.argsort(times, kind="stable")
    repeated = np.flatnonzero(times[order[1:]] == times[order[:-1]])
    if len(repeated):
        raise BetahatError(
            f"Column {name!r} has the time {times[order[repeated[0]]]} more than once, and "
            "Newey-West errors need one row for each time. For a panel, use cluster."
        )
    return np.concatenate([values for _, values in batches])[order]
