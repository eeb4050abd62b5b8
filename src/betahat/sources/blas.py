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

HELPER = "betahat"  # how the names of our own threads start


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _limit_blas() -> Any:
    """A context manager that undoes the limit, which this call has already set."""
    return _libraries().limit(limits=1)


class _ProcessLimit:
    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), 0
        self._limit: Any = None
        self._setter: int | None = None

    def _keep(self, started: threading.Event, released: threading.Event) -> None:
        try:
            with _limit_blas() as self._limit:
                started.set()
                released.wait()
        finally:
            self._limit = None
            started.set()

    def _start_keeper(self) -> None:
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

    @contextmanager
    def held(self) -> Iterator[bool]:
        """Gives whether this thread set the limit itself, as the only one that could be fitting."""
        with self._lock:
            if alone := not self._holders and _is_alone():
                self._limit, self._setter = _limit_blas(), threading.get_ident()
            elif not self._holders:
                self._start_keeper()
            self._holders += 1
        try:
            yield self._setter == threading.get_ident()
        finally:
            with self._lock:
                self._holders -= 1
                if alone:
                    self.undo()
                if alone and self._holders:
                    self._start_keeper()
                elif not (alone or self._holders or sys.is_finalizing()):
                    self._released.set()
                    self._keeper.join()

    def undo(self) -> None:
        if self._limit is not None:
            with self._limit:
                self._limit = self._setter = None


def _is_alone() -> bool:
    caller = threading.current_thread()
    return all(each is caller or each.name.startswith(HELPER) for each in threading.enumerate())


_process_limit = _ProcessLimit()
_this_thread = threading.local()  # its `limited` is set within `same_bits`


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _process_limit.held() as own, nullcontext() if own else _limit_blas():
        yield


def limit_helper() -> None:
    """Hold one of our own threads to the limit for good. Call it within `one_blas_thread`."""
    if not hasattr(_this_thread, "for_good"):
        _this_thread.for_good = _limit_blas()


def same_bits(columns: int) -> AbstractContextManager[None]:
    """One thread, for so many columns that BLAS would share them out and round differently."""
    if columns < tuning.THREADED_COLUMNS or getattr(_this_thread, "limited", False):
        return nullcontext()
    return _for_one_call()


@contextmanager
def _for_one_call() -> Iterator[None]:
    with one_blas_thread():
        _this_thread.limited = True
        try:
            yield
        finally:
            _this_thread.limited = False


def _after_fork() -> None:
    """The fits that hold the limit do not run in the child."""
    global _process_limit
    _process_limit.undo()
    _this_thread.limited = False
    _process_limit = _ProcessLimit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
