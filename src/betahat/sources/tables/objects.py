"""Columns of Python objects: text, numbers, Decimals or dates, with None among them."""

import datetime
import math
import numbers
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from betahat.data.batch import Kind
from betahat.data.labels import Labels, factorize
from betahat.data.zones import with_zones
from betahat.errors import BetahatError
from betahat.sources.tables.column import Column, pick, unsupported

_ROWS_WORTH_ARROW = 20_000
_MISSING_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}
_TEXT_TYPES = {"UUID", "Interval", "Period"}


class ObjectColumn(Column):
    __slots__ = ("_data", "_name", "kind")

    def __init__(self, name: str, data: np.ndarray, kind: Kind | None = None) -> None:
        self._name, self._data = name, data
        self.kind = kind or _kind_of_objects(name, data)

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, rows: slice) -> Column:
        return ObjectColumn(self._name, self._data[rows], self.kind)

    def copy(self) -> Column:
        return ObjectColumn(self._name, self._data.copy(), self.kind)

    def array(self) -> np.ndarray:
        if self.kind == "date":
            labels = self.labels()
            times = np.append(labels.levels, np.datetime64("NaT", "D"))[labels.codes]
            zones = (getattr(item, "tzinfo", None) for item in self._data.tolist())
            return with_zones(times, filter(None, zones))
        try:
            return self._data.astype(np.float64)
        except (TypeError, ValueError, OverflowError):
            return np.array([_to_float(item) for item in self._data.tolist()], np.float64)

    def labels(self) -> Labels:
        if self.kind == "text" and len(self._data) >= _ROWS_WORTH_ARROW:
            labels = _label_with_arrow(self._data)
            if labels is not None:
                return labels
        items = self._data.tolist()
        try:
            distinct = list(dict.fromkeys(items))
        except TypeError:
            _kinds_among(self._name, items)
            raise BetahatError(f"Column {self._name!r} holds values that are not labels.") from None
        position = dict(zip(distinct, range(len(distinct)), strict=True))
        codes = np.fromiter(map(position.__getitem__, items), np.intp, len(items))
        if self.kind == "text" and set(map(type, distinct)) == {str}:
            return Labels(codes, np.array(distinct, object))
        _kinds_among(self._name, distinct)
        return pick(label_objects(distinct, self.kind), codes)


def _label_with_arrow(data: np.ndarray) -> Labels | None:
    """The labels, found faster than by a dict, or None unless all are strings or missing."""
    import pyarrow as pa

    if data.dtype.kind == "U":  # coded by their stored bytes, with no conversion
        stored = pa.py_buffer(np.ascontiguousarray(data).view(np.uint8))
        strings = pa.Array.from_buffers(pa.binary(data.itemsize), len(data), [None, stored])
        encoded = strings.dictionary_encode()
        levels = np.frombuffer(encoded.dictionary.buffers()[1], data.dtype, len(encoded.dictionary))
        return Labels(encoded.indices.to_numpy(), levels.astype(object))
    try:
        strings = pa.array(data.astype(object, copy=False), pa.large_string(), from_pandas=True)
    except (pa.ArrowException, UnicodeError):
        return None
    encoded = strings.dictionary_encode()
    levels = encoded.dictionary.to_numpy(zero_copy_only=False)
    return Labels(encoded.indices.fill_null(-1).to_numpy(), levels)


def _is_missing(item: Any) -> bool:
    if isinstance(item, Decimal):
        return item.is_nan()
    if isinstance(item, float | np.floating | np.datetime64):
        return bool(item != item)
    return type(item).__name__ in _MISSING_TYPES


def _to_float(item: Any) -> float:
    try:
        return math.nan if _is_missing(item) else float(item)
    except OverflowError:
        return math.inf if item > 0 else -math.inf


def _kind_of_type(name: str, held: type) -> Kind:
    if issubclass(held, str | bytes) or held.__name__ in _TEXT_TYPES:
        return "text"
    if issubclass(held, bool | np.bool_):
        return "boolean"
    if issubclass(held, numbers.Real | Decimal) and held is not np.timedelta64:
        return "number"
    if issubclass(held, datetime.date | np.datetime64):
        return "date"
    raise unsupported(name, f"{held.__name__} objects")


def _kinds_among(name: str, items: Sequence[Any]) -> set[Kind]:
    types = {held for held in set(map(type, items)) if held.__name__ not in _MISSING_TYPES}
    kinds = {_kind_of_type(name, held) for held in types}
    # NaN marks a gap in a column of any kind.
    if len(kinds) > 1 and "number" in kinds:
        types = {type(item) for item in items if not _is_missing(item)}
        kinds = {_kind_of_type(name, held) for held in types}
    return kinds


def _kind_of_objects(name: str, data: np.ndarray) -> Kind:
    """The kind that the objects share. A mixture is text, as it would be in a file."""
    if any(isinstance(item, str) for item in data[:16].tolist()):
        return "text"
    kinds = _kinds_among(name, data.tolist())
    if len(kinds) == 1:
        return kinds.pop()
    return "number" if kinds <= {"number", "boolean"} else "text"


def label_objects(items: Sequence[Any], kind: Kind) -> Labels:
    """Label a few objects exactly, in the plainest type that tells them all apart."""
    present = np.array([not _is_missing(item) for item in items], bool)
    kept = [item for item, is_present in zip(items, present, strict=True) if is_present]
    if kind == "boolean":
        labels = factorize(np.array(kept, bool))
    elif kind == "date":
        labels = factorize(np.array([_to_date(item) for item in kept], "M8" if kept else "M8[D]"))
    elif kind == "number":
        labels = _label_numbers([_plainest(item) for item in kept])
    else:
        labels = _label_texts([_to_text(item) for item in kept])
    return pick(labels, np.where(present, np.cumsum(present) - 1, -1))


def _label_texts(texts: list[str]) -> Labels:
    position: dict[str, int] = {}
    codes = [position.setdefault(text, len(position)) for text in texts]
    return Labels(np.array(codes, np.intp), np.array(list(position), object))


def _label_numbers(plain: list[int | float | str]) -> Labels:
    if all(isinstance(number, int) and abs(number) < 2**63 for number in plain):
        return factorize(np.array(plain, np.int64))
    if all(isinstance(x, float) or (isinstance(x, int) and abs(x) <= 2**53) for x in plain):
        return factorize(np.array(plain, np.float64))
    return _label_texts([str(number) for number in plain])


def _plainest(number: Any) -> int | float | str:
    """An integer if it is whole, a float if that prints as the same number, else its digits."""
    if isinstance(number, numbers.Integral):
        return int(number)
    nearest = _to_float(number)
    if math.isinf(nearest):
        return nearest
    if number == int(number):
        return int(number)
    if not isinstance(number, Decimal) or Decimal(repr(nearest)) == number:
        return nearest
    return format(number, "f").rstrip("0")


def _to_date(item: Any) -> np.datetime64:
    if hasattr(item, "to_datetime64"):
        return item.to_datetime64()
    if isinstance(item, datetime.datetime) and item.tzinfo is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(item)


def _to_text(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    if isinstance(item, numbers.Real | Decimal) and not isinstance(item, bool | np.timedelta64):
        return str(_plainest(item))
    return str(item)
