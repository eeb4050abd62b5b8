"""Shifted columns for rows on this machine.

A first pass finds how many rows away a lag can lie (see `order`). Where that is few, each pass
looks lags up among the batches around. Otherwise, as for a table in memory, it is done once for all
the rows, and the shifted columns are held.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from betahat.data.batch import Batch, Request
from betahat.data.fold import Fold, Source, State
from betahat.data.labels import Labels
from betahat.data.lags import Shifted, Timeline, shifted_in
from betahat.errors import BetahatError
from betahat.lags.order import RowOrder
from betahat.lags.places import Places, RowFinder
from betahat.lags.source import LaggedSource
from betahat.numerics import tuning
from betahat.sources.pieces import join_columns
from betahat.sources.threads import ordered_map

Key = tuple[Shifted, bool]  # a column's name, and whether it is read as labels
Columns = dict[Key, Any]


class _Stretch(NamedTuple):
    """Some rows' places, and the columns that are to be shifted, under their names to be."""

    places: Places
    columns: Columns

    @staticmethod
    def of(timeline: Timeline, keys: Sequence[Key], batch: Batch) -> "_Stretch":
        columns = {key: _unshifted(key, batch) for key in keys}
        return _Stretch(Places.of(timeline, batch), columns)

    @staticmethod
    def joined(parts: Sequence["_Stretch"]) -> "_Stretch":
        if len(parts) == 1:
            return parts[0]
        columns = {key: join_columns([p.columns[key] for p in parts]) for key in parts[0].columns}
        return _Stretch(Places.joined([part.places for part in parts]), columns)

    @property
    def size(self) -> int:
        return len(self.places.units.codes)

    def known(self, which: slice) -> "_Stretch":
        """Some of the rows that have a unit and a period."""
        rows = np.flatnonzero(self.places.known)[which]
        taken = {key: column.take(rows) for key, column in self.columns.items()}
        columns = {key: _compact(column) for key, column in taken.items()}
        return _Stretch(self.places.take(rows), columns)

    def shifted(self, timeline: Timeline, calendar: np.ndarray | None) -> Columns:
        finder = RowFinder(self.places, timeline, calendar)
        return {
            key: _taken(column, finder.rows_before(key[0].steps))
            for key, column in self.columns.items()
        }


class LocalLags(LaggedSource):
    def __init__(self, origin: Source, timeline: Timeline) -> None:
        super().__init__(origin, timeline)
        self.threads = getattr(origin, "threads", None)
        self._order: RowOrder | None = None
        self._held: Columns = {}

    def kept(self, request: Request) -> Source:
        return self._over(self.origin.kept(self.stored(request)))

    def run(self, request: Request, fold: Fold[Batch, State]) -> State:
        return reduce(fold.merge, self.each(request, fold.start))

    def each(self, request: Request, function: Callable[[Batch], State]) -> Iterator[State]:
        keys = _keys(request)
        if not keys:
            return self.origin.each(request, function)
        if margin := self._margin(request):
            return self._streamed(request, keys, margin, function)
        if lacking := [key for key in keys if key not in self._held]:
            self._held |= self._all_rows(lacking).shifted(self.timeline, None)
        return ordered_map(function, self._beside_held(request, keys), self.threads)

    def _margin(self, request: Request) -> int | None:
        """How many rows on either side of a batch hold its lags, or None if it takes them all."""
        if self.in_memory:
            return None
        reach = max(sum(map(abs, name.steps)) for name in shifted_in(request.names))
        if self._order is None:
            self.origin, order = self.origin.kept(self.stored(request)), RowOrder()
            for places in self.origin.each(
                self.stored(Request()), partial(Places.of, self.timeline)
            ):
                order.add(places)
                self._check_limit(order.margin(reach))
            order.check_units()
            self._order = order
        margin = self._order.margin(reach)
        self._check_limit(margin)
        return margin if 3 * margin < self._order.rows else None

    def _check_limit(self, rows: int) -> None:
        if rows > tuning.SORTED_ROWS:
            raise BetahatError(
                f"Finding the lags would hold more than {tuning.SORTED_ROWS:,} rows in memory, "
                f"which is the limit. Sort the data by {' and then '.join(self.timeline.names)}, "
                "so that it streams, or give it as a Dask or Spark frame."
            )

    def _all_rows(self, keys: Sequence[Key]) -> _Stretch:
        values = tuple(name for name, labelled in keys if not labelled)
        request = self.stored(Request(values, tuple(name for name, labelled in keys if labelled)))
        read = partial(_Stretch.of, self.timeline, keys)
        whole = self.origin.head(request, self.rows or 0)
        if whole is not None and whole.size == self.rows:
            return read(whole)
        return _Stretch.joined(list(self.origin.each(request, read)))

    def _beside_held(self, request: Request, keys: Sequence[Key]) -> Iterator[Batch]:
        values, labels = (
            tuple(name for name in names if not isinstance(name, Shifted))
            for names in (request.values, request.labels)
        )
        batches = self.origin.each(replace(request, values=values, labels=labels), lambda b: b)
        return _beside(batches, {key: self._held[key] for key in keys}, 0)

    def _streamed(
        self, request: Request, keys: Sequence[Key], margin: int, function: Callable[[Batch], State]
    ) -> Iterator[State]:
        timeline = self.timeline
        # The dates of neighbouring rows of one series are neighbours in the calendar.
        calendar = None if timeline.panel is None else self.calendar

        def work(window: _Window) -> list[State]:
            shifted = _Stretch.joined(window.stretches).shifted(timeline, calendar)
            return list(map(function, _beside(window.batches, shifted, window.start)))

        parts = self.origin.each(
            self.stored(request), lambda batch: (batch, _Stretch.of(timeline, keys, batch))
        )
        with closing(ordered_map(work, _windows(parts, margin), self.threads)) as results:
            for some in results:
                yield from some


class _Window(NamedTuple):
    """Consecutive batches, and their rows with a margin on either side."""

    batches: list[Batch]
    stretches: list[_Stretch]
    start: int  # of the first batch among those rows


def _windows(parts: Iterator[tuple[Batch, _Stretch]], margin: int) -> Iterator[_Window]:
    """Each has `margin` rows of its own at least, so that no row is in more than a few."""
    before: list[_Stretch] = []
    batches: list[Batch] = []
    stretches: list[_Stretch] = []
    counts: list[int] = []  # of the rows with a unit and a period
    for batch, stretch in parts:
        batches.append(batch)
        stretches.append(stretch)
        counts.append(int(np.count_nonzero(stretch.places.known)))
        totals = np.cumsum(counts)
        ready = np.count_nonzero(totals[-1] - totals >= margin)
        if ready and totals[ready - 1] >= margin:
            own, after = stretches[:ready], [s.known(slice(margin)) for s in stretches[ready:]]
            yield _Window(batches[:ready], before + own + after, sum(s.size for s in before))
            before = [_Stretch.joined(own).known(slice(-margin, None))]
            del batches[:ready], stretches[:ready], counts[:ready]
    yield _Window(batches, before + stretches, sum(s.size for s in before))


def _beside(batches: Iterable[Batch], columns: Columns, start: int) -> Iterator[Batch]:
    """Consecutive batches, each with its rows of the columns, which begin at `start`."""
    for batch in batches:
        rows, values, labels = slice(start, start + batch.size), {**batch.values}, {**batch.labels}
        for (name, labelled), column in columns.items():
            part = column.take(rows) if isinstance(column, Labels) else column[rows]
            (labels if labelled else values)[name] = part
        start += batch.size
        yield replace(batch, values=values, labels=labels)


def _keys(request: Request) -> list[Key]:
    values, labels = shifted_in(request.values), shifted_in(request.labels)
    return [(name, False) for name in values] + [(name, True) for name in labels]


def _unshifted(key: Key, batch: Batch) -> Any:
    column = key[0].column
    if column is None:
        return np.zeros(batch.size)
    return batch.labels[column] if key[1] else batch.values[column]


def _compact(column: Any) -> Any:
    return column.used() if isinstance(column, Labels) and not column.declared else column


def _taken(column: Any, rows: np.ndarray) -> Any:
    """The column at these rows, and missing at -1."""
    if isinstance(column, Labels):
        return replace(column, codes=np.where(rows < 0, -1, column.codes.take(rows)))
    taken = column.take(rows)
    taken = taken if taken.dtype.kind in "fM" else taken.astype(np.float64)
    taken[rows < 0] = "NaT" if taken.dtype.kind == "M" else np.nan
    return taken
