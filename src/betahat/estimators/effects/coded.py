"""The rows of a fit with each one's levels found: what every pass after the first reads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, pairwise
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.design import Design
from betahat.data.fold import Fold, Source, State
from betahat.data.labels import LevelIndex
from betahat.data.rows import Rows, complete_rows
from betahat.estimators.sample import changed
from betahat.numerics import tuning
from betahat.sources.threads import ordered_map

SINGLETON = "singleton"


@dataclass(frozen=True, slots=True)
class CodedRows:
    part: Rows
    codes: np.ndarray  # effects x rows, int32: the levels of all effects are numbered in one run
    clusters: np.ndarray  # cluster columns x rows, int32: each column's are numbered from zero

    def take(self, rows: np.ndarray) -> "CodedRows":
        part = self.part
        weights, frequency = (w if w is None else w[rows] for w in (part.weights, part.frequency))
        subset = replace(part.subset(rows), weights=weights, frequency=frequency)
        return CodedRows(subset, self.codes.take(rows, 1), self.clusters.take(rows, 1))

    def among(self, marked: np.ndarray) -> np.ndarray:
        """Whether each row has any of the marked levels."""
        return np.asarray(reduce(np.logical_or, map(marked.take, self.codes)))

    def pieces(self, width: int) -> Iterator["CodedRows"]:
        count = -(-self.part.size * width // tuning.DEMEANED_CELLS)
        if count <= 1:
            return iter([self])
        return map(self.take, np.array_split(np.arange(self.part.size), count))


@dataclass(frozen=True, slots=True)
class Levels:
    """The levels of a design's effects. It can travel to a worker."""

    design: Design
    indexes: tuple[LevelIndex, ...]
    clusters: tuple[LevelIndex, ...]
    alone: np.ndarray | None = None  # the levels of singleton rows, where there are any

    @property
    def spans(self) -> list[slice]:
        ends = np.cumsum([0, *map(len, self.indexes)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def count(self) -> int:
        return sum(map(len, self.indexes))

    def place(self, batch: Batch) -> CodedRows:
        return self.place_part(complete_rows(self.design.encode(batch), self.design))

    def place_part(self, part: Rows) -> CodedRows:
        names, block = self.design.effects + self.design.roles.cluster, part.block
        indexes = dict(zip(names, self.indexes + self.clusters, strict=True))
        found = {name: index.codes(part.labels(name)) for name, index in indexes.items()}
        every, count = np.array([found[name] for name in names]), len(self.indexes)
        if every.min(initial=0) < 0:
            raise changed()
        for span, codes in zip(self.spans, every, strict=False):
            codes += span.start
        part = replace(part, block=replace(block, labels={}))
        return self.without_singletons(CodedRows(part, every[:count], every[count:]))

    def without_singletons(self, placed: CodedRows) -> CodedRows:
        if self.alone is None:
            return placed
        kept = np.flatnonzero(~placed.among(self.alone))
        if len(kept) == placed.part.size:
            return placed
        shorter = placed.take(kept)
        count = placed.part.dropped.get(SINGLETON, 0) + placed.part.size - len(kept)
        shorter.part.dropped = placed.part.dropped | {SINGLETON: count}
        return shorter


@dataclass(frozen=True)
class CodedData(Source):
    """A source whose batches are CodedRows rows, in pieces that stay small at `width` columns.

    It reads the rows again for each pass, unless it was given them to hold.
    """

    source: Source
    levels: Levels
    size: int  # complete rows, which a stream could not tell beforehand
    held: list[CodedRows] | None = None
    width: int = 1

    @property
    def distributed(self) -> bool:  # type: ignore[override]
        return self.source.distributed

    @property
    def ordered(self) -> bool:  # type: ignore[override]
        return self.source.ordered

    @property
    def rows(self) -> int:
        return self.size

    @property
    def columns(self) -> tuple[str, ...]:
        return self.source.columns

    def find(self, names: Sequence[str]) -> Source:
        return replace(self, source=self.source.find(names))

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        return self.source.kinds(names)

    def sorted_by(self, name: str, request: Request) -> Source:
        return replace(self, source=self.source.sorted_by(name, request))

    def map(self, function: Callable[[Any], State], items: Iterable[Any]) -> Iterator[State]:
        """On as many threads of this machine as the source may use."""
        return ordered_map(function, items, getattr(self.source, "threads", None))

    def run(self, request: Request, fold: Fold[Any, State]) -> State:
        start = partial(_fold_pieces, fold, self.width)
        if self.held is not None:
            return reduce(fold.merge, self.map(start, self.held))
        place = self.levels.place
        return self.source.run(request, Fold(lambda batch: start(place(batch)), fold.merge))

    def each(self, request: Request, function: Callable[[Any], State]) -> Iterator[State]:
        place, width = self.levels.place, self.width
        batches = self.source.each(
            request, lambda batch: list(map(function, place(batch).pieces(width)))
        )
        return chain.from_iterable(batches)

    def fold(
        self, start: Callable[[CodedRows], State], merge: Callable[[State, State], State]
    ) -> State:
        return self.run(self.levels.design.request, Fold(start, merge))


def _fold_pieces(fold: Fold[CodedRows, State], width: int, placed: CodedRows) -> State:
    return reduce(fold.merge, map(fold.start, placed.pieces(width)))
