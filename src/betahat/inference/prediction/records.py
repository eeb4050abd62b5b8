"""Single records, and single values beside lists, as a table of columns."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from betahat.sources.tables.frames import is_sequence
from betahat.sources.tables.libraries import is_device_array, is_instance


def as_record(data: Any) -> Mapping[Any, Any] | None:
    """The one record that `data` plainly is, if any."""
    if type(data) is list and len(data) == 1:
        data = data[0]
    elif is_instance(data, "pandas", "Series") and data.index.inferred_type == "string":
        labels = data.index.tolist()
        data = len(set(labels)) == len(labels) and dict(zip(labels, data.tolist(), strict=True))
    if type(data) is not dict:
        return None
    types = set(map(type, data.values()))
    return None if any(hasattr(held, "__len__") and held is not str for held in types) else data


def as_columns(data: Any, names: Collection[str]) -> Any:
    """Records as a table, and anything else as it is. `names` tell a pandas row from a column."""
    if isinstance(data, Mapping):
        return _broadcast(data)
    if is_instance(data, "pandas", "Series") and _is_row(data, names):
        import pandas as pd

        return pd.DataFrame(_broadcast(data.to_dict()), [0 if data.name is None else data.name])
    if isinstance(data, list | tuple) and data and all(map(_is_record, data)):
        keys = dict.fromkeys(key for record in data for key in record)
        return {key: [record.get(key) for record in data] for key in keys}
    return data


def _is_record(item: Any) -> bool:
    return isinstance(item, Mapping) and not all(map(_is_column, item.values()))


def _is_row(series: Any, names: Collection[str]) -> bool:
    return series.index.inferred_type == "string" and any(name in series.index for name in names)


def _is_column(value: Any) -> bool:
    return value.ndim > 0 if is_device_array(value) else is_sequence(value)


def _broadcast(data: Mapping[Any, Any]) -> dict[Any, Any]:
    lengths = {key: len(value) for key, value in data.items() if _is_column(value)}
    size = next(iter(lengths.values()), 1)
    return {key: value if key in lengths else _repeated(value, size) for key, value in data.items()}


def _repeated(value: Any, size: int) -> np.ndarray:
    if isinstance(value, int | float | np.generic | np.ndarray) and not isinstance(value, str):
        return np.array(value).repeat(size)
    column = np.empty(size, object)
    column.fill(value)
    return column
