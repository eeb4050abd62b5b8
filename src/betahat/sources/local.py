"""Sources on this machine: tasks that each make one batch, run in order on threads."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial, reduce
from typing import Any, NoReturn, Self

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Fold, Source, State
from betahat.data.labels import Labels, spell
from betahat.errors import BetahatError
from betahat.numerics import tuning
from betahat.sources.fingerprint import Coverage, Fingerprint, History
from betahat.sources.progress import ProgressBar
from betahat.sources.threads import ordered_map

Task = Callable[[], Batch]

_FIX_THE_ORDER = "Fit it again, on a copy or with a fixed order (ORDER BY)."


def batch_rows(width: int) -> int:
    return min(max(tuning.BATCH_CELLS // width, tuning.FEWEST_BATCH_ROWS), tuning.MOST_BATCH_ROWS)


def row_ranges(rows: int, width: int, labelled: int = 0) -> list[tuple[int, int]]:
    """Equal batches for data in memory. Only the shape decides, so any thread count agrees."""
    # With so few rows, the moments of a second batch would outweigh the data.
    if rows <= width or not tuning.worth_threading(rows, width, labelled):
        return [(0, rows)]
    count = 2 * -(-rows // (2 * batch_rows(width)))
    size = -(-rows // count)
    return [(start, min(start + size, rows)) for start in range(0, rows, size)]


def already_read() -> BetahatError:
    return BetahatError(
        "This needs another pass over the rows, but they came from a stream, which can be read "
        "only once. Fit on data that can be read again: a file, a table or a list of frames. "
        "Residuals, diagnostics and comparisons need that; a robust covariance can instead be "
        "asked for in the fit itself."
    )


class LocalSource(Source):
    threads: int | None = None  # None: every core
    progress: bool | None = None  # None: on long work, in a terminal or notebook
    checksum: Coverage | None = None  # how later passes are compared, beyond their row count
    is_query = False  # running again is costly, and may give the rows in another order
    history: History  # shared with copies

    def __new__(cls, *_args: Any, **_options: Any) -> Self:
        source = super().__new__(cls)
        source.history = History(_FIX_THE_ORDER) if cls.is_query else History()
        return source

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        picklable = self.replayable and not self.is_query
        return super().__reduce_ex__(protocol) if picklable else (UnpicklableSource, ())

    @abstractmethod
    def tasks(self, request: Request) -> Iterable[Task]:
        """The tasks that make the batches: one at least, in row order, to run on any thread."""

    def using(self, threads: int | None, progress: bool | None) -> Self:
        configured = self.__copy__()
        configured.threads, configured.progress = threads, progress
        return configured

    def each(self, request: Request, function: Callable[[Batch], State]) -> Iterator[State]:
        if request.most_rows is None:
            return self.each_uncut(request, function)
        return self._each_piece(request, function)

    def _each_piece(self, request: Request, function: Callable[[Batch], State]) -> Iterator[State]:
        lists = self.each_uncut(request, lambda batch: list(map(function, batch.cut(request))))
        with closing(lists):
            for results in lists:
                yield from results

    def each_uncut(
        self, request: Request, function: Callable[[Batch], State]
    ) -> Generator[State, None, None]:
        """The function's result on each task's batch, which is not cut to `request.most_rows`."""
        history, checksum = self.history, self.checksum
        if history.begun and not self.replayable:
            raise already_read()
        history.begun = True
        dayfirst = partial(self._dayfirst, {}) if self.replayable and not self.is_query else None

        def work(numbered: tuple[int, Task]) -> tuple[int, State]:
            batch = numbered[1]()
            batch.dayfirst = dayfirst
            if checksum:
                history.check_batch(numbered[0], Fingerprint.in_order(batch, checksum))
            return batch.size, function(batch)

        bar, rows, finished = ProgressBar(self.progress, lambda: self.rows), 0, False
        tasks = self.tasks(request)
        results = ordered_map(work, enumerate(tasks), self.threads)
        try:
            for size, result in results:
                rows += size
                bar.show(rows)
                yield result
            finished = True
        finally:
            # A traceback would keep these alive, and with them a pool, a file or a cursor.
            results.close()
            if isinstance(tasks, Generator):
                tasks.close()
            bar.close(rows, finished)
        history.check_pass(Fingerprint(rows, {}))

    def _dayfirst(self, known: dict[str, bool | None], name: str) -> bool | None:
        """Whether a text column's dates start with the day, by its first rows that show it."""
        from betahat.data.dates import day_comes_first
        from betahat.data.strings import strings

        if name not in known:
            columns = (task().values[name] for task in self.tasks(Request((name,))))
            texts = (each.used().levels for each in columns if isinstance(each, Labels))
            known[name] = day_comes_first(map(strings, map(spell, texts)))
        return known[name]

    def run(self, request: Request, fold: Fold[Batch, State]) -> State:
        def start(batch: Batch) -> State:
            return reduce(fold.merge, map(fold.start, batch.cut(request)))

        return reduce(fold.merge, self.each_uncut(request, start))


class UnpicklableSource(LocalSource):
    """What a stream, a query, an engine's frame or a device's array is pickled as."""

    def _refuse(self) -> NoReturn:
        raise BetahatError(
            "This needs the rows, but they came from a stream, a query, Dask, Spark or a device, "
            "which a pickle or a copy leaves behind. Fit again here."
        )

    def find(self, names: Sequence[str]) -> Source:
        self._refuse()

    @property
    def columns(self) -> tuple[str, ...]:
        self._refuse()

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        self._refuse()

    def tasks(self, request: Request) -> Iterable[Task]:
        self._refuse()
