"""Dask arrays given as X, y and options."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from betahat.data.batch import Kind, Request
from betahat.errors import BetahatError
from betahat.sources.engines.dask.graph import DaskSource, RowMapper, ToFrame
from betahat.sources.engines.distributed import PartitionReader, RowFunction
from betahat.sources.tables.column import Column, PlainColumn
from betahat.sources.tables.frames import Frame, as_column, column_frame
from betahat.sources.tables.matrix import as_matrix, check_rows, option_column


class DaskArrays(DaskSource):
    """A table in which each matrix is one wide column, in the row chunks of the first."""

    def __init__(self, matrices: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        arrays = {name: _matrix(name, data) for name, data in matrices.items()}
        arrays |= {name: _option(name, data) for name, data in options.items()}
        super().__init__(tuple(arrays))
        self.widths = {name: arrays[name].shape[1] for name in matrices}
        self._arrays = _aligned(arrays) if len(arrays) > 1 else arrays

    @property
    def rows(self) -> int | None:
        size = self._arrays[self.columns[0]].shape[0]
        return None if np.isnan(size) else size

    def _kind(self, name: str, position: int) -> Kind:
        array = self._arrays[name]
        if name in self.widths:
            return "number"
        objects = array.dtype.kind == "O"
        return as_column(name, array[:1000].compute() if objects else np.empty(0, array.dtype)).kind

    def _width(self, request: Request) -> int:
        return sum(self.widths.get(name, 1) for name in request.names)

    def _partitions(self, request: Request) -> tuple[list[Sequence[Delayed]], ToFrame]:
        # Optimised together, so that chunks that X and y share are computed once.
        arrays = dask.optimize(*(self._arrays[name] for name in request.names))
        chunks = [array.to_delayed(optimize_graph=False).ravel() for array in arrays]
        return chunks, partial(_frame, request.names, tuple(self.widths))

    def _lazy(self, reader: PartitionReader, function: RowFunction, names: tuple[str, ...]) -> Any:
        wanted = reader.request.names
        arrays = [self._arrays[name] for name in wanted]
        results = da.map_blocks(
            _Results(RowMapper(reader, function, len(names)), wanted, tuple(self.widths)),
            *(array if array.ndim == 2 else array[:, None] for array in arrays),
            chunks=(arrays[0].chunks[0], (len(names),)),
            meta=np.empty((0, 0)),
        )
        return results.to_dask_dataframe(list(names)) if len(names) > 1 else results[:, 0]


def _frame(names: tuple[str, ...], matrices: tuple[str, ...], *chunks: Any) -> Frame:
    columns: dict[str, Column] = {
        name: PlainColumn("number", as_matrix(name, chunk))
        if name in matrices
        else as_column(name, chunk)
        for name, chunk in zip(names, chunks, strict=True)
    }
    check_rows(columns, {name: len(column) for name, column in columns.items()})
    return column_frame(columns)


class _Results:
    def __init__(self, mapper: RowMapper, names: tuple[str, ...], matrices: tuple[str, ...]):
        self._mapper, self._frame = mapper, partial(_frame, names, matrices)

    def __dask_tokenize__(self) -> str:
        return self._mapper.__dask_tokenize__()

    def __call__(self, *chunks: Any, block_id: Any = None) -> np.ndarray:
        return self._mapper(self._frame(*chunks), block_id[0])


def _matrix(name: str, data: Any) -> da.Array:
    if hasattr(data, "to_dask_array"):
        data = data.to_dask_array()
    if not isinstance(data, da.Array):
        return da.from_array(as_matrix(name, data), ("auto", -1), name=False)
    as_matrix(name, np.empty((0,) * data.ndim, data.dtype))
    if data.ndim == 1:
        return data[:, None]
    if np.isnan(data.shape[1]):
        raise BetahatError(f"{name} has an unknown number of columns. Call compute_chunk_sizes().")
    return data.rechunk({1: -1})


def _option(name: str, data: Any) -> da.Array:
    if hasattr(data, "to_dask_array"):
        data = data.to_dask_array()
    if not isinstance(data, da.Array):
        option_column(name, data)
        return da.from_array(np.asanyarray(data), name=False)
    if data.ndim != 1:
        raise BetahatError(f"With X and y, {name} is an array with one value for each row.")
    return data.copy()


def _aligned(arrays: dict[str, da.Array]) -> dict[str, da.Array]:
    """All in the same row chunks. Unknown sizes are counted first, in one pass."""
    unknown = {name: array for name, array in arrays.items() if np.isnan(array.shape[0])}
    (counted,) = dask.compute({name: _chunk_sizes(array) for name, array in unknown.items()})
    for name, array in unknown.items():
        chunks = (tuple(counted[name].tolist()), *array.chunks[1:])
        arrays[name] = da.Array(array.dask, array.name, chunks, meta=array)
    check_rows(arrays, {name: array.shape[0] for name, array in arrays.items()})
    rows = next(iter(arrays.values())).chunks[0]
    return {name: array.rechunk({0: rows}) for name, array in arrays.items()}


def _chunk_sizes(array: da.Array) -> da.Array:
    ones = ((1,) * array.numblocks[0],)
    return array.map_blocks(_length, chunks=ones, drop_axis=range(1, array.ndim), dtype=np.int64)


def _length(chunk: Any) -> np.ndarray:
    return np.array([len(chunk)])
