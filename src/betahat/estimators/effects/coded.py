"""Rows with the number of each one's level in every effect: what all later passes read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from betahat.data.block import Block
from betahat.data.dataset import Dataset
from betahat.data.fold import State
from betahat.data.labels import Labels, LevelIndex
from betahat.data.rows import Rows
from betahat.errors import DataChanged
from betahat.numerics import tuning
from betahat.numerics.strip import Strip
from betahat.sources.threads import ordered_map

SINGLETON = "singleton"
_PASSES = 4


@dataclass(frozen=True, slots=True)
class CodedRows:
    rows: Rows
    codes: np.ndarray  # effects x rows, int32: the levels of all effects are numbered in one run
    labels: dict[str, Labels]  # of roles such as clusters, whose levels are numbers from zero

    def take(self, positions: np.ndarray) -> "CodedRows":
        labels = {name: each.take(positions) for name, each in self.labels.items()}
        return CodedRows(self.rows.subset(positions), self.codes.take(positions, 1), labels)

    def among(self, marked: np.ndarray) -> np.ndarray:
        """Whether each row has any of the marked levels."""
        return np.asarray(reduce(np.logical_or, map(marked.take, self.codes)))

    def with_columns(self, strips: tuple[Strip, ...], codes: np.ndarray) -> Rows:
        """The same rows with other columns, and with numbers for their labels."""
        rows = self.rows
        block = Block(
            rows.size,
            strips,
            (),
            rows.where,
            labels=self.labels,
            effect_codes=codes,
            time=rows.times,
            coords=tuple(map(rows.take, rows.block.coords)),
        )
        return Rows(block, rows.size, None, {}, rows.weights, rows.frequency)

    def pieces(self, width: int) -> Iterator["CodedRows"]:
        """Few enough rows at a time to hold `width` demeaned columns of them."""
        count = -(-self.rows.size * width // tuning.DEMEANED_CELLS)
        if count <= 1:
            return iter([self])
        return map(self.take, np.array_split(np.arange(self.rows.size), count))


@dataclass(frozen=True, slots=True)
class Numbering:
    """Numbers for levels that are the same in every batch. It keeps no reference to the data."""

    effects: dict[str, LevelIndex]
    roles: dict[str, LevelIndex]  # by column
    singletons: np.ndarray | None = None  # the levels of singleton rows, where there are any

    @property
    def spans(self) -> list[slice]:
        """Where each effect's levels are in the run of all."""
        ends = np.cumsum([0, *map(len, self.effects.values())]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def count(self) -> int:
        return sum(map(len, self.effects.values()))

    def code(self, rows: Rows) -> CodedRows:
        indexes = self.roles | self.effects
        found = {name: index.codes(rows.labels(name)) for name, index in indexes.items()}
        if any(codes.min(initial=0) < 0 for codes in found.values()):
            raise DataChanged
        effects = np.array([found[name] for name in self.effects])
        for span, codes in zip(self.spans, effects, strict=True):
            codes += span.start
        rows = replace(rows, block=replace(rows.block, labels={}))
        labels = {name: Labels(found[name], index.numbers) for name, index in self.roles.items()}
        return self.without_singletons(CodedRows(rows, effects, labels))

    def without_singletons(self, coded: CodedRows) -> CodedRows:
        if self.singletons is None:
            return coded
        kept = np.flatnonzero(~coded.among(self.singletons))
        if len(kept) == coded.rows.size:
            return coded
        shorter = coded.take(kept)
        count = coded.rows.dropped.get(SINGLETON, 0) + coded.rows.size - len(kept)
        shorter.rows.dropped = coded.rows.dropped | {SINGLETON: count}
        return shorter


@dataclass(frozen=True)
class CodedData:
    """Passes over coded rows. They read the source again, unless its batches are `held`."""

    data: Dataset
    numbering: Numbering
    size: int  # complete rows, which a stream could not tell beforehand
    held: list[CodedRows] = field(default_factory=list)
    width: int = 1  # of the columns that a pass makes, which sets the size of its pieces

    @property
    def work(self) -> int:
        """The rows of a plain fit that would gain as much from the compiled kernels."""
        return _PASSES * self.size

    def map(self, function: Callable[[Any], State], items: Iterable[Any]) -> Iterator[State]:
        """On as many threads of this machine as the source may use."""
        return ordered_map(function, items, getattr(self.data.source, "threads", None))

    def fold(
        self, start: Callable[[CodedRows], State], merge: Callable[[State, State], State]
    ) -> State:
        numbering, width = self.numbering, self.width

        def by_pieces(coded: CodedRows) -> State:
            return reduce(merge, map(start, coded.pieces(width)))

        if self.held:
            return reduce(merge, self.map(by_pieces, self.held))
        return self.data.fold(lambda rows: by_pieces(numbering.code(rows)), merge)
