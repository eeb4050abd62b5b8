"""Where rows come from. Each source runs folds over its own batches."""

import io
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from betahat.data.fold import Source
from betahat.errors import BetahatError, Option, check_choice, is_whole
from betahat.sources.local import LocalSource
from betahat.sources.tables.frames import as_frame
from betahat.sources.tables.iterators import Resumable
from betahat.sources.tables.libraries import is_dask, is_instance
from betahat.sources.tables.source import TableSource

__all__ = ["LazyData", "as_source", "read", "sql"]

_Path = str | os.PathLike[str]
_MOST_THREADS = 1024


@dataclass(frozen=True, slots=True)
class LazyData:
    """Files or a query, opened afresh by each fit that is given them."""

    description: str
    open: Callable[[], LocalSource] = field(repr=False)


def read(
    path: _Path | Iterable[_Path],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    na_values: str | Iterable[str] | None = None,
    dayfirst: bool | None = None,
    skip: str | int | Iterable[int | str] | None = None,
) -> LazyData:
    """Files with options, for when a path is not enough. Nothing is read until a fit needs it.

    `path` is a file, folder, glob or URL, a list of them, or "-" for standard input. For text,
    `sep` separates the fields, `decimal` is "." or "," and `encoding` replaces UTF-8. For Excel,
    `sheet` is a name or a position from 0. `na_values` are spellings of a missing value, and
    `dayfirst` says whether 03/04/2024 is in April. `skip` leaves out lines, or rows of a sheet,
    counted from 1, as in "2-3,1141-".
    """
    from betahat.sources.files.formats import open_files

    options = {
        "sep": sep,
        "decimal": decimal,
        "encoding": encoding,
        "sheet": sheet,
        "na_values": na_values,
        "dayfirst": dayfirst,
        "skip": skip,
    }
    given = {name: value for name, value in options.items() if value is not None}
    paths = list(path) if isinstance(path, Iterable) and not isinstance(path, str) else path
    return LazyData("files", partial(open_files, paths, given))


def sql(query: str, connection: Any) -> LazyData:
    """The result of a SELECT on a DB-API or ADBC connection. It runs when a fit needs it."""
    from betahat.sources.database.queries import open_query

    if not isinstance(query, str):
        raise BetahatError(
            f"The query is a {type(query).__name__}, not text. Call sql(query, connection)."
        )
    return LazyData(query, partial(open_query, query, connection))


def as_source(data: Any, threads: int | None = None, progress: bool | None = None) -> Source:
    """The source that reads `data`."""
    if threads is not None and not (is_whole(threads) and 1 <= threads <= _MOST_THREADS):
        raise BetahatError(
            Option("threads", threads),
            f" is not a whole number from 1 to {_MOST_THREADS:,}. Leave it out to use every core.",
        )
    if progress is not None:
        check_choice("progress", progress, (None, True, False))
    source = data if isinstance(data, Source) else _open(data)
    if isinstance(source, LocalSource) and (threads is not None or progress is not None):
        return source.using(threads, progress)
    return source


def _open_distributed(data: Any) -> Source | None:
    """A Dask or Spark source, or None. Spark's Arrow stream would pull all rows to the driver."""
    if is_instance(data, "pyspark.pandas", "DataFrame"):
        data = data.to_spark()
    if is_instance(data, "pyspark.sql", "DataFrame"):
        from betahat.sources.engines.spark import SparkFrame

        return SparkFrame(data)
    if is_instance(data, "dask.dataframe", "DataFrame"):
        from betahat.sources.engines.dask.frame import DaskFrame

        return DaskFrame(data)
    if is_dask(data):
        raise BetahatError(
            f"The data is a Dask {type(data).__name__}, which has no named columns. Give a Dask "
            "DataFrame with a formula, or Dask arrays as X and y."
        )
    return None


def _open(data: Any) -> Source:
    frame = as_frame(data)
    if frame is not None:
        return TableSource(frame)
    if isinstance(data, LazyData):
        return data.open()
    if (distributed := _open_distributed(data)) is not None:
        return distributed
    is_list = isinstance(data, list | tuple)
    if isinstance(data[0] if is_list and data else data, str | os.PathLike):
        return read(data).open()
    from betahat.sources.tables import streams

    if is_list:
        return streams.FrameList(data)
    if is_instance(data, "polars", "LazyFrame"):
        return streams.PolarsQuery(data)
    if is_instance(data, "duckdb", "DuckDBPyRelation"):
        from betahat.sources.database.queries import DuckDbRelation

        return DuckDbRelation(data)
    if hasattr(data, "__arrow_c_stream__"):
        return streams.arrow_stream(data)
    if isinstance(data, Iterable) and not isinstance(data, io.IOBase):
        items = Resumable(iter(data))
        if isinstance(next(items.preview(), None), str | os.PathLike):
            return read(sorted(items.drain(), key=str)).open()  # a glob's order is not fixed
        return streams.FrameStream(items, streams.numbered)
    raise BetahatError(
        f"The data is a {type(data).__name__}, which is not a table. Give a pandas, polars or "
        "Arrow table, a dict of arrays, a path, an iterable of frames or bh.sql(query, connection)."
    )
