"""How this package compiles with numba. Importing this module imports numba."""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from betahat.numerics import arithmetic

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


class _Cache(FunctionCache):
    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):  # a full disk need not stop a fit
            super().save_overload(*arguments)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point on its first call, and keep the result on disk."""
    function.__qualname__ += f"_{_SOURCES:08x}"  # names the cached file
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # neither the package's folder nor the user's cache can be written
        compiled._cache = _Cache(function)
    return compiled


def step(function: Callable[..., Any]) -> Any:
    """A part of a kernel. Only compiled code calls it, and it allocates no array."""
    return register_jitable(error_model="numpy", _nrt=False)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A step small enough to be merged into its caller."""
    return register_jitable(error_model="numpy", _nrt=False, forceinline=True)(function)
