"""Folds as Dask graphs: a task for each partition, under a fixed tree of merges."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from betahat.data.batch import Batch, Request
from betahat.data.fold import State
from betahat.sources.engines.distributed import (
    DistributedSource,
    PartitionFold,
    PartitionReader,
    Summary,
    merge_summaries,
)
from betahat.sources.tables.frames import Frame

_FAN_IN = 8
_PARTITIONS_AT_A_TIME = 16  # where their results all come to the driver

ToFrame = Callable[..., Frame]


class DaskSource(DistributedSource):
    advice = "call persist() on it"

    @abstractmethod
    def _partitions(self, request: Request) -> tuple[list[Sequence[Delayed]], ToFrame]:
        """The partitions of some aligned collections, and what makes a frame of one from each."""

    def _fold(self, fold: PartitionFold[State]) -> Summary[State] | None:
        collections, to_frame = self._partitions(fold.reader.request)
        name, start = _new_name(), partial(_start, fold, to_frame)
        layer = _leaves(name, start, collections, range(len(collections[0])))
        keys, merge = list(layer), partial(merge_summaries, fold.fold.merge)
        while len(keys) > 1:
            level = {
                (f"merge-{name}", len(keys), at): (merge, keys[at : at + _FAN_IN])
                for at in range(0, len(keys), _FAN_IN)
            }
            layer |= level
            keys = list(level)
        return _compute(name, layer, keys[0], collections)

    def _stream(
        self, reader: PartitionReader, function: Callable[[Batch], State]
    ) -> Iterator[State]:
        collections, to_frame = self._partitions(reader.request)
        numbers, apply = range(len(collections[0])), partial(_apply, reader, function, to_frame)
        for first in numbers[::_PARTITIONS_AT_A_TIME]:
            name = _new_name()
            layer = _leaves(name, apply, collections, numbers[first:][:_PARTITIONS_AT_A_TIME])
            layer[name] = (list, list(layer))
            for results in _compute(name, layer, name, collections):
                yield from results


def _new_name() -> str:
    return f"betahat-{uuid4().hex}"


def _leaves(
    name: str, work: Callable[..., Any], collections: list[Sequence[Delayed]], numbers: range
) -> dict[Any, Any]:
    return {(name, at): (work, at, *(parts[at].key for parts in collections)) for at in numbers}


def _compute(name: str, layer: dict[Any, Any], key: Any, collections: list[Sequence[Any]]) -> Any:
    # One layer, as a Delayed for each task takes long to build. Partitions share their graph.
    graph = HighLevelGraph.from_collections(name, layer, [parts[0] for parts in collections])
    return Delayed(key, graph, layer=name).compute()


def _start(fold: PartitionFold[State], to_frame: ToFrame, number: int, *parts: Any) -> Any:
    return fold.start([to_frame(*parts)], number)


def _apply(
    reader: PartitionReader,
    function: Callable[[Batch], State],
    to_frame: ToFrame,
    number: int,
    *parts: Any,
) -> list[State]:
    return list(reader.map(function, [to_frame(*parts)], number))


class RowMapper:
    """A partition's results, rows x `width`."""

    def __init__(
        self, reader: PartitionReader, function: Callable[[Batch], Any], width: int
    ) -> None:
        self._reader, self._function, self._width = reader, function, width
        self._token = _new_name()

    def __dask_tokenize__(self) -> str:
        return self._token  # or Dask would pickle the model several times to name the tasks

    def __call__(self, frame: Frame, number: int) -> Any:
        results = self._reader.map(self._function, [frame], number)
        return np.concatenate([np.empty((0, self._width)), *results])
