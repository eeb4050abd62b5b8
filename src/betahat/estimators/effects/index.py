"""Numbers for an effect's levels that are the same in every batch."""

from functools import cached_property
from itertools import count, repeat
from typing import Any

import numpy as np

from betahat.data.labels import Labels, factorize, locate, unite

_DENSE_SPAN = 8  # integers that span at most this many times their count are found by a table


class LevelIndex:
    """Finds labels among millions of levels, in time that depends only on the labels' number."""

    def __init__(self, levels: np.ndarray) -> None:
        self.levels = levels  # sorted, unless they are text

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return LevelIndex, (self.levels,)

    def __len__(self) -> int:
        return len(self.levels)

    @cached_property
    def _by_text(self) -> dict[Any, int]:
        return dict(zip(self.levels.tolist(), range(len(self)), strict=True))

    @cached_property
    def _by_offset(self) -> np.ndarray | None:
        levels = self.levels
        if levels.dtype != np.int64 or int(levels[-1]) - int(levels[0]) >= _DENSE_SPAN * len(self):
            return None
        table = np.full(levels[-1] - levels[0] + 1, -1, np.int32)
        table[levels - levels[0]] = np.arange(len(self))
        return table

    def find(self, wanted: np.ndarray) -> np.ndarray:
        """The position of each of `wanted`, or -1."""
        levels = self.levels
        if wanted.dtype.kind == "i" and levels.dtype == np.int64:
            wanted = wanted.astype(np.int64, copy=False)
        if wanted.dtype != levels.dtype or wanted is levels or not len(levels):
            return locate(levels, wanted)
        if levels.dtype.kind == "O":
            positions = map(self._by_text.get, wanted.tolist(), repeat(-1))
            return np.fromiter(positions, np.intp, len(wanted))
        if self._by_offset is not None:
            near = wanted.clip(levels[0], levels[-1])
            return np.where(near == wanted, self._by_offset[near - levels[0]], -1)
        nearest = np.searchsorted(levels, wanted).clip(max=len(levels) - 1)
        return np.where(levels[nearest] == wanted, nearest, -1)

    def codes(self, labels: Labels) -> np.ndarray:
        """Each row's level, or -1 where its label is missing or is not among the levels."""
        if len(labels.levels) > 2 * len(labels.codes):
            labels = labels.used()
        return np.append(self.find(labels.levels), -1).astype(np.int32).take(labels.codes)


def pooled(pieces: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct levels, ordered as LevelIndex needs, and where each piece's are among them."""
    if len({piece.dtype for piece in pieces}) > 1:
        levels = pieces[0]
        for piece in pieces[1:]:
            levels, _ = unite(levels, piece)
        pieces = [levels[locate(levels, piece)] for piece in pieces]
    every = np.concatenate(pieces)
    if every.dtype.kind == "O":
        seen: dict[Any, int] = {}
        firsts = np.fromiter(map(seen.setdefault, every.tolist(), count()), np.intp, len(every))
        found = factorize(firsts)
        return every[found.levels], found.codes
    found = factorize(every.astype(np.int64, copy=False) if every.dtype.kind == "i" else every)
    return found.levels, found.codes
