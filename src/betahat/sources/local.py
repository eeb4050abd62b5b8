"""Sources on this machine: tasks that each make one batch, run in order on threads."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Self

from betahat.core.batch import Batch, Request
from betahat.core.fold import Fold, Source, State
from betahat.sources.threads import ordered_map

Task = Callable[[], Batch]

_BATCH_CELLS = 2_000_000
_FEWEST_ROWS, _MOST_ROWS = 12_500, 262_144
_CELLS_WORTH_THREADS = 300_000


def row_ranges(rows: int, width: int) -> list[tuple[int, int]]:
    """Equal batches for data in memory. Only the shape decides, so any thread count agrees."""
    if rows * width < _CELLS_WORTH_THREADS:
        return [(0, rows)]
    target = min(max(_BATCH_CELLS // width, _FEWEST_ROWS), _MOST_ROWS)
    count = 2 * -(-rows // (2 * target))
    size = -(-rows // count)
    return [(start, min(start + size, rows)) for start in range(0, rows, size)]


class LocalSource(Source):
    threads: int | None = None  # None: every core
    progress: bool | None = None  # None: on long work, in a terminal or notebook

    @abstractmethod
    def tasks(self, request: Request) -> Iterable[Task]:
        """One task at least, in row order. They are drawn on one thread and run on any."""

    def using(self, threads: int | None, progress: bool | None) -> Self:
        configured = copy.copy(self)
        configured.threads, configured.progress = threads, progress
        return configured

    def each(self, request: Request, function: Callable[[Batch], State]) -> Iterator[State]:
        return ordered_map(lambda task: function(task()), self.tasks(request), self.threads)

    def run(self, request: Request, fold: Fold[Batch, State]) -> State:
        return reduce(fold.merge, self.each(request, fold.start))
