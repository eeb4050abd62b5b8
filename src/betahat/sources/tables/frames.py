"""Tables in memory, from any library, behind one small interface."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from betahat.data.batch import Kind
from betahat.data.zones import with_zones
from betahat.errors import BetahatError
from betahat.sources.names import locate_columns
from betahat.sources.tables.column import (
    CodedColumn,
    Column,
    DeferredColumn,
    PlainColumn,
    declare,
    unsupported,
)
from betahat.sources.tables.libraries import check_polars, is_instance, to_numpy
from betahat.sources.tables.objects import ObjectColumn, label_objects

_PLAIN_KINDS: dict[str, Kind] = {
    "f": "number",
    "i": "number",
    "u": "number",
    "b": "boolean",
    "M": "date",
}


@dataclass(slots=True)
class Frame:
    names: tuple[str, ...]
    size: int
    column: Callable[[str, int], Column]  # from a name and its position
    index: Any = None  # of a pandas table
    index_columns: frozenset[str] = frozenset()  # a stored index, read only if it is named

    def select(self, names: Iterable[str], place: str = "the data") -> dict[str, Column]:
        positions = locate_columns(names, self.names, place)
        return {name: self.column(name, position) for name, position in positions.items()}

    def only(self, names: Iterable[str]) -> "Frame":
        """A frame that holds no other column."""
        columns = self.select(names)
        return Frame(tuple(columns), self.size, partial(_by_name, columns), self.index)

    def with_columns(self, added: Mapping[str, Column]) -> "Frame":
        return replace(self, names=(*self.names, *added), column=partial(_or_own, added, self))


def _or_own(added: Mapping[str, Column], frame: Frame, name: str, position: int) -> Column:
    return added[name] if name in added else frame.column(name, position)


def column_frame(columns: Mapping[str, Column], index: Any = None) -> Frame:
    size = len(next(iter(columns.values())))
    return Frame(tuple(columns), size, partial(_by_name, columns), index)


def _by_name(columns: Mapping[str, Column], name: str, _position: int) -> Column:
    return columns[name]


def as_frame(data: Any) -> Frame | None:
    """A view of a table that later assignment to its columns leaves alone, or else None."""
    if is_instance(data, "pandas", "DataFrame"):
        return pandas_frame(data)
    if isinstance(data, Mapping):
        return _mapping_frame(data)
    if isinstance(data, np.ndarray):
        return array_frame(data)
    if is_instance(data, "polars", "DataFrame"):
        return Frame(tuple(data.columns), data.height, partial(_nth, data.get_columns()))
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return arrow_frame(data)
    return None


def pandas_frame(data: Any) -> Frame:
    keys = data.columns.tolist()
    column = partial(_pandas_frame_column, data.copy(deep=False), keys)
    return Frame(tuple(map(str, keys)), len(data), column, data.index)


def arrow_frame(table: Any) -> Frame:
    from betahat.sources.tables.arrow import index_columns, table_column

    names, column = tuple(table.schema.names), partial(table_column, table)
    return Frame(names, table.num_rows, column, index_columns=index_columns(table.schema))


def _nth(arrays: Sequence[Any], name: str, position: int) -> Column:
    return as_column(name, arrays[position])


def _mapping_frame(data: Mapping[Any, Any]) -> Frame:
    names = tuple(map(str, data))
    arrays = list(map(to_numpy, names, data.values()))
    for name, array in zip(names, arrays, strict=True):
        if not is_sequence(array):
            raise BetahatError(
                f"Column {name!r} is a single {type(array).__name__}. "
                "Give a list or an array, with one value for each row."
            )
        if len(array) != len(arrays[0]):
            raise BetahatError(
                f"Column {name!r} has {len(array):,} rows, but {names[0]!r} has "
                f"{len(arrays[0]):,}. Give every column the same length."
            )
    series = [at for at, array in enumerate(arrays) if is_instance(array, "pandas", "Series")]
    for at in series:
        if not arrays[at].index.equals(arrays[series[0]].index):
            raise BetahatError(
                f"Columns {names[series[0]]!r} and {names[at]!r} have different indexes. "
                "Align them with pandas.DataFrame(data), or pass arrays to pair rows by position."
            )
        arrays[at] = arrays[at].copy(deep=False)
    index = arrays[series[0]].index if series else None
    return Frame(names, len(arrays[0]) if arrays else 0, partial(_nth, arrays), index)


def is_sequence(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return data.ndim > 0
    return hasattr(data, "__len__") and not isinstance(data, str | bytes | Mapping | set)


def array_frame(data: np.ndarray) -> Frame:
    """The fields of a structured array, or the columns of a matrix as x1, x2, ..."""
    if data.dtype.names and data.ndim == 1:
        return Frame(data.dtype.names, len(data), partial(_field, data))
    if data.ndim != 2:
        raise BetahatError(
            f"An array of shape {data.shape} is not a table. Give a structured array, a matrix "
            "(whose columns are named x1, x2, ...) or a dict of arrays."
        )
    names = tuple(f"x{position + 1}" for position in range(data.shape[1]))
    return Frame(names, len(data), partial(_matrix_column, data))


def _field(data: np.ndarray, name: str, _position: int) -> Column:
    return _numpy_column(name, data[name])


def _matrix_column(data: np.ndarray, name: str, position: int) -> Column:
    return _numpy_column(name, data[:, position])


def as_column(name: str, data: Any) -> Column:
    if isinstance(data, np.ndarray):
        return _numpy_column(name, data)
    if is_instance(data, "polars", "Series"):
        return _polars_column(name, data)
    if is_instance(data, "pandas", "Series", "Index"):
        return _pandas_column(name, data.array)
    if is_instance(data, "pandas.api.extensions", "ExtensionArray"):
        return _pandas_column(name, data)
    if is_instance(data, "pyarrow", "Array", "ChunkedArray"):
        return _arrow_column(name, data)
    if hasattr(data, "__array__"):
        return _numpy_column(name, np.asarray(data))
    # NumPy's own guess would round large integers among floats, and turn NaN among text to "nan".
    return ObjectColumn(name, np.fromiter(data, object, len(data)))


def _arrow_column(name: str, data: Any, declared: bool = False) -> Column:
    from betahat.sources.tables.arrow import array_column

    return array_column(name, data, declared)


def _numpy_column(name: str, data: np.ndarray) -> Column:
    missing = None
    if type(data) is not np.ndarray:
        mask, data = getattr(data, "mask", None), np.asarray(data)
        missing = mask.reshape(-1) if mask is not None and mask.ndim else None
    if data.ndim != 1:
        if data.shape[1:] != (1,):
            raise unsupported(name, f"an array of shape {data.shape}")
        data = data[:, 0]
    if data.dtype.kind in _PLAIN_KINDS:
        return PlainColumn(_PLAIN_KINDS[data.dtype.kind], data, missing)
    if data.dtype.kind not in "OUST":
        raise unsupported(name, str(data.dtype))
    if missing is not None:
        data = np.where(missing, np.array(None), data.astype(object))
    return ObjectColumn(name, data, None if data.dtype.kind == "O" else "text")


def _pandas_frame_column(frame: Any, keys: list[Any], name: str, position: int) -> Column:
    series = frame[name] if isinstance(keys[position], str) else frame.iloc[:, position]
    if isinstance(series.dtype, np.dtype):
        return _numpy_column(name, series.values)
    return _pandas_column(name, series.array)


def _pandas_column(name: str, array: Any) -> Column:
    import pandas as pd

    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return CodedColumn("category", array.codes, declare(_label_categories(name, dtype)))
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return _arrow_column(name, array.__arrow_array__())
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        return DeferredColumn(_PLAIN_KINDS[dtype.kind], array, _unmask)
    if isinstance(dtype, pd.SparseDtype) and dtype.kind in _PLAIN_KINDS:
        return DeferredColumn(_PLAIN_KINDS[dtype.kind], array, partial(_densify, name))
    if isinstance(dtype, pd.PeriodDtype):
        array = array.to_timestamp()
    elif isinstance(dtype, pd.DatetimeTZDtype):
        return PlainColumn("date", with_zones(np.asarray(array.tz_convert(None)), [dtype.tz]))
    return _densify(name, array)


def _label_categories(name: str, dtype: Any) -> Any:
    try:
        return as_column(name, dtype.categories).labels()
    except BetahatError:  # whatever a category is, it can be a label by its spelling
        return label_objects([str(category) for category in dtype.categories], "text")


def _unmask(array: Any) -> Column:
    data = array.to_numpy(array.dtype.numpy_dtype, na_value=array.dtype.type(0))
    return PlainColumn(_PLAIN_KINDS[data.dtype.kind], data, array.isna())


def _densify(name: str, array: Any) -> Column:
    return _numpy_column(name, np.asarray(array))


def _polars_column(name: str, series: Any) -> Column:
    import polars as pl

    dtype = type(series.dtype)
    if dtype in (pl.Float64, pl.Float32, pl.Int64, pl.Int32) and not series.null_count():
        if series.n_chunks() == 1:
            return PlainColumn("number", series.to_numpy())
        return DeferredColumn("number", series, partial(_densify, name))
    check_polars((1, 2), "Reading a polars table")
    if dtype is pl.Object:
        return as_column(name, series.to_list())
    convert = partial(_polars_to_arrow, name)
    return DeferredColumn(convert(series.clear()).kind, series, convert)


def _polars_to_arrow(name: str, series: Any) -> Column:
    import polars as pl

    if series.dtype.is_integer() and str(series.dtype).endswith("128"):  # Arrow has no such type
        return as_column(name, series.to_list())
    newest = pl.CompatLevel.newest()
    if type(series.dtype).__name__ == "Extension":  # whose name only a table's schema keeps
        return arrow_frame(series.to_frame().to_arrow(compat_level=newest)).column(name, 0)
    return _arrow_column(name, series.to_arrow(compat_level=newest), series.dtype == pl.Enum)
