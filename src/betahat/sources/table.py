"""One table in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from betahat.core.batch import Batch, Kind, Request
from betahat.core.fold import Source
from betahat.sources.column import Column, make_batch
from betahat.sources.frames import Frame
from betahat.sources.local import LocalSource, Task, row_ranges


def row_place(start: int, row: int) -> str:
    return f"row {start + row:,} (counting from 0)"


class TableSource(LocalSource):
    in_memory = True
    checksum = "sample"

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._found: dict[str, Column] = {}

    def find(self, names: Sequence[str]) -> Source:
        new = [name for name in names if name not in self._found]
        if new:
            self._found.update(self._frame.select(new))
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        return self._frame.names

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        self.find(names)
        return {name: self._found[name].kind for name in names}

    @property
    def rows(self) -> int:
        return self._frame.size

    def head(self, request: Request, rows: int) -> Batch:
        return self._batch(request, self.kinds(request.names), 0, min(rows, self.rows))

    def tasks(self, request: Request) -> Iterable[Task]:
        kinds = self.kinds(request.names)
        ranges = row_ranges(self.rows, self.history.fix_width(len(self._found)))
        return [partial(self._batch, request, kinds, start, stop) for start, stop in ranges]

    def _batch(self, request: Request, kinds: dict[str, Kind], start: int, stop: int) -> Batch:
        columns = self._found
        if stop - start < self._frame.size:
            columns = {name: columns[name][start:stop] for name in kinds}
        batch = make_batch(columns, stop - start, request, kinds, partial(row_place, start))
        return replace(batch, start=start) if start else batch
