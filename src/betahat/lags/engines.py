"""Shifted columns on Dask and Spark, which join the rows to themselves by unit and period."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Request
from betahat.data.fold import Fold, Source, State
from betahat.data.labels import LevelIndex, pool
from betahat.data.lags import Timeline, shifted_in
from betahat.lags.places import Places, period_numbers, repeated
from betahat.lags.source import LaggedSource
from betahat.sources.engines.distributed import JoiningSource, Placing


class EngineLags(LaggedSource):
    origin: JoiningSource

    @cached_property
    def _placing(self) -> Placing:
        """Units are numbered here, so that labels match as they do in any other source."""
        timeline, calendar, request = self.timeline, self.calendar, self.stored(Request())
        fold: Fold[Batch, np.ndarray] = Fold(
            lambda batch: Places.of(timeline, batch).units.used().levels,
            lambda first, later: pool([first, later])[0],
        )
        units = LevelIndex(pool([self.origin.run(request, fold)])[0])
        placing = Placing(request, partial(_numbered, timeline, units, calendar))
        if twice := self.origin.repeated(placing):
            unit, period = np.array(twice, np.int64)[:, None]
            period = period if calendar is None else calendar[period]
            raise repeated(timeline, units.levels[unit], period)
        return placing

    def _joined(self, request: Request, per_row: bool = False) -> Source:
        if not (shifted := shifted_in(request.names)):
            return self.origin
        return self.origin.with_shifted(shifted, self.stored(request), self._placing, per_row)

    def run(self, request: Request, fold: Fold[Batch, State]) -> State:
        return self._joined(request).run(request, fold)

    def each(self, request: Request, function: Callable[[Batch], State]) -> Iterator[State]:
        return self._joined(request).each(request, function)

    def per_row(
        self, request: Request, function: Callable[[Batch], np.ndarray], names: tuple[str, ...]
    ) -> Any:
        return self._joined(request, per_row=True).per_row(request, function, names)

    def sorted_by(self, name: str, request: Request) -> Source:
        return self._joined(request).sorted_by(name, request)


def _numbered(
    timeline: Timeline, units: LevelIndex, calendar: np.ndarray | None, batch: Batch
) -> np.ndarray:
    """Each row's unit and period as two numbers, or two NaN."""
    places = Places.of(timeline, batch)
    periods = np.append(period_numbers(places.periods.levels, calendar), 0)[places.periods.codes]
    numbers = np.column_stack([units.codes(places.units), periods])
    return np.where(places.known[:, None], numbers, np.nan)
