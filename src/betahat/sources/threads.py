"""Ordered work on a pool of threads."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from betahat.sources.blas import limit_blas, one_blas_thread

Task = TypeVar("Task")
Result = TypeVar("Result")


@cache
def _allowed_cores() -> int:
    """The cores of the affinity and the quota. Reading those takes as long as a small fit."""
    from joblib import cpu_count

    return int(cpu_count())


def available_cores() -> int:
    """The cores that the affinity, a container's quota and OMP_NUM_THREADS allow."""
    asked, cores = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip(), _allowed_cores()
    return min(int(asked) or cores, cores) if asked.isdecimal() else cores


def ordered_map(
    function: Callable[[Task], Result], tasks: Iterable[Task], threads: int | None
) -> Generator[Result, None, None]:
    """Like `map`, on threads, drawing only a few tasks ahead of the results taken."""
    remaining = iter(tasks)
    first = list(itertools.islice(remaining, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    remaining = itertools.chain(iter((first.pop(0), first.pop())), remaining)
    workers = threads or available_cores()
    with one_blas_thread():
        if workers == 1:
            yield from map(function, remaining)
        else:
            yield from _pooled_map(function, remaining, workers)


def in_parts(work: Callable[[slice], None], count: int, step: int, threads: int | None) -> None:
    """Do `work` on each slice of `step` positions out of `count`."""
    list(ordered_map(work, (slice(at, at + step) for at in range(0, count, step)), threads))


@contextmanager
def standing_pool() -> Iterator[Callable[[Callable[[Any], Any], list[Any]], list[Any]]]:
    """A `map` on threads, for tasks that come again too often to start a pool each time."""
    from concurrent.futures import ThreadPoolExecutor

    helpers = available_cores() - 1

    def shared_map(function: Callable[[Any], Any], tasks: list[Any]) -> list[Any]:
        own = -(-len(tasks) // (1 + helpers))  # the calling thread's share
        others = pool.map(function, tasks[own:])
        return [*map(function, tasks[:own]), *others]

    with ThreadPoolExecutor(helpers or 1, "betahat") as pool:
        yield shared_map


def _pooled_map(
    function: Callable[[Task], Result], tasks: Iterator[Task], workers: int
) -> Iterator[Result]:
    """The results in order. The calling thread takes tasks too, as a new one is slow to start."""
    from concurrent.futures import Future, ThreadPoolExecutor

    pending: deque[tuple[Future[Result], list[Task]]] = deque()

    def run(held: list[Task]) -> Result:
        return function(held.pop())  # a task that is done no longer holds its rows

    def run_here(held: list[Task]) -> Future[Result]:
        future = Future[Result]()
        try:
            future.set_result(run(held))
        except Exception as error:  # raised in its turn, so that the first bad row is named
            future.set_exception(error)
        return future

    def oldest() -> Result:
        for at in range(len(pending)):
            if pending[0][0].done():
                break
            future, held = pending[at]
            if future.cancel():
                pending[at] = run_here(held), held
        return pending.popleft()[0].result()

    # A pool for each pass leaves no thread behind for a fork to lose.
    pool, interrupted = ThreadPoolExecutor(workers - 1, "betahat", limit_blas), False
    try:
        for held in ([task] for task in tasks):
            pending.append((pool.submit(run, held), held))
            if len(pending) >= 2 * workers:
                yield oldest()
        while pending:
            yield oldest()
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        pool.shutdown(wait=not interrupted, cancel_futures=True)
