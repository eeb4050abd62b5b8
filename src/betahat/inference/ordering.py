"""Rows in the order of the `time` column, for statistics that compare a row with its neighbours."""

from dataclasses import dataclass

import numpy as np

from betahat.core.basis import Encoded
from betahat.errors import BetahatError
from betahat.inference.sample import Sample, Visitor


@dataclass(frozen=True, slots=True)
class Span:
    """Whether the times of a stretch of rows rise. Without a `time` column, they do."""

    ends: np.ndarray  # the first and last times, if there are any
    rising: bool

    @staticmethod
    def of(encoded: Encoded) -> "Span":
        times = _times(encoded)
        return Span(times[[0, -1]] if len(times) else times, bool((times[:-1] < times[1:]).all()))

    def merge(self, later: "Span") -> "Span":
        if not len(self.ends) or not len(later.ends):
            return self if len(self.ends) else later
        rising = self.rising and later.rising and bool(self.ends[1] < later.ends[0])
        return Span(np.array([self.ends[0], later.ends[1]]), rising)


def _times(encoded: Encoded) -> np.ndarray:
    part = encoded.part
    if part.block.time is None:
        return np.empty(0)
    times = part.take(part.block.time)
    # Two copies of a row are enough to show that its time repeats.
    return times if part.frequency is None else times.repeat(part.frequency.clip(max=2).astype(int))


def in_time_order(sample: Sample, visit: Visitor[np.ndarray]) -> np.ndarray:
    """What `visit` gives for each row, from one more pass, sorted in memory."""
    name = sample.design.extras.time
    if sample.source.distributed:
        raise BetahatError(
            f"Newey-West errors on distributed data need rows sorted by {name!r}, with no time "
            "repeated. Sort the frame first."
        )
    batches = list(sample.each(lambda encoded, errors: (_times(encoded), visit(encoded, errors))))
    times = np.concatenate([times for times, _ in batches if len(times)])
    order = np.argsort(times, kind="stable")
    repeated = np.flatnonzero(times[order[1:]] == times[order[:-1]])
    if len(repeated):
        raise BetahatError(
            f"Column {name!r} has the time {times[order[repeated[0]]]} more than once, and "
            "Newey-West errors need one row for each time. For a panel, use cluster."
        )
    return np.concatenate([values for _, values in batches])[order]
