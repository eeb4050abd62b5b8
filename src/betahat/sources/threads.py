"""Ordered work on a pool of threads."""

import itertools
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from betahat.sources.blas import HELPER, limit_helper, one_blas_thread

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Task = TypeVar("Task")
Result = TypeVar("Result")

_idle_pools: dict[int, list["ThreadPoolExecutor"]] = {}  # by their number of threads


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
def _borrowed(helpers: int) -> Iterator["ThreadPoolExecutor"]:
    """A pool for one pass. It then waits for the next, since threads are slow to start."""
    from concurrent.futures import ThreadPoolExecutor

    idle = _idle_pools.setdefault(helpers, [])
    try:
        pool = idle.pop()
    except IndexError:
        pool = ThreadPoolExecutor(helpers, HELPER)
    try:
        yield pool
    finally:
        idle.append(pool)


def _end_idle_pools() -> None:
    """A fork would lose their threads. A pool that is in use goes back to a list that is gone."""
    for helpers in list(_idle_pools):
        idle = _idle_pools.pop(helpers, [])
        with suppress(IndexError):
            while True:
                idle.pop().shutdown()


def _pooled_map(
    function: Callable[[Task], Result], tasks: Iterator[Task], workers: int
) -> Iterator[Result]:
    """The results in order. The calling thread takes tasks too, as another is slow to wake."""
    from concurrent.futures import Future, wait

    pending: deque[tuple[Future[Result], list[Task]]] = deque()

    def run(held: list[Task]) -> Result:
        limit_helper()
        return function(held.pop())  # a task that is done no longer holds its rows

    def run_here(held: list[Task]) -> Future[Result]:
        future = Future[Result]()
        try:
            future.set_result(function(held.pop()))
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

    with _borrowed(workers - 1) as pool:
        try:
            for held in ([task] for task in tasks):
                pending.append((pool.submit(run, held), held))
                if len(pending) >= 2 * workers:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            running = [future for future, _ in pending if not future.cancel()]
            if running and not isinstance(sys.exception(), KeyboardInterrupt):
                wait(running)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_idle_pools, after_in_child=_idle_pools.clear)
