"""What every source of shifted columns shares: their names and kinds, and the calendar."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Fold, Source
from betahat.data.lags import Shifted, Timeline, shifted_in, stored_names
from betahat.errors import BetahatError
from betahat.lags.places import periods_of


class LaggedSource(Source):
    """The rows of `origin`, in its order."""

    def __init__(self, origin: Source, timeline: Timeline) -> None:
        self.origin, self.timeline = origin, timeline
        self.replayable, self.in_memory = origin.replayable, origin.in_memory
        self.distributed, self.ordered = origin.distributed, origin.ordered
        self.spelling = origin.spelling

    def find(self, names: Sequence[str]) -> Source:
        found = self._over(self.origin.find(stored_names((*names, *self.timeline.names))))
        if taken := set(shifted_in(names)).intersection(found.columns):
            raise BetahatError(
                f"The data has a column named {min(taken)!r}, which is also what the formula "
                "looks up in other rows. Rename that column."
            )
        return found

    def _over(self, origin: Source) -> Self:
        if origin is self.origin:
            return self
        twin = copy(self)
        twin.origin, twin.replayable, twin.spelling = origin, origin.replayable, origin.spelling
        return twin

    @property
    def columns(self) -> tuple[str, ...]:
        return self.origin.columns

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        stored: dict[str | None, Kind] = {None: "number"}
        stored.update(self.origin.kinds(stored_names(names)).items())
        return {name: stored[name.column if isinstance(name, Shifted) else name] for name in names}

    @property
    def rows(self) -> int | None:
        return self.origin.rows

    @property
    def index(self) -> Any:
        return self.origin.index

    def stored(self, request: Request) -> Request:
        """What is read from the origin to meet a request: the columns, the unit and the time."""
        panel, time = self.timeline
        values = stored_names((*request.values, str(time)))
        labels = stored_names(request.labels if panel is None else (*request.labels, panel))
        return replace(request, values=values, labels=labels)

    @cached_property
    def calendar(self) -> np.ndarray | None:
        """The distinct dates in the data, in order, or None where the time is a number."""
        time = str(self.timeline.time)
        if self.origin.kinds([time])[time] in ("number", "boolean", "labelled"):
            return None
        fold: Fold[Batch, np.ndarray] = Fold(lambda b: periods_of(time, b).levels, _united)
        distinct = self.origin.run(Request((time,)), fold)
        return distinct if distinct.dtype.kind == "M" else None


def _united(first: np.ndarray, later: np.ndarray) -> np.ndarray:
    """A batch with no time at all does not show whether times are dates."""
    return np.union1d(first, later) if len(first) and len(later) else max(first, later, key=len)
