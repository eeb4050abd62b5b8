"""One group's rows as a source of their own, for whatever its Fit needs the rows for.

A pass reads the whole source and keeps the group's rows. Rows in memory are indexed by group once.
While the groups are being fitted, it reads the rows that were dealt to the group instead.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Fold, Source, State
from betahat.data.labels import locate
from betahat.errors import BetahatError
from betahat.many.groups.dealing import DealtRows, take_rows
from betahat.many.groups.keys import GroupKeys
from betahat.sources.threads import ordered_map

_Index = list[tuple[Batch, np.ndarray, np.ndarray]]  # each batch, its sorted groups and their rows


class Partition:
    """A source and its groups."""

    def __init__(self, source: Source, keys: GroupKeys) -> None:
        self.source, self.by, self.keys = source, keys.by, keys
        self._indexes: dict[Request, _Index] = {}

    def __reduce__(self) -> Any:
        return Partition, (self.source, self.keys)

    def wider(self, request: Request) -> Request:
        """The request, with the columns that make the groups."""
        return replace(request, labels=tuple(dict.fromkeys(request.labels + self.by)))

    def selector(self, request: Request, group: int) -> Callable[[Batch], Batch]:
        """A function that keeps one group's rows of a batch. It holds no source, so it pickles."""
        pairs = zip(self.by, self.keys.columns, strict=True)
        wanted = {name: key.levels[key.codes[group : group + 1]] for name, key in pairs}

        def select(batch: Batch) -> Batch:
            member = np.ones(batch.size, bool)
            for name, level in wanted.items():
                code = locate(batch.labels[name].levels, level)[0]
                member &= (batch.labels[name].codes == code) & (code >= 0)
            return take_rows(batch, np.flatnonzero(member), request)

        return select

    def batches(self, request: Request, group: int) -> list[Batch]:
        """One group's rows of a source in memory."""
        if request not in self._indexes:
            self._indexes[request] = list(self.source.each(self.wider(request), self._sorted))
        found = [
            (batch, order[slice(*np.searchsorted(groups, [group, group + 1]))])
            for batch, groups, order in self._indexes[request]
        ]
        found = [pair for pair in found if len(pair[1])] or found[:1]
        return [take_rows(batch, rows, request) for batch, rows in found]

    def _sorted(self, batch: Batch) -> tuple[Batch, np.ndarray, np.ndarray]:
        groups = self.keys.groups_of(batch)
        order = np.argsort(groups, kind="stable")
        return batch, groups[order], order


class GroupSource(Source):
    def __init__(self, partition: Partition, group: int, rows: int) -> None:
        self._partition, self._group, self._rows = partition, group, rows
        self.ordered = partition.source.ordered
        self._read_the_whole()

    def _read_the_whole(self) -> None:
        whole = self._partition.source
        self.in_memory, self.replayable = whole.in_memory, whole.replayable
        self.distributed = whole.distributed
        self._dealt: Callable[[], Iterable[Batch]] | None = None
        self._threads: int | None = None

    @contextmanager
    def reading(self, dealt: DealtRows, threads: int | None) -> Iterator[None]:
        """Within this, a pass reads only the group's own rows, and those on this machine."""
        self._dealt, self._threads = partial(dealt.batches, self._group), threads
        self.in_memory = dealt.in_memory or dealt.is_one_batch(self._group)
        self.replayable, self.distributed = True, False
        if self.in_memory:
            self._dealt = list(self._dealt()).copy
        try:
            yield
        finally:
            self._read_the_whole()

    def find(self, names: Sequence[str]) -> Source:
        whole = self._partition
        found = whole.source.find([*names, *whole.by])
        if found is whole.source:
            return self
        return GroupSource(Partition(found, whole.keys), self._group, self._rows)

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
        if self._dealt:
            pieces = (piece for batch in self._dealt() for piece in batch.cut(request))
            return ordered_map(function, pieces, self._threads)
        if self.in_memory:
            return map(function, whole.batches(request, self._group))
        select = whole.selector(request, self._group)
        return whole.source.each(whole.wider(request), lambda batch: function(select(batch)))

    def run(self, request: Request, fold: Fold[Batch, State]) -> State:
        if self.in_memory or self._dealt:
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
        return GroupSource(Partition(source, whole.keys), self._group, self._rows)
