"""X and y as CuPy, PyTorch or other array-API arrays.

Moments are folded where the arrays lie. Any other pass copies them to the host a batch at a time.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Source
from betahat.data.labels import Labels
from betahat.numerics import tuning
from betahat.numerics.device import Device
from betahat.sources.fingerprint import Coverage
from betahat.sources.local import LocalSource, Task, UnpicklableSource, row_ranges
from betahat.sources.names import locate_columns
from betahat.sources.tables.column import Column, PlainColumn, make_batch
from betahat.sources.tables.frames import as_column
from betahat.sources.tables.libraries import device_of, is_device_array, real_array
from betahat.sources.tables.matrix import as_matrix, check_rows, check_shape, option_column
from betahat.sources.tables.source import row_place

_FEWEST_ROWS = 4096


class DeviceColumn(Column):
    __slots__ = ("data", "device", "kind")

    def __init__(self, data: Any, device: Device) -> None:
        self.kind, self.data, self.device = "number", data, device

    def __len__(self) -> int:
        return self.data.shape[0]

    def __getitem__(self, rows: slice) -> Column:
        return DeviceColumn(self.data[rows, ...], self.device)

    def copy(self) -> Column:
        return PlainColumn("number", self.array().copy())

    def array(self) -> np.ndarray:
        return self.device.fetch(self.data)

    def labels(self) -> Labels:
        return as_column("", self.array()).labels()


class DeviceArrays(LocalSource):
    """A table in which each matrix is one wide column. The first decides the device."""

    in_memory = True
    checksum: Coverage | None = "sample"

    def __init__(self, matrices: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self._device, self._resident = device_of(next(iter(matrices.values()))), False
        self._columns: dict[str, Column] = {}
        self.widths: dict[str, int] = {}
        for name, data in matrices.items():
            self._add_matrix(name, data)
        for name, data in options.items():
            self._add_option(name, data)
        check_rows({**matrices, **options}, {name: len(c) for name, c in self._columns.items()})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return UnpicklableSource, ()

    def _is_here(self, data: Any) -> bool:
        if not is_device_array(data):
            return False
        other = device_of(data)
        return other.xp is self._device.xp and other.device == self._device.device

    def _add_matrix(self, name: str, data: Any) -> None:
        if self._is_here(data):
            matrix = check_shape(name, real_array(name, data, self._device))
            self._columns[name] = DeviceColumn(matrix, self._device)
        else:
            matrix = as_matrix(name, data)
            self._columns[name] = PlainColumn("number", matrix)
        self.widths[name] = matrix.shape[1]

    def _add_option(self, name: str, data: Any) -> None:
        if self._is_here(data) and data.ndim == 1:
            self._columns[name] = DeviceColumn(real_array(name, data, self._device), self._device)
        else:
            self._columns[name] = option_column(name, data)

    def find(self, names: Sequence[str]) -> Source:
        locate_columns(names, self.columns)
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._columns)

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        return {name: self._columns[name].kind for name in names}

    @property
    def rows(self) -> int:
        return len(next(iter(self._columns.values())))

    @property
    def _has_doubles(self) -> bool:
        info = self._device.xp.__array_namespace_info__()
        return "float64" in info.dtypes(device=self._device.device)

    def on_device(self) -> Source | None:
        if not self._has_doubles:
            return None
        # One batch at a time, on the caller's thread and so in its stream.
        resident = self.using(1, self.progress)
        resident._resident, resident.checksum = True, None
        return resident

    def head(self, request: Request, rows: int) -> Batch:
        return self._task(request, 0, min(rows, self.rows))()

    def tasks(self, request: Request) -> Iterator[Task]:
        rows, width = self.rows, sum(self.widths.get(name, 1) for name in self.columns)
        ranges = row_ranges(rows, width)
        if self._resident and rows:
            step = max(tuning.DEVICE_BATCH_CELLS // width, _FEWEST_ROWS)
            ranges = [(start, min(start + step, rows)) for start in range(0, rows, step)]
        return (self._task(request, start, stop) for start, stop in ranges)

    def _task(self, request: Request, start: int, stop: int) -> Task:
        """A task for rows that are copied now, on the calling thread and so in its stream."""
        columns = {name: self._columns[name][start:stop] for name in request.names}
        # Times are only compared, and may be dates, which no device holds.
        kept = [name for name in request.values if self._resident and name != "time"]
        copied = replace(request, values=tuple(name for name in request.values if name not in kept))
        where = partial(row_place, start)
        batch = make_batch(columns, stop - start, copied, self.kinds(copied.names), where)
        values = {**batch.values, **{name: self._on_device(columns[name]) for name in kept}}
        batch = replace(batch, values=values, start=start)
        return partial(replace, batch, device=self._device if self._resident else batch.device)

    def _on_device(self, column: Column) -> Any:
        if isinstance(column, DeviceColumn):
            return column.data
        return self._device.put(np.asarray(column.array(), float))

    def per_row(
        self, request: Request, function: Callable[[Batch], np.ndarray], names: tuple[str, ...]
    ) -> Any:
        """Results by row, on the device if they are a single column."""
        if len(names) > 1 or not self._has_doubles:
            return super().per_row(request, function, names)
        results = self.each(request, function)
        return self._device.xp.concat([self._device.put(values[:, 0]) for values in results])
