"""The user's own table, with predictions beside its rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Request
from betahat.data.design import Design, Roles
from betahat.data.fold import Source
from betahat.data.lags import shifted_in
from betahat.data.rows import complete_rows
from betahat.errors import BetahatError, check_choice
from betahat.inference.model import Model
from betahat.inference.prediction.log_scale import OutputScale
from betahat.inference.prediction.new_rows import NewRows
from betahat.inference.prediction.observed import response_design, responses_in
from betahat.inference.prediction.predictor import Predictor, Wanted, predictor_for
from betahat.lags import without_lags
from betahat.sources import as_source
from betahat.sources.pieces import PiecewiseSource
from betahat.sources.tables.frames import as_frame
from betahat.sources.tables.libraries import is_instance


def unused_names(names: Iterable[str], taken: Collection[str]) -> tuple[str, ...]:
    """Each name, with `_` added until no column has it."""
    folded = {str(name).casefold() for name in taken}

    def unused(name: str) -> str:
        return unused(f"{name}_") if name.casefold() in folded else name

    return tuple(map(unused, names))


@dataclass(frozen=True, slots=True)
class _Added:
    """Maps a batch to the added columns. Picklable: it keeps no reference to the data."""

    predictor: Predictor
    observed: Design | None  # reads the response, for residuals
    names: tuple[str, ...]

    @property
    def request(self) -> Request:
        request = self.predictor.design.request
        return request if self.observed is None else request | self.observed.request

    def __call__(self, batch: Batch) -> np.ndarray:
        results = self.predictor(batch)
        if self.observed is None:
            return results
        responses = responses_in(complete_rows(self.observed.encode(batch), self.observed).block)
        return np.column_stack([results, responses - results[:, 0]])

    def beside(self, table: Any) -> Any:
        """A table in memory, with the columns added."""
        return self.beside_each([table], as_source(table).find(self.request.names))[0]

    def beside_each(self, tables: Sequence[Any], source: Source) -> list[Any]:
        """The same for tables that together are the rows of `source`."""
        values = np.concatenate(list(source.each(self.request, self)))
        ends = np.cumsum([as_source(table).rows or 0 for table in tables[:-1]], dtype=int)
        return [
            _with_columns(table, dict(zip(self.names, part.T.copy(), strict=True)))
            for table, part in zip(tables, np.split(values, ends), strict=True)
        ]


def augment(model: Model, data: Any, wanted: Wanted, residuals: bool) -> Any:
    check_choice("residuals", residuals, (True, False))
    stream = data if is_instance(data, "pyarrow", "RecordBatchReader") else None
    if stream is not None:  # looking at it would use up its first batch
        data = stream.schema.empty_table()
    new = NewRows(data, model.design)
    if new.bare:
        raise BetahatError("augment adds columns to a table. For a bare matrix, call predict.")
    scale, table = OutputScale.of(model, wanted.scale), new.data
    observed = [response_design(model, scale.observed, new, Roles())] if residuals else []
    predictor, source = predictor_for(model, new, wanted, *observed)
    names = ["prediction", *predictor.names[1:], *["residual"] * residuals]
    unused = unused_names((name + scale.suffix for name in names), source.columns)
    added = _Added(predictor, next(iter(observed), None), unused)
    query = is_instance(table, "polars", "LazyFrame")
    if (query or stream is not None) and (shifted := shifted_in(added.request.names)):
        raise BetahatError(
            f"augment works through a LazyFrame or an Arrow reader a batch at a time, and "
            f"{shifted[0]} needs other batches. Call collect() or read_all() first, or use predict."
        )
    if query:
        predictor.gaps.lazy = True
        return _polars_query(table, added)
    if stream is not None:
        predictor.gaps.lazy = True
        return type(stream).from_batches(added.beside(table).schema, map(added.beside, stream))
    if source.distributed:
        return _distributed(table, source.per_row(added.request, added, added.names), added.names)
    if as_frame(table):
        result = added.beside_each([table], source)[0]
    elif isinstance(table, list | tuple) and as_frame(table[0]):
        result = added.beside_each(table, source)
    else:
        result = _read_whole(source, added)
    predictor.gaps.announce()
    return result


def _with_columns(table: Any, columns: Mapping[str, np.ndarray]) -> Any:
    """polars and Arrow spell a missing value as null."""
    if is_instance(table, "polars", "DataFrame"):
        import polars as pl

        return table.with_columns(
            pl.Series(*column, nan_to_null=True) for column in columns.items()
        )
    if is_instance(table, "pyarrow", "Table", "RecordBatch"):
        import pyarrow as pa

        for name, values in columns.items():
            table = table.append_column(name, pa.array(values, from_pandas=True))
        return table
    import pandas as pd

    return (table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)).assign(**columns)


def _polars_query(query: Any, added: _Added) -> Any:
    import polars as pl

    schema = query.collect_schema() | dict.fromkeys(added.names, pl.Float64)
    # Nothing is pushed down, since a later filter or selection may name the added columns.
    pushed = dict.fromkeys(("predicate_pushdown", "projection_pushdown"), False)
    return query.map_batches(added.beside, schema=schema, streamable=True, **pushed)


def _distributed(frame: Any, results: Any, names: Sequence[str]) -> Any:
    if not is_instance(frame, "dask.dataframe", "DataFrame"):
        return results  # Spark's come beside the input already
    from betahat.sources.engines.dask.shifting import beside

    return beside(frame, results if len(names) > 1 else results.to_frame())


def _read_whole(source: Source, added: _Added) -> Any:
    """Files, a query or a stream, as one pandas frame."""
    import pyarrow as pa

    from betahat.sources.tables.arrow import stacked
    from betahat.sources.verbatim import Verbatim

    if not isinstance(stored := without_lags(source), PiecewiseSource):
        raise BetahatError("augment cannot rebuild this kind of data. Call predict instead.")
    kept = Verbatim(stored, stored.headings, trailing_zeros=True).typed()
    places = [str(at) for at in range(len(kept.names) + len(added.names))]

    def table_of(batch: Batch) -> pa.Table:
        return pa.table([*kept.columns(batch), *added(batch).T.copy()], places)

    frame = stacked(list(source.each(kept.beside(added.request), table_of))).to_pandas()
    frame = frame.replace("", np.nan) if stored.separators else frame
    return frame.set_axis([*kept.names, *added.names], axis=1)
