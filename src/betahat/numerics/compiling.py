"""How this package compiles with numba. Importing this module imports numba."""

import os
import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps
from numba.extending import register_jitable

from betahat.numerics import arithmetic

_CONFIG: Any = numba.config  # its settings are made at run time

for _function in (
    arithmetic.two_sum,
    arithmetic.renormalize,
    arithmetic.halves,
    arithmetic.two_product,
    arithmetic.add,
    arithmetic.accumulate,
    arithmetic.multiply,
    arithmetic.divide,
    arithmetic.square_root,
):
    register_jitable(error_model="numpy", forceinline=True)(_function)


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

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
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


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point on its first call, and keep the result on disk."""
    function.__qualname__ += f"_{_SOURCES:08x}"  # names the cached file
    with _jit_enabled():
        compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    compiled.compile = _jit_enabled()(compiled.compile)
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache can be written
        compiled._cache = _KernelCache(function)
    return compiled


def step(function: Callable[..., Any]) -> Any:
    """A part of a kernel. Only compiled code calls it, and it allocates no array."""
    return register_jitable(error_model="numpy", _nrt=False)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A step small enough to be merged into its caller."""
    return register_jitable(error_model="numpy", _nrt=False, forceinline=True)(function)
