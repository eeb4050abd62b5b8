"""Many small regressions at once, for groups and windows. Always in double-double.

Each regression's rows are shifted by one of those very rows, so no other row leaves a trace in it.
`sweep` solves them side by side. The sums come from `plain` for a small job, and from `compiled`,
which has the same functions, for a large one.
"""

from typing import Any

from betahat.numerics.batched import plain

_COMPILED_PRODUCTS = 1_000_000  # NumPy takes about 50 ms over this many


def worth_compiling(rows: int, systems: int, width: int) -> bool:
    return (rows + systems * width // 2) * width**2 // 2 > _COMPILED_PRODUCTS


def kernels(large: bool) -> Any:
    if not large:
        return plain
    from betahat.numerics.batched import compiled

    return compiled
