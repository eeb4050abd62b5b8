"""A column in whatever form its library stores it, converted only when a batch is made."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.labels import Labels, factorize, spell, tidy, unite
from betahat.data.zones import with_zones, zones_of
from betahat.errors import BetahatError
from betahat.numerics.strip import has_long_integers

_NUMERAL = re.compile(r"[-+.\deE]+")
_FAMILIES = {
    "number": "numbers",
    "boolean": "numbers",
    "labelled": "numbers",
    "text": "text",
    "category": "text",
    "date": "dates",
}


class Column(ABC):
    __slots__ = ()
    kind: Kind

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: slice) -> "Column":
        """A view of consecutive rows."""

    @abstractmethod
    def copy(self) -> "Column":
        """A copy of the rows, which their producer can no longer write to."""

    @abstractmethod
    def array(self) -> np.ndarray:
        """Numbers or dates, as `Batch.values` holds them."""

    @abstractmethod
    def labels(self) -> Labels: ...

    def to_arrow(self) -> Any:
        """The values as they are stored."""
        import pyarrow as pa

        labels = self.labels()
        return pa.array(labels.levels).take(pa.array(labels.codes, mask=labels.codes < 0))

    def is_blank(self) -> bool:
        """Whether the column has no value, and so is of the kind "number" only by default."""
        return self.kind == "number" and all(
            np.isnan(part.array()).all() for part in (self[0:1], self)
        )


class PlainColumn(Column):
    """NumPy numbers, booleans or dates."""

    __slots__ = ("_data", "_missing", "kind")

    def __init__(self, kind: Kind, data: np.ndarray, missing: np.ndarray | None = None) -> None:
        self.kind, self._data, self._missing = kind, data, missing

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, rows: slice) -> Column:
        missing = None if self._missing is None else self._missing[rows]
        return PlainColumn(self.kind, self._data[rows], missing)

    def copy(self) -> Column:
        missing = None if self._missing is None else self._missing.copy()
        return PlainColumn(self.kind, self._data.copy(), missing)

    def _native(self) -> np.ndarray:
        data = self._data
        return data if data.dtype.isnative else data.astype(data.dtype.newbyteorder("="))

    def array(self) -> np.ndarray:
        if self._missing is None or not self._missing.any():
            return self._native()
        if self.kind != "date":
            gap = np.longdouble("nan") if has_long_integers(self._data) else np.nan
            return np.where(self._missing, gap, self._native())
        times = np.where(self._missing, np.array("NaT", self._data.dtype), self._native())
        return with_zones(times, zones_of(self._data))

    def labels(self) -> Labels:
        return factorize(self._native(), self._missing)

    def to_arrow(self) -> Any:
        import pyarrow as pa

        return pa.array(np.asarray(self._native()), mask=self._missing)


class CodedColumn(Column):
    """Positions among categories, which are labels themselves and may repeat or be missing."""

    __slots__ = ("_categories", "_positions", "kind")

    def __init__(self, kind: Kind, positions: np.ndarray, categories: Labels) -> None:
        self.kind, self._positions, self._categories = kind, positions, categories

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, rows: slice) -> Column:
        return CodedColumn(self.kind, self._positions[rows], self._categories)

    def copy(self) -> Column:
        return CodedColumn(self.kind, self._positions.copy(), self._categories)

    def array(self) -> np.ndarray:
        labels = self.labels()
        return PlainColumn(self.kind, labels.levels[labels.codes], labels.codes < 0).array()

    def labels(self) -> Labels:
        return pick(self._categories, self._positions)


class DeferredColumn(Column):
    """Another library's array, of which `convert` turns a slice at a time into a column."""

    __slots__ = ("_convert", "_data", "kind")

    def __init__(self, kind: Kind, data: Any, convert: Callable[[Any], Column]) -> None:
        self.kind, self._data, self._convert = kind, data, convert

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, rows: slice) -> Column:
        return DeferredColumn(self.kind, self._data[rows], self._convert)

    def copy(self) -> Column:
        return self._convert(self._data).copy()

    def array(self) -> np.ndarray:
        return self._convert(self._data).array()

    def labels(self) -> Labels:
        return self._convert(self._data).labels()

    def to_arrow(self) -> Any:
        return self._convert(self._data).to_arrow()


def pick(labels: Labels, positions: np.ndarray) -> Labels:
    """The labels at `positions`, of which -1 is a missing one."""
    return Labels(np.append(labels.codes, -1)[positions], labels.levels, labels.declared)


def join_labels(parts: Sequence[Labels]) -> Labels:
    """Consecutive labels as one. Joining by halves keeps many parts from costing their square."""
    if len(parts) == 1:
        return parts[0]
    middle = len(parts) // 2
    first, second = join_labels(parts[:middle]), join_labels(parts[middle:])
    levels, positions = unite(first.levels, second.levels)
    codes = np.concatenate([first.codes, np.append(positions, -1)[second.codes]])
    declared = [part.declared for part in (first, second) if len(part.levels)]
    return Labels(codes, levels, bool(declared) and all(declared))


def declare(categories: Labels) -> Labels:
    """The same labels, with their order of appearance as the declared order."""
    order = np.array([code for code in dict.fromkeys(categories.codes.tolist()) if code >= 0], int)
    renumbered = np.full(len(categories.levels) + 1, -1)
    renumbered[order] = np.arange(len(order))
    return Labels(renumbered[categories.codes], categories.levels[order], declared=True)


def unsupported(name: str, held: str) -> BetahatError:
    """The refusal of a column whose type, as its library spells it, no model can use."""
    folded = held.casefold()
    if "timedelta" in folded or "duration" in folded:
        remedy = "Convert it to a number of days or seconds."
    elif "complex" in folded:
        remedy = "Make a column of its real part, and another of its imaginary part."
    elif any(word in folded for word in ("list", "array", "struct", "map", "dict", "tuple")):
        remedy = "Give each of its parts a column of its own."
    else:
        remedy = "Convert it to numbers, dates or text."
    return BetahatError(f"Column {name!r} holds {held}, which cannot enter a model. {remedy}")


def make_batch(
    columns: Mapping[str, Column],
    size: int,
    request: Request,
    kinds: Mapping[str, Kind],
    where: Callable[[int], str],
) -> Batch:
    """Convert the requested columns, each of `request.values` to the kind promised for it."""
    labels = {name: tidy(columns[name].labels()) for name in request.labels}
    values: dict[str, np.ndarray | Labels] = {}
    for name in request.values:
        column, family = columns[name], _FAMILIES[kinds[name]]
        if _FAMILIES[column.kind] != family:
            values[name] = _missing_values(name, column, family, where)
        elif family == "text":
            values[name] = labels[name] if name in labels else tidy(column.labels())
        else:
            values[name] = array = column.array()
            if family == "dates":
                _refuse_infinite_dates(name, array, where)
    verbatim = [columns[name].to_arrow() for name in request.verbatim]
    return Batch(size, values, labels, where, verbatim=verbatim)


def infinite_date(name: str, place: str) -> BetahatError:
    return BetahatError(
        f"Column {name!r} holds an infinite date at {place}. Replace it with a date or with NULL, "
        f"as in CASE WHEN isfinite({name}) THEN {name} END."
    )


def _refuse_infinite_dates(name: str, times: np.ndarray, where: Callable[[int], str]) -> None:
    """DuckDB writes infinity as the largest integer. In nanoseconds that is pandas' last date."""
    unit = np.datetime_data(times.dtype)[0]
    if unit != "ns":
        infinite = np.abs(times.view(np.int64)) == (2**31 if unit == "D" else 2**63) - 1
        if infinite.any():
            raise infinite_date(name, where(int(infinite.argmax())))


def _missing_values(
    name: str, column: Column, family: str, where: Callable[[int], str]
) -> np.ndarray | Labels:
    """All missing values, for a column of another kind. One that has a value is refused."""
    found = column.labels()
    if (found.codes >= 0).any():
        spelled = spell(found.levels)
        odd = np.array([not _NUMERAL.fullmatch(level) for level in spelled] + [False])[found.codes]
        row = int(np.argmax(odd if odd.any() else found.codes >= 0))
        raise BetahatError(
            f"Column {name!r} holds {_FAMILIES[column.kind]} at {where(row)}, "
            f"{spelled[found.codes[row]][:80]!r}, but its first rows are {family} or all missing. "
            "Give it one type in every part of the data."
        )
    if family == "text":
        return Labels(found.codes, np.empty(0, object))
    return np.full(len(column), np.datetime64("NaT", "D") if family == "dates" else np.nan)
