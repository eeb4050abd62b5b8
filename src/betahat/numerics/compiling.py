"""How this package compiles with numba. Importing this module imports numba."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

from betahat.numerics import arithmetic

for _function in (
    arithmetic.two_sum,
    arithmetic.renormalize,
    arithmetic.halves,
    arithmetic.two_product,
    arithmetic.add,
    arithmetic.multiply,
    arithmetic.divide,
    arithmetic.square_root,
):
    register_jitable(error_model="numpy", forceinline=True)(_function)


# numba notices a change to a kernel's own file, but not to the steps that it takes from others.
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point on its first call, and keep the result on disk."""
    function.__qualname__ += f"_{_SOURCES:08x}"  # names the cached file
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        compiled.enable_caching()
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return compiled
    return compiled


def step(function: Callable[..., Any]) -> Any:
    """A part of a kernel. Only compiled code calls it, and it allocates no array."""
    return register_jitable(error_model="numpy", _nrt=False)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A step small enough to be merged into its caller."""
    return register_jitable(error_model="numpy", _nrt=False, forceinline=True)(function)
