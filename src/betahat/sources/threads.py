"""Ordered work on a pool of threads."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _BlasLimit:
    """Holds BLAS to one thread while any pool runs. The setting is shared by the whole process."""

    def __init__(self) -> None:
        self._controller: Any = None
        self._limiter: Any = None
        self.reset()

    def reset(self) -> None:
        self._lock, self._holders = threading.Lock(), 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if self._controller is None:
                from threadpoolctl import ThreadpoolController

                self._controller = ThreadpoolController().select(user_api="blas")
            if not self._holders:
                self._limiter = self._controller.limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limiter.restore_original_limits()


blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=blas_limit.reset)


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
    with blas_limit.held():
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
    pool, interrupted = ThreadPoolExecutor(workers, "betahat"), False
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
