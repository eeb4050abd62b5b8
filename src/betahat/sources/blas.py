"""BLAS held to one thread while our own threads fill the cores.

Some BLAS libraries have a limit for each thread. Others have one for the process, and threadpoolctl
lets only the thread that set it put it back. Overlapping fits end in any order, so that limit
belongs to a thread of its own, which lives from the start of the first fit to the end of the last.
Starting that thread takes as long as a small fit, so a call that nothing can overlap does without.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

from betahat.numerics import tuning


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def limit_blas() -> Any:
    """A context manager that undoes the limit, which this call has already set."""
    return _libraries().limit(limits=1)


class _ProcessLimit:
    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._limit: Any = None

    def _keep(self, started: threading.Event, released: threading.Event) -> None:
        try:
            with limit_blas() as self._limit:
                started.set()
                released.wait()
        finally:
            self._limit = None
            started.set()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                started, self._released = threading.Event(), threading.Event()
                self._keeper = threading.Thread(
                    target=self._keep, args=(started, self._released), daemon=True
                )
                try:
                    self._keeper.start()
                    started.wait()
                except BaseException:  # Ctrl-C
                    self._released.set()
                    raise
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders and not sys.is_finalizing():
                    self._released.set()
                    self._keeper.join()

    @contextmanager
    def held_alone(self) -> Iterator[None]:
        """The limit with no keeper, for a caller that is the process's only thread."""
        with limit_blas() as self._limit:
            self._holders += 1
            try:
                yield
            finally:
                self._holders, self._limit = self._holders - 1, None

    @property
    def is_free(self) -> bool:
        return not self._holders

    def undo_in_child(self) -> None:
        if self._limit is not None:
            with self._limit:
                pass


_process_limit = _ProcessLimit()
_this_thread = threading.local()  # its `limited` is set within `same_bits`


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _process_limit.held(), limit_blas():
        yield


def same_bits(columns: int) -> AbstractContextManager[None]:
    """One thread, for so many columns that BLAS would share them out and round differently."""
    if columns < tuning.THREADED_COLUMNS or getattr(_this_thread, "limited", False):
        return nullcontext()
    return _for_one_call()


@contextmanager
def _for_one_call() -> Iterator[None]:
    alone = threading.active_count() == 1 and _process_limit.is_free
    with _process_limit.held_alone() if alone else one_blas_thread():
        _this_thread.limited = True
        try:
            yield
        finally:
            _this_thread.limited = False


def _after_fork() -> None:
    """The fits that hold the limit do not run in the child."""
    global _process_limit
    _process_limit.undo_in_child()
    _this_thread.limited = False
    _process_limit = _ProcessLimit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
