"""How this package compiles with numba. Importing this module imports numba."""

import gc
import os
import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import add_symbol
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from betahat.numerics.steps import ShortPipeline, call_by_symbol, inline, step
from betahat.terminal import passing_notice

__all__ = ["inline", "kernel", "shared", "step"]

_CONFIG: Any = numba.config  # its settings are made at run time
_NOTICE = "betahat is compiling its kernels. This takes a few seconds, once."

# numba notices a change to a kernel's own file, but not to the steps that it takes from others.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))


# A child that is forked while another thread compiles would wait for that thread for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _CheckedFiles(IndexDataCacheFile):
    """Machine code with a checksum, since a damaged byte in it would crash or miscalculate."""

    def save(self, key: Any, data: Any) -> None:
        stored = dumps(data)
        super().save(key, (stored, zlib.crc32(stored)))

    def load(self, key: Any) -> Any:
        stored, checksum = super().load(key) or (b"", None)
        return pickle.loads(stored) if zlib.crc32(stored) == checksum else None


class _KernelCache(FunctionCache):
    """A cache whose failure costs a compilation, and never the fit."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _CheckedFiles

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # numba's own method first imports all that compiling needs, which takes ten times as
            # long as the loading. Machine code needs only the runtime that allocates arrays.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # a damaged pickle fails in any way at all
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that cannot be replaced
            super().save_overload(*arguments)


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for the user's own functions: our kernels have no interpreted form."""
    with global_compiler_lock:
        disabled, _CONFIG.DISABLE_JIT = _CONFIG.DISABLE_JIT, False
        try:
            yield
        finally:
            _CONFIG.DISABLE_JIT = disabled


@contextmanager
def _compiling() -> Iterator[None]:
    """Say why the call waits, and hold off the collector, which would slow numba by a fifth."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with passing_notice(_NOTICE):
            yield
    finally:
        if collecting:
            gc.enable()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point on its first call, and keep the result on disk."""
    function.__qualname__ += f"_{_SOURCES:08x}"  # names the cached file
    with _jit_enabled():
        compiled: Any = numba.njit(nogil=True, error_model="numpy", pipeline_class=ShortPipeline)(
            function
        )
    compiled.targetoptions["no_cfunc_wrapper"] = True
    compiled.compile = _jit_enabled()(compiled.compile)
    compiled._compiler.compile = _compiling()(compiled._compiler.compile)  # after a cache miss
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache can be written
        compiled._cache = _KernelCache(function)
    return compiled


def shared(function: Callable[..., None], *kinds: Any) -> Callable[[], None]:
    """Make a large step a kernel of its own, so that it is compiled once for all that call it.

    Returns what loads it, which must be called before any of those is.
    """
    compiled, symbol = kernel(function), f"betahat_{function.__name__}_{_SOURCES:08x}"
    call_by_symbol(function, symbol, kinds)

    @cache
    def load() -> None:
        with global_compiler_lock:  # so that no fork finds LLVM's own lock held
            compiled.compile(kinds)
            result = compiled.overloads[kinds]
            add_symbol(symbol, result.library.get_pointer_to_function(result.fndesc.llvm_func_name))

    return load
