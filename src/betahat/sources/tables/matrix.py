"""X and y given apart, with any options that are arrays too."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat.errors import BetahatError
from betahat.sources.tables.column import Column, PlainColumn
from betahat.sources.tables.frames import Frame, as_column, as_frame, column_frame
from betahat.sources.tables.libraries import is_instance, to_numpy
from betahat.sources.tables.source import TableSource


def as_matrix(name: str, data: Any) -> np.ndarray:
    """Numbers as rows x columns, with no copy of an array that holds them already."""
    matrix = data
    if type(data) is not np.ndarray or data.dtype.kind not in "fiub":
        matrix = _numbers(name, to_numpy(name, data))
    return check_shape(name, matrix)


def check_shape(name: str, matrix: Any) -> Any:
    """A vector becomes a matrix of one column."""
    if matrix.ndim == 1:
        return matrix[:, None]
    if matrix.ndim != 2:
        raise BetahatError(
            f"{name} has the shape {tuple(matrix.shape)}. It must be rows x columns."
        )
    return matrix


def _numbers(name: str, data: Any) -> np.ndarray:
    if is_instance(data, "scipy.sparse", "spmatrix", "sparray"):
        raise BetahatError(
            f"{name} is a sparse matrix. Use betahat.sklearn.LinearRegression, or a formula with "
            "the categorical columns themselves."
        )
    if is_instance(data, "numpy.ma", "MaskedArray") and data.dtype.kind in "fiub":
        return np.where(data.mask, np.nan, data.data) if data.mask.any() else data.data
    if is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series"):
        column = as_column(name, data)
        if column.kind in ("number", "boolean"):
            return column.array()
    try:
        array = np.asarray(data)
        if array.dtype.kind == "O" and not any(isinstance(cell, str) for cell in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise BetahatError(f"{name} is not a rectangle of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise BetahatError(
            f"{name} holds {array.dtype} values, and must hold real numbers. For text or dates, "
            "use a formula and a table."
        )
    return array


def named_columns(data: Any) -> Frame | None:
    """The table that `data` is, if its columns have names."""
    frame = None if isinstance(data, np.ndarray) and not data.dtype.names else as_frame(data)
    if frame and (stored := frame.index_columns):
        return column_frame(frame.select(name for name in frame.names if name not in stored))
    return frame


def check_rows(given: Mapping[str, Any], sizes: Mapping[str, int]) -> None:
    """Refuse inputs whose rows do not pair up."""
    (first, size), indexed = next(iter(sizes.items())), None
    for name, data in given.items():
        if sizes[name] != size:
            raise BetahatError(
                f"{first} has {size:,} rows, but {name} has {sizes[name]:,}. "
                "They must be equally long."
            )
        if type(data) is not np.ndarray and is_instance(data, "pandas", "Series", "DataFrame"):
            indexed = indexed or name
            if not data.index.equals(given[indexed].index):
                raise BetahatError(
                    f"{indexed} and {name} have different indexes. Align them, or pass arrays to "
                    "pair rows by position."
                )


def option_column(name: str, data: Any) -> Column:
    data = to_numpy(name, data)
    if isinstance(data, str) or not hasattr(data, "__len__") or getattr(data, "ndim", 1) == 0:
        raise BetahatError(f"With X and y, {name} is an array with one value for each row.")
    return as_column(name, data.copy(deep=False) if is_instance(data, "pandas", "Series") else data)


def matrix_source(
    matrices: Mapping[str, np.ndarray], others: Mapping[str, Column], index: Any = None
) -> TableSource:
    """A table in which each matrix is one wide column."""
    columns: dict[str, Column] = {key: PlainColumn("number", m) for key, m in matrices.items()}
    source = column_source({**columns, **others}, index)
    source.history.fix_width(sum(matrix.shape[1] for matrix in matrices.values()) + len(others))
    return source


def column_source(columns: Mapping[str, Column], index: Any = None) -> TableSource:
    return TableSource(column_frame(columns, index))
