"""A PySpark DataFrame, through `mapInArrow` alone, which Spark Connect has too."""

import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.sql import functions, types

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Source, State
from betahat.data.lags import Shifted
from betahat.errors import BetahatError
from betahat.sources.engines import spark_shifting
from betahat.sources.engines.distributed import (
    PLACE,
    JoiningSource,
    PartitionFold,
    PartitionReader,
    Placing,
    RowFunction,
    Summary,
    merge_summaries,
)
from betahat.sources.names import locate_columns
from betahat.sources.tables.arrow import table_column
from betahat.sources.tables.column import unsupported
from betahat.sources.tables.frames import Frame

Records = Iterator[pa.RecordBatch]

_FAN_IN = 64
_PIECE_BYTES = 16 << 20  # of a pickle in one row; Spark and gRPC limit the size of a row
_PICKLES = types.StructType(
    [
        types.StructField("key", types.LongType()),
        types.StructField("piece", types.LongType()),
        types.StructField("bytes", types.BinaryType()),
    ]
)
_REFUSAL = "betahat refused: "
_KINDS: dict[Kind, tuple[type, ...]] = {
    "number": (types.NumericType, types.NullType),
    "boolean": (types.BooleanType,),
    "text": (types.StringType, types.CharType, types.VarcharType, types.BinaryType),
    "date": (types.DateType, types.TimestampType, types.TimestampNTZType),
}


class SparkFrame(JoiningSource):
    ordered = False
    advice = "call localCheckpoint() on it"
    _shifted: Sequence[str] = ()  # columns that were added for lags, and are not the user's

    def __init__(self, frame: Any) -> None:
        if frame.isStreaming:
            raise BetahatError(
                "The Spark frame is a stream, which has no end. Add up bh.moments(formula, batch) "
                "in foreachBatch, or read the data with spark.read."
            )
        self._fields = frame.schema.fields
        super().__init__([field.name for field in self._fields])
        # Spark parses names, and by default ignores their case. These need no quoting.
        self._frame = frame.toDF(*_aliases(range(len(self._fields))))

    def _kind(self, name: str, position: int) -> Kind:
        held = self._fields[position].dataType
        for kind, classes in _KINDS.items():
            if isinstance(held, classes):
                return kind
        raise unsupported(name, held.simpleString())

    def _aliases_of(self, names: Sequence[str]) -> list[str]:
        return _aliases(locate_columns(names, self.columns).values())

    def _select(self, request: Request) -> Any:
        return self._frame.select(self._aliases_of(request.names) or functions.lit(0))

    def _fold(self, fold: PartitionFold[State]) -> Summary[State] | None:
        merge = partial(_merge, fold.fold.merge)
        states = self._select(fold.reader.request).mapInArrow(partial(_start, fold), _PICKLES)
        # Neighbours merge on any executor, and their results on one. The driver gets one state.
        states = _in_order(states.repartition(functions.expr(f"key div {_FAN_IN}")))
        states = states.mapInArrow(partial(merge, _FAN_IN), _PICKLES)
        states = _in_order(states.repartition(1)).mapInArrow(partial(merge, 2**63), _PICKLES)
        with _refusals_received():
            return next((summary for _, summary in _unpickled(states.collect())), None)

    def _stream(
        self, reader: PartitionReader, function: Callable[[Batch], State]
    ) -> Iterator[State]:
        results = self._select(reader.request).mapInArrow(
            partial(_each, reader, function), _PICKLES
        )
        with _refusals_received():
            for _, result in _unpickled(results.toLocalIterator()):
                yield result

    def _lazy(self, reader: PartitionReader, function: RowFunction, names: tuple[str, ...]) -> Any:
        """The input with the results as further columns, as rows have no position to join on."""
        taken, labels = {name.casefold() for name in self.columns}, list(self.columns)
        for name in names:
            while name.casefold() in taken:
                name += "_"
            labels.append(name)
        added = _aliases(range(len(self.columns), len(labels)))
        fields = [types.StructField(alias, types.DoubleType()) for alias in added]
        schema = types.StructType([*self._frame.schema.fields, *fields])
        extend = partial(_extend, reader, function, self.columns, added)
        extended = self._frame.mapInArrow(extend, schema)
        shown = [at for at, name in enumerate(labels) if name not in self._shifted]
        return extended.select(_aliases(shown)).toDF(*(labels[at] for at in shown))

    def sorted_by(self, name: str, request: Request) -> Source:
        ordered = SparkFrame(
            self._select(request).orderBy(*self._aliases_of([name])).toDF(*request.names)
        )
        ordered.ordered, ordered._history = True, self._history
        return ordered

    def repeated(self, placing: Placing) -> tuple[float, float] | None:
        return spark_shifting.repeated(self._only(placing.request)._placed(placing))

    def with_shifted(
        self, names: Sequence[Shifted], stored: Request, placing: Placing, per_row: bool
    ) -> Source:
        own = self if per_row else self._only(stored)
        columns = {name: name.column and own._aliases_of([name.column])[0] for name in names}
        rows = spark_shifting.with_shifted(own._placed(placing), columns, in_order=per_row)
        joined = SparkFrame(rows.toDF(*own.columns, *map(str, names)))
        joined._shifted = names
        return self._handed_over(joined, names)

    def _only(self, request: Request) -> "SparkFrame":
        return SparkFrame(self._select(request).toDF(*map(str, request.names)))

    def _placed(self, placing: Placing) -> Any:
        rows = self._lazy(self._reader(placing.request), placing.function, PLACE)
        return rows.toDF(*self._frame.columns, *PLACE)


def _aliases(positions: Iterable[int]) -> list[str]:
    return [f"c{position}" for position in positions]


def _in_order(pickles: Any) -> Any:
    return pickles.sortWithinPartitions("key", "piece")


@contextmanager
def _refusals_sent() -> Iterator[None]:
    """Mark and quote a worker's refusal, since only a traceback's text reaches the driver."""
    try:
        yield
    except BetahatError as error:
        raise BetahatError(_REFUSAL + json.dumps(str(error))) from None


@contextmanager
def _refusals_received() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its class depends on the action, and on Spark Connect
        _, refused, rest = str(error).partition(_REFUSAL)
        if not refused:
            raise
        raise BetahatError(json.JSONDecoder().raw_decode(rest)[0]) from None


def _pickled(key: int, value: Any) -> Records:
    data = cloudpickle.dumps(value)
    for piece, start in enumerate(range(0, len(data), _PIECE_BYTES)):
        row = [[key], [piece], [data[start : start + _PIECE_BYTES]]]
        yield pa.record_batch(row, _PICKLES.names)


def _unpickled(rows: Iterable[Sequence[Any]]) -> Iterator[tuple[int, Any]]:
    for key, pieces in groupby(rows, itemgetter(0)):
        yield key, pickle.loads(b"".join(piece[2] for piece in pieces))


def _frames(names: tuple[str, ...], records: Records) -> Iterator[Frame]:
    return (Frame(names, record.num_rows, partial(table_column, record)) for record in records)


def _partition() -> int:
    context = TaskContext.get()
    assert context is not None
    return context.partitionId()


def _start(fold: PartitionFold[State], records: Records) -> Records:
    with _refusals_sent():
        if summary := fold.start(_frames(fold.reader.request.names, records), _partition()):
            yield from _pickled(_partition(), summary)


def _merge(merge: Callable[[State, State], State], fan_in: int, records: Records) -> Records:
    rows = (
        [column[at].as_py() for column in record.columns]
        for record in records
        for at in range(record.num_rows)
    )
    with _refusals_sent():
        for key, group in groupby(_unpickled(rows), lambda keyed: keyed[0] // fan_in):
            yield from _pickled(key, merge_summaries(merge, map(itemgetter(1), group)))


def _each(reader: PartitionReader, function: Callable[[Batch], State], records: Records) -> Records:
    results = reader.map(function, _frames(reader.request.names, records), _partition())
    with _refusals_sent():
        for number, result in enumerate(results):
            yield from _pickled(_partition() << 32 | number, result)


def _extend(
    reader: PartitionReader,
    function: RowFunction,
    names: tuple[str, ...],
    added: list[str],
    records: Records,
) -> Records:
    waiting: list[pa.RecordBatch] = []

    def remembered() -> Records:
        for record in records:
            waiting.append(record)
            yield record

    for values in reader.map(function, _frames(names, remembered()), _partition()):
        table = pa.Table.from_batches(waiting)
        table, waiting[:] = table[: len(values)], table[len(values) :].to_batches()
        for name, column in zip(added, values.T, strict=True):
            table = table.append_column(name, pa.array(column, mask=np.isnan(column)))
        yield from table.to_batches()
