"""Ordered work on a pool of threads."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import cache
from typing import TypeVar

from betahat.sources.blas import limit_blas, one_blas_thread

Task = TypeVar("Task")
Result = TypeVar("Result")


@cache
def _allowed_cores() -> int:
    """Asked once, since reading a container's quota takes as long as a small fit."""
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


def _pooled_map(
    function: Callable[[Task], Result], tasks: Iterator[Task], workers: int
) -> Iterator[Result]:
    from concurrent.futures import Future, ThreadPoolExecutor

    pending: deque[Future[Result]] = deque()
    # A pool for each pass leaves no thread behind for a fork to lose.
    pool, interrupted = ThreadPoolExecutor(workers, "betahat", limit_blas), False
    try:
        for task in tasks:
            pending.append(pool.submit(function, task))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except KeyboardInterrupt:
        interrupted = True
        raise
    finally:
        pool.shutdown(wait=not interrupted, cancel_futures=True)
