"""The data that a model is applied to: any source, a bare matrix, or single records."""

from functools import cached_property
from typing import Any

import numpy as np

from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.data.lags import stored_names
from betahat.errors import BetahatError
from betahat.formula.design import FormulaDesign
from betahat.formula.matrix import REGRESSORS, MatrixDesign, by_name, column_names
from betahat.inference.prediction.records import as_columns
from betahat.inputs import arrays_elsewhere
from betahat.lags import with_lags
from betahat.sources import as_source
from betahat.sources.tables.column import Column
from betahat.sources.tables.frames import as_frame
from betahat.sources.tables.libraries import is_device_array, is_instance, pandas_index
from betahat.sources.tables.matrix import as_matrix, check_rows, matrix_source, option_column
from betahat.sources.tables.source import TableSource


class NewRows:
    """A bare matrix has the columns x1, x2, ..."""

    def __init__(self, data: Any, fitted: Design) -> None:
        self.data = as_columns(data, stored_names(by_name(fitted).parsed.columns))
        self._timeline = fitted.timeline
        self.bare = _is_bare(self.data)
        self._arrays: dict[str, Any] = {}  # options' values, which join the data as columns

    def column_for(self, option: str, values: Any) -> str:
        """The name under which an option is read: its own text, or that of an added column."""
        if isinstance(values, str):
            return values
        self._arrays[f"{option}="] = values
        self.__dict__.pop("_source", None)
        return f"{option}="

    def has_columns_of(self, design: Design) -> bool:
        if self.bare:
            return False
        try:
            self._found(design)
        except BetahatError:
            return False
        return True

    def _found(self, design: Design, *others: Design) -> Source:
        names = dict.fromkeys(name for each in (design, *others) for name in each.request.names)
        source = self._source.with_spelling(design.spelling)
        return with_lags(source, names, self._timeline).find(tuple(names))

    def read_by(self, design: Design, *others: Design) -> tuple[Design, Source]:
        """The design as it reads these rows, and their source, which feeds any others too."""
        if self.bare:
            design, source = self._as_matrix(design)
        else:
            source = self._found(design, *others)
        for each in (design, *others):
            each.check(source)
        return design, source

    @cached_property
    def _source(self) -> Source:
        if not self._arrays:
            return as_source(self.data)
        frame = as_frame(self.data)
        if frame is None:
            raise BetahatError(
                f"{min(self._arrays)} is an array, which pairs only with a table in memory. Give "
                "a number, or the name of a column of the new data."
            )
        return TableSource(frame.with_columns(self._columns(frame.size)))

    def _columns(self, size: int) -> dict[str, Column]:
        added = {name: option_column(name, values) for name, values in self._arrays.items()}
        sizes = {"The new data": size} | {name: len(column) for name, column in added.items()}
        check_rows({"The new data": self.data, **self._arrays}, sizes)
        return added

    def _as_matrix(self, design: Design) -> tuple[Design, Source]:
        structure = design.structure
        wanted = structure.numerics[1 : len(structure.numerics) - structure.responses]
        named = tuple(name for name in design.request.names if name not in self._arrays)
        if not (wanted == column_names(len(wanted)) == named and isinstance(design, FormulaDesign)):
            raise BetahatError(
                "This fit has named columns, so new data needs names too. Pass a frame or a dict."
            )
        if is_instance(self.data, "pandas", "Series") and len(wanted) > 1:
            raise BetahatError(
                "A Series is one column, and X had several. Pass a matrix or a frame."
            )
        source, width = self._matrix_source(len(wanted))
        if width != len(wanted):
            raise BetahatError(f"The new data has {width:,} columns, but X had {len(wanted):,}.")
        return MatrixDesign(design), source

    def _matrix_source(self, width: int) -> tuple[Source, int]:
        data = self.data
        if is_device_array(data) and tuple(data.shape) == (width,):  # one row
            data = data[None, :]
        if arrays := arrays_elsewhere({REGRESSORS: data}, self._arrays):
            return arrays, arrays.widths[REGRESSORS]
        matrix = as_matrix("The new data", data)
        if np.ndim(data) == 1 and len(matrix) == width > 1:
            matrix = matrix.T
        added, index = self._columns(len(matrix)), pandas_index(data)
        return matrix_source({REGRESSORS: matrix}, added, index), matrix.shape[1]


def _is_bare(data: Any) -> bool:
    if isinstance(data, np.ndarray):
        return not data.dtype.names
    if is_instance(data, "dask.array", "Array") or is_device_array(data):
        return True
    if is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series"):
        return True
    first = data[0] if isinstance(data, list | tuple) and data else None
    return isinstance(first, int | float | list | tuple | np.ndarray | np.number)
