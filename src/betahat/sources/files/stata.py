"""Stata's .dta files. A variable is categorical if every value in it has a label."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np
from pandas.io.stata import StataReader

from betahat.data.labels import Labels, factorize, locate
from betahat.sources.files.listing import File
from betahat.sources.files.typed import TypedReader
from betahat.sources.pieces import Parts, Pieces, Place, cut
from betahat.sources.tables.column import CodedColumn, Column, declare
from betahat.sources.tables.frames import Frame, as_column
from betahat.sources.tables.objects import ObjectColumn, label_objects

_CHUNK_CELLS = 1_000_000  # every variable of a row is read, wanted or not

Coding = tuple[np.ndarray, Labels]  # the values that have labels, and those labels


class DtaReader(TypedReader):
    format_name = "a Stata file"

    def schema(self) -> Frame:
        with _open(self.file) as reader:
            try:
                return self._frame(reader.read(1))
            except StopIteration:  # no rows
                return self._frame(reader.read(0))

    def stored_pieces(self, names: list[str], rows: int) -> Pieces:
        return cut(self._parts(names), names, rows)

    def _parts(self, names: list[str]) -> Parts:
        place = Place(self.name)
        for chunk in _chunks(self.file, names):
            yield self._frame(chunk), place
            place = place.after(len(chunk))

    def _frame(self, chunk: Any) -> Frame:
        return Frame(tuple(chunk.columns), len(chunk), partial(self._column, chunk))

    def _column(self, chunk: Any, name: str, _position: int) -> Column:
        series = chunk[name]
        if series.dtype.kind == "O":
            texts = series.to_numpy(object, copy=True)
            texts[texts == ""] = None  # Stata's missing string
            return ObjectColumn(name, texts, "text")
        coding = _coding(self.file, name)
        if coding is None:
            return as_column(name, series)
        found = factorize(series.to_numpy())
        positions = np.append(locate(coding[0], found.levels), -1)[found.codes]
        return CodedColumn("category", positions, coding[1])


@contextmanager
def _open(file: File) -> Iterator[Any]:
    with file.open() as stored, StataReader(stored, convert_categoricals=False) as reader:
        yield reader


def _chunks(file: File, names: list[str]) -> Iterator[Any]:
    with _open(file) as reader:
        rows = max(_CHUNK_CELLS // len(reader.variable_labels()), 1)
        # pandas says which labels a variable uses, and how many rows are due, only privately.
        for start in range(0, reader._nobs, rows):
            chunk = reader.read(rows, columns=names or None)
            if len(chunk) < min(rows, reader._nobs - start):
                raise EOFError("rows are missing")
            yield chunk


@lru_cache(256)
def _coding(file: File, name: str) -> Coding | None:
    with _open(file) as reader:
        position = list(reader.variable_labels()).index(name)
        labels = reader.value_labels().get(reader._lbllist[position])
    if not labels:
        return None
    values = np.array(sorted(labels), np.int64)
    for chunk in _chunks(file, [name]):
        if not np.isin(chunk[name].dropna(), values).all():
            return None
    texts = [labels[value] for value in values]
    if len(set(texts)) < len(texts):  # two values may share a label, and are still two values
        texts = [f"{value}. {labels[value]}" for value in values]
    return values, declare(label_objects(texts, "text"))
