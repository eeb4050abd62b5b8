"""Files and sheets as one source, their columns combined by name."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Protocol

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Source
from betahat.data.spelling import Separators, Spelling
from betahat.errors import warn
from betahat.sources.files.listing import File
from betahat.sources.files.source import FileSource
from betahat.sources.local import Task
from betahat.sources.names import unknown_column
from betahat.sources.text.column import TextColumn
from betahat.sources.text.evidence import TableEvidence
from betahat.sources.text.options import TextOptions
from betahat.sources.text.summaries import COMPARED_COLUMNS, SummaryCheck
from betahat.sources.text.table import CellRows, TextPiece, TextTable


class TableFile(Protocol):
    file: File
    options: TextOptions

    def open(
        self, names: Sequence[str], notify: Callable[[str], None], threads: int | None
    ) -> TextTable:
        """The table whose header holds these names."""


class TextReader:
    """One table, with what has been learnt about its columns."""

    index_columns: frozenset[str] = frozenset()

    def __init__(self, table: TextTable, options: TextOptions) -> None:
        self.table, self._context = table, TableEvidence(table, options)
        self.name, self.columns = table.name, tuple(table.header.cells)
        self._taken: set[int] = set()
        self._columns: dict[str, TextColumn] = {}
        self._checked: set[Request] = set()  # a whole pass over these found no row of totals

    def column(self, name: str) -> TextColumn:
        if name not in self._columns:
            header = self.table.header
            column = TextColumn(self._context, name) if header.candidates(name) else None
            # Of x and X, only one can mean a column that ignoring case has matched.
            if column is None or column.position in self._taken:
                raise unknown_column(name, header.names, self.table.name)
            self._columns[name] = column
            self._taken.add(column.position)
        return self._columns[name]

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        return {name: kind for name in names if (kind := self.column(name).evidence.kind)}

    def _positions(self, names: Sequence[str]) -> list[int]:
        """Of columns to copy. Those of the whole header may have no name, or share one."""
        header = self.table.header
        if tuple(names) == self.columns:
            return list(range(len(names)))
        for name in names:
            if not header.candidates(name):
                raise unknown_column(name, header.names, self.name)
        return [header.position(name, self.name) for name in names]

    @property
    def separators(self) -> Separators | None:
        if self.table.sep is None:
            return None
        marks = self._context.marks or ("," if self.table.sep == ";" else ".")
        return Separators(self.table.sep, self._context.options.decimal or max(marks))

    def estimate_rows(self) -> int | None:
        return self.table.estimate_rows()

    def pieces(self, request: Request, kinds: Mapping[str, Kind], rows: int) -> Iterator[Task]:
        columns = {name: self.column(name) for name in request.interpreted}
        copied = self._positions(request.verbatim)
        numeric = [name for name in request.values if kinds[name] == "number"]
        parsed: list[TextColumn] = []
        if not self.table.whole:
            # Settling a doubt can take a pass. On this thread, Ctrl-C can interrupt it.
            _convert(self.table.sample, request, kinds, columns)
            parsed = [columns[name] for name in numeric if name not in request.labels]
            parsed = [each for each in parsed if each.position not in copied]
        summaries = SummaryCheck(self.table.sample, partial(self._checked.add, request))
        unchecked = numeric and not self.table.lines.skip.only and request not in self._checked

        def make_batch(number: int, piece: TextPiece) -> Batch:
            cells = _read(piece, columns.values(), _plain_marks(parsed), copied)
            batch = _convert(cells, request, kinds, columns)
            if unchecked:
                amounts = [np.asarray(batch.values[name]) for name in numeric[:COMPARED_COLUMNS]]
                summaries.add(number, cells, amounts, list(batch.labels.values()))
            return replace(batch, verbatim=[cells.columns[at].verbatim() for at in copied])

        for number, piece in enumerate(self.table.pieces()):
            yield partial(make_batch, number, piece)


def _plain_marks(columns: Sequence[TextColumn]) -> dict[int, str]:
    marks = {column.position: column.evidence.plain_mark() for column in columns}
    return {position: mark for position, mark in marks.items() if mark is not None}


def _read(
    piece: TextPiece, columns: Collection[TextColumn], plain: Mapping[int, str], copied: list[int]
) -> CellRows:
    """The columns' cells, as numbers already where `plain` allows it and they raise no doubt."""
    positions = [column.position for column in columns]
    rows = piece.read({*positions, *copied}, plain)
    in_doubt = any(
        cells.text is None and column.evidence.needs_text(np.asarray(cells.numbers))
        for column, cells in zip(columns, map(rows.columns.__getitem__, positions), strict=True)
    )
    return piece.read({*positions, *copied}, {}) if in_doubt else rows


def _convert(
    rows: CellRows, request: Request, kinds: Mapping[str, Kind], columns: Mapping[str, TextColumn]
) -> Batch:
    cells = {name: rows.columns[column.position] for name, column in columns.items()}
    labels = {name: columns[name].labels(cells[name], kinds[name], rows) for name in request.labels}
    values = {name: columns[name].values(cells[name], kinds[name], rows) for name in request.values}
    return Batch(rows.size, values, labels, rows.where, left_out=rows.left_out)


class TextSource(FileSource):
    """Only the first table stays open, so that any number of files fit in memory."""

    def __init__(self, origins: Sequence[TableFile], options: TextOptions) -> None:
        super().__init__([origin.file for origin in origins])
        self._origins, self._options = origins, options
        self.spelling = Spelling(options.na_values, options.decimal)
        self._names: tuple[str, ...] = ()
        self._opened: TextReader | None = None
        self._said: set[str] = set()

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_opened": None}  # a pickle holds no rows

    def _notify(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message)

    def _open(self, origin: TableFile, names: Sequence[str]) -> TextReader:
        return TextReader(origin.open(names, self._notify, self.threads), self._options)

    @property
    def _first(self) -> TextReader:
        if self._opened is None:
            self._opened = self._open(self._origins[0], self._names)
        return self._opened

    def reader(self, position: int, names: Sequence[str]) -> TextReader:
        if not position:
            return self._first
        return self._open(self._origins[position], list(dict.fromkeys([*self._names, *names])))

    def with_spelling(self, defaults: Spelling) -> Source:
        unsaid = {k: v for k, v in asdict(defaults).items() if getattr(self._options, k) is None}
        if (options := replace(self._options, **unsaid)) == self._options:
            return self
        origins = [copy.copy(origin) for origin in self._origins]
        for origin in origins:
            origin.options = options
        return TextSource(origins, options).using(self.threads, self.progress)

    def find(self, names: Sequence[str]) -> Source:
        found = copy.copy(self)
        found._names, found._opened = tuple(dict.fromkeys(names)), None
        found._kinds, found._said = {}, set()
        exact = set(found._first.table.header.cells)
        for name in sorted(found._names, key=lambda name: name not in exact):
            found._first.column(name)
        return found

    @property
    def headings(self) -> tuple[str, ...]:
        return self._first.columns

    @property
    def separators(self) -> Separators | None:
        return self._first.separators

    @property
    def columns(self) -> tuple[str, ...]:
        spelled = {self._first.column(name).position: name for name in self._names}
        cells = self._first.columns
        return tuple(dict.fromkeys(spelled.get(at, cell) for at, cell in enumerate(cells) if cell))
