"""Stata's .dta files. Value labels name a variable's levels, and never change its numbers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pandas.io.stata import StataReader

from betahat.data.batch import Kind
from betahat.data.labels import Labels, factorize, locate
from betahat.errors import BetahatError
from betahat.sources.files.listing import File
from betahat.sources.files.partitions import Partitions
from betahat.sources.files.source import FileReader
from betahat.sources.files.typed import TypedReader, TypedSource
from betahat.sources.pieces import Pieces, Place, cut, placed
from betahat.sources.tables.column import Column, PlainColumn
from betahat.sources.tables.frames import Frame, as_column
from betahat.sources.tables.objects import ObjectColumn

_FORMAT = "a Stata file"
_CHUNK_CELLS = 1_000_000  # every variable of a row is read, wanted or not
_NUMBER_FORMATS = ("%ty", "ty", "%tC", "tC")  # years, and times that count leap seconds

FileLabels = tuple[File, Mapping[int, str]]  # one file's value labels for one variable


@dataclass(frozen=True, slots=True)
class ValueLabels:
    """The labels that a variable's codes have in all files together."""

    codes: np.ndarray  # sorted
    texts: np.ndarray
    conflict: str | None  # why the codes cannot serve as levels


class LabelledColumn(Column):
    __slots__ = ("_names", "_numbers", "kind")

    def __init__(self, numbers: np.ndarray, names: ValueLabels) -> None:
        self.kind, self._numbers, self._names = "labelled", numbers, names

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, rows: slice) -> Column:
        return LabelledColumn(self._numbers[rows], self._names)

    def copy(self) -> Column:
        return LabelledColumn(self._numbers.copy(), self._names)

    def array(self) -> np.ndarray:
        return PlainColumn("number", self._numbers).array()

    def labels(self) -> Labels:
        if self._names.conflict:
            raise BetahatError(self._names.conflict)
        found = factorize(self.array())
        positions = np.append(locate(self._names.codes, found.levels), -1)[found.codes]
        return Labels(positions, self._names.texts, declared=True)


class DtaReader(TypedReader):
    format_name = _FORMAT

    def __init__(
        self, file: File, partitions: Partitions, labelled: Mapping[str, ValueLabels]
    ) -> None:
        super().__init__(file, partitions, threads=1)
        self._labelled = labelled

    def schema(self) -> Frame:
        with _open(self.file) as reader:
            return self._frame(reader.read(min(reader._nobs, 1)))

    def count_rows(self) -> int:
        with _open(self.file) as reader:
            return reader._nobs

    def stored_pieces(self, names: list[str], rows: int) -> Pieces:
        frames = map(self._frame, _chunks(self.file, names))
        return cut(placed(frames, Place(self.name)), names, rows)

    def _frame(self, chunk: Any) -> Frame:
        return Frame(tuple(chunk.columns), len(chunk), partial(self._column, chunk))

    def _column(self, chunk: Any, name: str, _position: int) -> Column:
        series = chunk[name]
        if series.dtype.kind == "O":
            texts = series.to_numpy(object, copy=True)
            texts[texts == ""] = None  # Stata's missing string
            return ObjectColumn(name, texts, "text")
        if name in self._labelled:
            return LabelledColumn(series.to_numpy(), self._labelled[name])
        return as_column(name, series)


class StataSource(TypedSource):
    """A variable is labelled if each of its values, in every file, has a label in some file."""

    def __init__(self, files: Sequence[File]) -> None:
        super().__init__(files, DtaReader)
        self._labelled: dict[str, ValueLabels] = {}

    def open(self, file: File) -> FileReader:
        return DtaReader(file, self._partitions, self._labelled)

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        if new := [name for name in names if name not in self._kinds]:
            self._labelled.update(_fully_labelled(self.files, new))
        return super().kinds(names)


@contextmanager
def _open(file: File) -> Iterator[Any]:
    with file.open() as stored, StataReader(stored, convert_categoricals=False) as public:
        # pandas gives a file's formats, its variables' label names and its size only privately.
        reader: Any = public
        reader.variable_labels()  # reads the header
        reader._fmtlist = [
            "%g" if spelled.startswith(_NUMBER_FORMATS) else spelled for spelled in reader._fmtlist
        ]
        yield reader


def _chunks(file: File, names: list[str]) -> Iterator[Any]:
    with _open(file) as reader:
        rows = max(_CHUNK_CELLS // len(reader.variable_labels()), 1)
        for start in range(0, reader._nobs, rows):
            chunk = reader.read(rows, columns=names or None)
            if len(chunk) < min(rows, reader._nobs - start):
                raise EOFError("rows are missing")
            yield chunk


def _fully_labelled(files: Sequence[File], names: Sequence[str]) -> dict[str, ValueLabels]:
    found: dict[str, list[FileLabels]] = {name: [] for name in names}
    for file in files:
        with file.reading(_FORMAT), _open(file) as reader:
            tables = reader.value_labels()
            for name, table in zip(reader.variable_labels(), reader._lbllist, strict=True):
                if name in found:
                    found[name].append((file, tables.get(table, {})))
    labelled = {
        name: _merge_labels(name, each)
        for name, each in found.items()
        if len(each) == len(files) and any(labels for _, labels in each)
    }
    for file in files:
        with file.reading(_FORMAT):
            for chunk in _chunks(file, list(labelled)) if labelled else ():
                labelled = {
                    name: labels
                    for name, labels in labelled.items()
                    if chunk[name].dtype.kind in "if"
                    and np.isin(chunk[name].dropna(), labels.codes).all()
                }
                if not labelled:
                    break
    return labelled


def _merge_labels(name: str, by_file: Sequence[FileLabels]) -> ValueLabels:
    """Each code has its label in the first file that gives it one, as in Stata's `append`."""
    merged = {code: text for _, labels in by_file[::-1] for code, text in labels.items()}
    codes = sorted(merged)
    texts = [merged[code] for code in codes]
    if len(set(texts)) < len(texts):  # two values may share a label, and are still two values
        texts = [f"{code}. {merged[code]}" for code in codes]
    return ValueLabels(np.array(codes, np.int64), np.array(texts, object), _conflict(name, by_file))


def _conflict(name: str, by_file: Sequence[FileLabels]) -> str | None:
    """Why the files cannot share codes, if a label has moved to a code that meant another."""
    meanings: dict[int, tuple[str, File]] = {}
    codes: dict[str, int] = {}
    for file, labels in by_file:
        for code, text in labels.items():
            earlier, first = meanings.setdefault(code, (text, file))
            moved = codes.setdefault(text, code)
            if earlier != text and labels.get(moved) != text:
                return (
                    f"Code {code} of {name!r} is {earlier!r} in {first.name}, but {text!r} in "
                    f"{file.name}, and elsewhere {text!r} is {moved}. Recode the files alike, or "
                    f"write C(I({name})) to take the codes as they are."
                )
    return None
