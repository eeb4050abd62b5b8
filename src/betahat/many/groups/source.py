"""One group's rows as a source of their own, for whatever its Fit needs the rows for.

A pass reads the whole source and keeps the group's rows. Rows in memory are indexed by group once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Fold, Source, State
from betahat.data.labels import Labels, LevelIndex, locate
from betahat.errors import BetahatError

_Index = list[tuple[Batch, np.ndarray, np.ndarray]]  # each batch, its sorted groups and their rows


def _take(batch: Batch, rows: np.ndarray, request: Request) -> Batch:
    def taken(column: Any) -> Any:
        if not isinstance(column, Labels) or column.declared:
            return column.take(rows)
        used, codes = np.unique(np.append(column.codes[rows], -1), return_inverse=True)
        return Labels(codes[:-1] - 1, column.levels[used[1:]])

    return Batch(
        len(rows),
        {name: taken(batch.values[name]) for name in request.values},
        {name: taken(batch.labels[name]) for name in request.labels},
        lambda row: batch.where(int(rows[row])),
    )


class Partition:
    """A source and its groups. `keys` has each group's label in each of the columns `by`."""

    def __init__(self, source: Source, by: tuple[str, ...], keys: tuple[Labels, ...]) -> None:
        self.source, self.by, self.keys = source, by, keys
        self._indexes: dict[Request, _Index] = {}

    def __reduce__(self) -> Any:
        return Partition, (self.source, self.by, self.keys)

    def wider(self, request: Request) -> Request:
        """The request, with the columns that make the groups."""
        return replace(request, labels=tuple(dict.fromkeys(request.labels + self.by)))

    def selector(self, request: Request, group: int) -> Callable[[Batch], Batch]:
        """A function that keeps one group's rows of a batch. It holds no source, so it pickles."""
        pairs = zip(self.by, self.keys, strict=True)
        wanted = {name: key.levels[key.codes[group : group + 1]] for name, key in pairs}

        def select(batch: Batch) -> Batch:
            member = np.ones(batch.size, bool)
            for name, level in wanted.items():
                code = locate(batch.labels[name].levels, level)[0]
                member &= (batch.labels[name].codes == code) & (code >= 0)
            return _take(batch, np.flatnonzero(member), request)

        return select

    def batches(self, request: Request, group: int) -> list[Batch]:
        """One group's rows of a source in memory."""
        wider, select = self.wider(request), self.selector(request, group)
        if request not in self._indexes:
            self._indexes[request] = self._index(wider)
        wanted = (self.keys[0].codes[group] + np.arange(2)).astype(np.int32)  # as the codes are
        found = [
            (batch, order[slice(*np.searchsorted(codes, wanted))])
            for batch, codes, order in self._indexes[request]
        ]
        found = [pair for pair in found if len(pair[1])] or found[:1]
        return [select(_take(batch, rows, wider)) for batch, rows in found]

    def _index(self, request: Request) -> _Index:
        """Sorted by the first of the columns, which leaves few rows to compare in the others."""
        levels, index = LevelIndex(self.keys[0].levels), []
        for batch in self.source.each(request, lambda batch: batch):
            codes = levels.codes(batch.labels[self.by[0]])
            order = np.argsort(codes, kind="stable")
            index.append((batch, codes[order], order))
        return index


class GroupSource(Source):
    def __init__(self, partition: Partition, group: int, rows: int) -> None:
        self._partition, self._group, self._rows = partition, group, rows
        self.in_memory = partition.source.in_memory
        self.replayable = partition.source.replayable
        self.distributed, self.ordered = partition.source.distributed, partition.source.ordered

    def find(self, names: Sequence[str]) -> Source:
        whole = self._partition
        found = whole.source.find([*names, *whole.by])
        if found is whole.source:
            return self
        return GroupSource(Partition(found, whole.by, whole.keys), self._group, self._rows)

    @property
    def columns(self) -> tuple[str, ...]:
        return self._partition.source.columns

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        return self._partition.source.kinds(names)

    @property
    def rows(self) -> int:
        return self._rows

    def each(self, request: Request, function: Callable[[Batch], State]) -> Iterator[State]:
        whole = self._partition
        if self.in_memory:
            return map(function, whole.batches(request, self._group))
        select = whole.selector(request, self._group)
        return whole.source.each(whole.wider(request), lambda batch: function(select(batch)))

    def run(self, request: Request, fold: Fold[Batch, State]) -> State:
        if self.in_memory:
            return reduce(fold.merge, self.each(request, fold.start))
        whole = self._partition
        select = whole.selector(request, self._group)
        selecting: Fold[Batch, State] = Fold(lambda batch: fold.start(select(batch)), fold.merge)
        return whole.source.run(whole.wider(request), selecting)

    def per_row(
        self, request: Request, function: Callable[[Batch], np.ndarray], names: tuple[str, ...]
    ) -> Any:
        if self.distributed:
            raise BetahatError(
                "Results by row line up with a whole Dask or Spark frame, and this fit is of one "
                "group in it. Filter the frame to that group, and pass it to predict or to ols."
            )
        return super().per_row(request, function, names)

    def sorted_by(self, name: str, request: Request) -> Source:
        whole = self._partition
        source = whole.source.sorted_by(name, whole.wider(request))
        return GroupSource(Partition(source, whole.by, whole.keys), self._group, self._rows)
