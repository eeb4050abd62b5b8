"""Many small regressions at once, for groups and windows. Always in double-double.

Each regression's rows are shifted by one of those very rows, so no other row leaves a trace in it.
`sweep` solves them side by side. The sums come from `plain` for a small job, and from `compiled`,
which has the same functions, for a large one. `few_groups` sums a few long groups faster still.
"""

from typing import Any

from betahat.numerics.batched import plain


def kernels(large: bool) -> Any:
    """The module `compiled` or `plain`. `tuning.worth_compiling_many` says what is large."""
    if not large:
        return plain
    from betahat.numerics.batched import compiled

    return compiled
