"""A Dask DataFrame."""

from collections.abc import Mapping, Sequence
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed, delayed

from betahat.data.batch import Kind, Request
from betahat.data.fold import Source
from betahat.data.lags import Shifted
from betahat.errors import BetahatError
from betahat.sources.engines.dask import shifting
from betahat.sources.engines.dask.graph import DaskSource, RowMapper, ToFrame
from betahat.sources.engines.distributed import (
    PLACE,
    JoiningSource,
    PartitionReader,
    Placing,
    RowFunction,
)
from betahat.sources.names import locate_columns
from betahat.sources.tables.frames import as_column, pandas_frame


class DaskFrame(DaskSource, JoiningSource):
    def __init__(self, frame: dd.DataFrame) -> None:
        super().__init__([str(key) for key in frame.columns])
        self._frame = frame.copy()  # later assignment to the user's frame leaves this alone

    def _keys(self, names: Sequence[str]) -> list[Any]:
        return [self._frame.columns[at] for at in locate_columns(names, self.columns).values()]

    def _select(self, request: Request) -> dd.DataFrame:
        return self._frame[self._keys(request.names)]

    def _kind(self, name: str, position: int) -> Kind:
        series = self._frame[self._frame.columns[position]]
        if series.dtype != object:
            return as_column(name, pd.Series(dtype=series.dtype)).kind
        kinds = (delayed(_kind_of_objects)(name, part).compute() for part in series.to_delayed())
        return next(filter(None, kinds), "number")

    def _partitions(self, request: Request) -> tuple[list[Sequence[Delayed]], ToFrame]:
        return [self._select(request).to_delayed()], pandas_frame

    def _lazy(self, reader: PartitionReader, function: RowFunction, names: tuple[str, ...]) -> Any:
        mapper, meta = RowMapper(reader, function, len(names)), dict.fromkeys(names, np.float64)
        results = self._select(reader.request).map_partitions(_results, mapper, names, meta=meta)
        return results if len(names) > 1 else results[names[0]]

    def sorted_by(self, name: str, request: Request) -> Source:
        (key,) = self._keys([name])
        ordered = DaskFrame(self._select(request).sort_values(key))
        ordered._kinds, ordered._history = self._kinds, self._history
        return ordered

    def repeated(self, placing: Placing) -> tuple[float, float] | None:
        return shifting.repeated(self._named(placing.request), self._mapper(placing))

    def with_shifted(
        self, names: Sequence[Shifted], stored: Request, placing: Placing, per_row: bool
    ) -> Source:
        joined = shifting.with_shifted(self._named(stored), self._mapper(placing), names)
        return self._handed_over(DaskFrame(joined), names)

    def _named(self, request: Request) -> dd.DataFrame:
        keys = zip(self._keys(request.names), request.names, strict=True)
        return self._select(request).rename(columns=dict(keys))

    def _mapper(self, placing: Placing) -> RowMapper:
        return RowMapper(self._reader(placing.request), placing.function, len(PLACE))


def _kind_of_objects(name: str, series: pd.Series) -> Kind | None:
    column = as_column(name, series)
    return None if column.is_blank() else column.kind


def _results(
    part: pd.DataFrame, mapper: RowMapper, names: tuple[str, ...], partition_info: Any = None
) -> pd.DataFrame:
    values = mapper(pandas_frame(part), partition_info["number"])
    return pd.DataFrame(values, part.index, list(names), copy=False)


def side_by_side(given: Mapping[str, Any], names: Sequence[str]) -> DaskFrame:
    """Frames and series, the first of them X, as one frame with the columns `names`."""
    first = given["X"]
    for name, data in given.items():
        if not isinstance(data, dd.DataFrame | dd.Series) or data.npartitions != first.npartitions:
            raise BetahatError(
                f"X is a Dask frame of {first.npartitions:,} partitions, so {name} must be a Dask "
                "series of as many. Put them in one frame, and use a formula."
            )
    labelled = (tuple(given), tuple(names))
    meta = _joined(*labelled, *(data._meta for data in given.values()))
    return DaskFrame(dd.map_partitions(_joined, *labelled, *given.values(), meta=meta))


def _joined(labels: tuple[str, ...], names: tuple[str, ...], *parts: Any) -> pd.DataFrame:
    for label, part in zip(labels, parts, strict=True):
        if not part.index.equals(parts[0].index):
            raise BetahatError(
                f"X and {label} have different indexes. Put them in one frame, and use a formula."
            )
    return pd.concat(parts, axis=1).set_axis(list(names), axis=1)
