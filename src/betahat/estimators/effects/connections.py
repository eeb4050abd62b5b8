"""Groups of connected levels. Each group beyond the first makes one level redundant."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

_FIRST_ENTRIES = 4096
_FEW_STEPS = 5  # from one level, in which a well-mixed panel reaches all


class Components(NamedTuple):
    """Of two effects: the group of each of their levels, or -1 for one that has no rows."""

    number: int
    by_level: dict[int, np.ndarray]  # by effect


def connect(pair: tuple[int, int], table: Any, used: np.ndarray) -> Components:
    """The columns that a row of the table meets are connected. `used` marks those that have any."""
    (rows, columns), starts = table.shape, table.indptr
    filled, entries = starts[1:] > starts[:-1], max(_FIRST_ENTRIES, 16 * columns)
    # A few rows connect a well-mixed panel, and then the others can change nothing.
    while True:
        some = min(int(np.searchsorted(starts, min(entries, table.nnz))), rows)
        met = table.indices[: starts[some]]
        anchors = np.repeat(
            met[starts[:some][filled[:some]]], np.diff(starts[: some + 1])[filled[:some]]
        )
        count, numbers = _groups(anchors, met, used)
        if count == 1 or entries >= table.nnz:
            break
        entries *= 8
    of_columns, of_rows = np.full(columns, -1, np.int32), np.full(rows, -1, np.int32)
    of_columns[used] = numbers
    of_rows[filled] = of_columns[table.indices[starts[:-1][filled]]]
    return Components(count, dict(zip(pair, (of_rows, of_columns), strict=True)))


def _groups(
    first: np.ndarray, second: np.ndarray, used: np.ndarray
) -> tuple[int, np.ndarray | int]:
    """How many groups some edges make of the `used` nodes, and the group of each."""
    reached = np.zeros(len(used), bool)
    reached[first[:1]] = True
    for _ in range(_FEW_STEPS):  # far cheaper than SciPy's checks of its input
        reached[second[reached.take(first)]] = True
        reached[first[reached.take(second)]] = True
        if np.array_equal(reached, used):
            return 1, 0
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    apart = first != second
    edges = (np.ones(np.count_nonzero(apart), bool), (first[apart], second[apart]))
    found = connected_components(sparse.coo_array(edges, 2 * used.shape), directed=False)[1]
    distinct, numbers = np.unique(found[used], return_inverse=True)
    return len(distinct), numbers


def spanning_tree(
    effects: Collection[int], groups: Mapping[tuple[int, int], Components]
) -> list[tuple[int, int, Components]]:
    """Each effect after the first, with the earlier one that makes most of its levels redundant."""
    between = {**groups, **{pair[::-1]: found for pair, found in groups.items()}}
    waiting = sorted(effects)
    joined, waiting, tree = waiting[:1], waiting[1:], []
    while waiting:
        pairs = ((child, parent) for child in waiting for parent in joined)
        child, parent = max(pairs, key=lambda pair: between[pair].number)
        tree.append((child, parent, between[child, parent]))
        joined.append(child)
        waiting.remove(child)
    return tree


def redundant_levels(effects: Collection[int], groups: Mapping[tuple[int, int], Components]) -> int:
    """Exact for two effects. With more, a relation that needs three of them is not counted."""
    return sum(found.number - 1 for _, _, found in spanning_tree(effects, groups))
