"""One table in memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Fold, Source, State
from betahat.data.labels import Labels, tidy
from betahat.numerics import tuning
from betahat.sources.local import LocalSource, Task, row_ranges
from betahat.sources.tables.column import Column, make_batch
from betahat.sources.tables.frames import Frame

_HEAD_ROWS = 4096


def row_place(start: int, row: int) -> str:
    return f"row {start + row:,} (counting from 0)"


def _is_id(column: Column) -> bool:
    """Whether text repeats so seldom that matching the levels of its batches would cost more than
    coding it whole, on one thread."""
    return len(column[0:_HEAD_ROWS].labels().levels) > 0.8 * _HEAD_ROWS


class TableSource(LocalSource):
    in_memory = True
    checksum = "sample"

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._found: dict[str, Column] = {}
        self._ranges: list[tuple[int, int]] = []  # those of the first pass, so that passes compare
        self._held: dict[Request, Batch | None] = {}
        self._kept_request: Request | None = None
        self._codes: dict[tuple[tuple[str, ...], int], dict[str, Labels]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds only the columns that were used."""
        return vars(self) | {"_frame": self._frame.only(self._found or self.columns)}

    def find(self, names: Sequence[str]) -> Source:
        new = [name for name in names if name not in self._found]
        if new:
            self._found.update(self._frame.select(new))
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        unnamed = self._frame.index_columns.difference(self._found)
        return tuple(name for name in self._frame.names if name not in unnamed)

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        self.find(names)
        return {name: self._found[name].kind for name in names}

    @property
    def rows(self) -> int:
        return self._frame.size

    @property
    def index(self) -> Any:
        return self._frame.index

    def head(self, request: Request, rows: int) -> Batch:
        batch = self._batch(request, self.kinds(request.names), 0, min(rows, self.rows))
        batch.dayfirst = partial(self._dayfirst, {})
        return batch

    def kept(self, request: Request) -> Source:
        """This source, set to reuse a pass's codes for text: coding costs as much as the fit."""
        self._codes = {}
        codes = self.rows * len(request.labels)
        worth_it = request not in self._held and codes <= tuning.HELD_CODES
        self._kept_request = request if worth_it else None
        return self

    @contextmanager
    def holding(self, request: Request) -> Iterator[None]:
        if len(self._row_ranges(request)) == 1:
            self._held[request] = None
        try:
            yield
        finally:
            if batch := self._held.pop(request, None):
                batch.blocks = None  # they refer to it, so the two would wait for the collector

    def run(self, request: Request, fold: Fold[Batch, State]) -> State:
        if request not in self._held:
            return super().run(request, fold)
        if (batch := self._held[request]) is None:
            (batch,) = self.each_uncut(request, lambda batch: batch)
            self._held[request], batch.blocks = batch, {}
        return reduce(fold.merge, map(fold.start, batch.cut(request)))

    def _row_ranges(self, request: Request) -> list[tuple[int, int]]:
        if not self._ranges:
            kinds = self.kinds(request.names)
            named = {name for name, kind in kinds.items() if kind in ("text", "category")}
            width = self.history.fix_width(len(self._found))
            self._ranges[:] = row_ranges(self.rows, width, len(named.union(request.labels)))
        return self._ranges

    def tasks(self, request: Request) -> Iterable[Task]:
        kinds, ranges = self.kinds(request.names), self._row_ranges(request)
        texts = tuple(name for name in request.labels if kinds[name] == "text")
        if not texts or request != self._kept_request:
            return [partial(self._batch, request, kinds, start, stop) for start, stop in ranges]
        whole = {}
        if self._codes:
            self._kept_request = None
        elif len(ranges) > 1:
            whole = {n: tidy(self._found[n].labels()) for n in texts if _is_id(self._found[n])}
        task = partial(self._batch_with_kept_codes, request, texts, kinds, whole)
        return [partial(task, *rows) for rows in ranges]

    def _batch_with_kept_codes(
        self,
        request: Request,
        texts: tuple[str, ...],
        kinds: dict[str, Kind],
        whole: dict[str, Labels],
        start: int,
        stop: int,
    ) -> Batch:
        kept = self._codes.pop((texts, start), None)
        codes = kept or {name: labels.take(slice(start, stop)) for name, labels in whole.items()}
        rest = Request(request.values, tuple(name for name in request.labels if name not in codes))
        batch = self._batch(rest, kinds, start, stop)
        labels = {name: codes.get(name) or batch.labels[name] for name in request.labels}
        if kept is None:
            self._codes[texts, start] = {name: labels[name] for name in texts}
        return replace(batch, labels=labels)

    def _batch(self, request: Request, kinds: dict[str, Kind], start: int, stop: int) -> Batch:
        columns = self._found
        if stop - start < self._frame.size:
            columns = {name: columns[name][start:stop] for name in kinds}
        batch = make_batch(columns, stop - start, request, kinds, partial(row_place, start))
        batch.start = start
        return batch
