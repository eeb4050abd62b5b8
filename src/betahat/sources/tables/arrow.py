"""Arrow arrays as columns.

Buffers are read directly, because pyarrow's own conversions to and from NumPy import pandas.
"""

import json
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from betahat.data.batch import Kind
from betahat.data.labels import Labels
from betahat.data.zones import with_zones
from betahat.errors import BetahatError
from betahat.sources.tables.column import (
    Column,
    DeferredColumn,
    PlainColumn,
    declare,
    join_labels,
    pick,
    unsupported,
)
from betahat.sources.tables.objects import label_objects

_STRINGS = {pa.string(), pa.large_string(), pa.string_view()}
_BYTES = {pa.binary(), pa.large_binary(), pa.binary_view()}
_NUMBERS = {  # by the type's id, as hashing a type is slow
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])
}
_EXACT_POWERS_OF_TEN = range(23)
_PERIOD = "pandas.period"  # an extension type, stored as a count of periods since 1970


def kind_of(name: str, held: pa.DataType) -> Kind:
    """The kind of an Arrow type. The null type counts as numbers, all missing."""
    if held.id in _NUMBERS or types.is_null(held) or _is_decimal(held):
        return "number"
    if held in _STRINGS or held in _BYTES or types.is_fixed_size_binary(held) or held == pa.uuid():
        return "text"
    if types.is_boolean(held):
        return "boolean"
    if types.is_timestamp(held) or types.is_date(held):
        return "date"
    if types.is_dictionary(held):
        kind_of(name, held.value_type)
        return "category"
    if types.is_run_end_encoded(held):
        return kind_of(name, held.value_type)
    raise unsupported(name, str(held))


def _is_decimal(held: pa.DataType) -> bool:
    # ADBC hands over PostgreSQL's NUMERIC as digits in an opaque type.
    return types.is_decimal(held) or getattr(held, "type_name", None) == "numeric"


def to_array(data: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Numbers, booleans or dates as `Batch.values` holds them; a view where nothing is null."""
    array = _whole(data)
    if _is_decimal(array.type):
        return _round_decimals(array)
    return _plain(array).array()


def to_labels(data: pa.Array | pa.ChunkedArray, declared: bool = False) -> Labels:
    """Exact labels of any kind. `declared` says that a dictionary's order is the user's."""
    if types.is_dictionary(data.type):
        return join_labels([_label_dictionary(chunk, declared) for chunk in _chunks(data)])
    array = _whole(data)
    held = array.type
    kind = kind_of("", held)
    if kind != "text" and not _is_decimal(held):
        return _plain(array).labels()
    if isinstance(held, pa.BaseExtensionType):
        array = array.storage
    elif types.is_decimal(held):
        array = array.cast(pa.string())
    encoded = array.dictionary_encode()
    distinct, positions = encoded.dictionary, _positions(encoded.indices)
    if held in _STRINGS:
        return Labels(positions, np.array(distinct.to_pylist(), object))
    if kind == "number":
        items = [Decimal(digits) for digits in distinct.to_pylist()]
    else:
        items = (held.wrap_array(distinct) if held == pa.uuid() else distinct).to_pylist()
    return pick(label_objects(items, kind), positions)


def _chunks(data: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    return (
        (data.chunks or [pa.nulls(0, data.type)]) if isinstance(data, pa.ChunkedArray) else [data]
    )


def _whole(data: pa.Array | pa.ChunkedArray) -> pa.Array:
    chunks = _chunks(data)
    array = chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    if types.is_run_end_encoded(array.type):
        from pyarrow.compute import run_end_decode

        return run_end_decode(array)
    return array


def _bits(array: pa.Array, buffer: int) -> np.ndarray:
    skipped, start = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, offset=skipped)
    return np.unpackbits(packed, count=start + len(array), bitorder="little")[start:].view(bool)


def _stored(array: pa.Array, dtype: Any) -> np.ndarray:
    """The values as they lie in memory, with anything at all under a null."""
    dtype = np.dtype(dtype)
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _nulls(array: pa.Array) -> np.ndarray | None:
    return ~_bits(array, 0) if array.null_count else None


def _plain(array: pa.Array) -> PlainColumn:
    held = array.type
    if held.id in _NUMBERS:
        return PlainColumn("number", _stored(array, _NUMBERS[held.id]), _nulls(array))
    if types.is_null(held):
        return PlainColumn("number", np.full(len(array), np.nan))
    if types.is_boolean(held):
        flags = _bits(array, 1) if len(array) else np.empty(0, bool)
        return PlainColumn("boolean", flags, _nulls(array))
    if types.is_date32(held):
        return PlainColumn("date", _stored(array, np.int32).astype("M8[D]"), _nulls(array))
    unit, zone = (held.unit, held.tz) if types.is_timestamp(held) else ("ms", None)
    times = with_zones(_stored(array, f"M8[{unit}]"), [zone] if zone else [])
    return PlainColumn("date", times, _nulls(array))


def _round_decimals(array: pa.Array) -> np.ndarray:
    """The nearest floats, which Arrow's own cast can miss by a unit in the last place."""
    held = array.type
    if types.is_decimal128(held) and held.scale in _EXACT_POWERS_OF_TEN:
        low, high = _stored(array, (np.int64, 2)).T
        if ((high == low >> 63) & (low <= 2**53) & (low >= -(2**53))).all():
            # Both are exact as floats, so the division is the only rounding.
            return PlainColumn("number", low / float(10**held.scale), _nulls(array)).array()
    digits = array.cast(pa.string()) if types.is_decimal(held) else array.storage
    return _plain(digits.cast(pa.float64())).array()


def _positions(indices: pa.Array) -> np.ndarray:
    positions = _stored(indices, _NUMBERS[indices.type.id])
    if positions.dtype.kind == "u":
        positions = positions.astype(np.intp)
    return np.where(_bits(indices, 0), positions, -1) if indices.null_count else positions


def _label_dictionary(array: pa.DictionaryArray, declared: bool) -> Labels:
    dictionary = array.dictionary
    if not declared and len(dictionary) > len(array) and dictionary.type != pa.string_view():
        return to_labels(array.dictionary_decode())  # cheaper than spelling unused levels
    categories = to_labels(dictionary)
    return pick(declare(categories) if declared else categories, _positions(array.indices))


class ArrowColumn(Column):
    __slots__ = ("_data", "_declared", "_name")

    def __init__(self, name: str, data: pa.Array | pa.ChunkedArray, declared: bool) -> None:
        self._name, self._data, self._declared = name, data, declared

    @property
    def kind(self) -> Kind:  # type: ignore[override]
        """Found when asked for, since a type that no model can use may still be copied."""
        return kind_of(self._name, self._data.type)

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, rows: slice) -> Column:
        return ArrowColumn(self._name, self._data[rows], self._declared)

    def copy(self) -> Column:
        # An Arrow array is immutable in name only: it may be a view of a NumPy array.
        chunks = [pa.concat_arrays([chunk]) for chunk in _chunks(self._data)]
        return ArrowColumn(self._name, pa.chunked_array(chunks), self._declared)

    def is_blank(self) -> bool:
        return super().is_blank() if len(self) else types.is_null(self._data.type)

    def array(self) -> np.ndarray:
        return to_array(self._data)

    def labels(self) -> Labels:
        return to_labels(self._data, self._declared)

    def to_arrow(self) -> pa.Array | pa.ChunkedArray:
        held = self._data.type
        if types.is_dictionary(held) and not self._declared and held.value_type != pa.string_view():
            return self._data.cast(held.value_type)  # as the Parquet reader codes all text
        return self._data


def stacked(tables: list[pa.Table]) -> pa.Table:
    """Tables end to end, each column in a type that holds all its parts."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise BetahatError(
            f"A column's type differs between parts of the data: {error}. Give it one type."
        ) from None


def array_column(name: str, data: pa.Array | pa.ChunkedArray, declared: bool = False) -> Column:
    if isinstance(data.type, pa.ExtensionType) and data.type.extension_name == _PERIOD:
        return _period_column(data, data.type.freq)
    ordered = types.is_dictionary(data.type) and data.type.ordered
    return ArrowColumn(name, data, declared or ordered)


def table_column(table: pa.Table | pa.RecordBatch, name: str, position: int) -> Column:
    """A dictionary's order is declared if it is marked as ordered or was a pandas Categorical."""
    data = table.column(position)
    notes = (types.is_int64(data.type) and table.field(position).metadata) or {}
    # Until pandas registers its period type, one reads as integers with a note.
    if notes.get(b"ARROW:extension:name") == _PERIOD.encode():
        return _period_column(data, json.loads(notes[b"ARROW:extension:metadata"])["freq"])
    from_pandas = types.is_dictionary(data.type) and any(
        column["field_name"] == name and column["pandas_type"] == "categorical"
        for column in (table.schema.pandas_metadata or {}).get("columns", ())
    )
    return array_column(name, data, from_pandas)


def _period_column(data: pa.Array | pa.ChunkedArray, frequency: str) -> Column:
    return DeferredColumn("date", data, partial(_period_starts, frequency))


def _period_starts(frequency: str, data: pa.Array | pa.ChunkedArray) -> Column:
    import pandas as pd

    array = _whole(data)
    array = getattr(array, "storage", array)
    ordinals = _stored(array, np.int64)
    if array.null_count:
        ordinals = np.where(_bits(array, 0), ordinals, np.iinfo(np.int64).min)  # NaT
    periods = pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
    return PlainColumn("date", periods.to_timestamp().to_numpy())


def index_columns(schema: pa.Schema) -> frozenset[str]:
    """The columns in which pandas stored a frame's index."""
    return _index_columns((schema.metadata or {}).get(b"pandas", b"{}"))


@lru_cache(maxsize=16)  # every batch of a stream carries the same text
def _index_columns(notes: bytes) -> frozenset[str]:
    stored = json.loads(notes).get("index_columns", ())
    return frozenset(name for name in stored if isinstance(name, str))


def empty_table(schema: pa.Schema) -> pa.RecordBatch:
    """As `schema.empty_table()`, which imports pandas."""
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
