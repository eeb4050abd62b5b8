"""Groups of connected levels. Each group beyond the first makes one level redundant."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

_FIRST_ENTRIES = 4096


class Components(NamedTuple):
    """Of two effects: the group of each of their levels, or -1 for one that has no rows."""

    number: int
    by_level: dict[int, np.ndarray]  # by effect


def connect(pair: tuple[int, int], table: Any, used: np.ndarray) -> Components:
    """The columns that a row of the table meets are connected. `used` marks those that have any."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    (rows, columns), starts = table.shape, table.indptr
    filled, entries = starts[1:] > starts[:-1], max(_FIRST_ENTRIES, 16 * columns)
    # A few rows connect a well-mixed panel, and then the others can change nothing.
    while True:
        some = min(int(np.searchsorted(starts, min(entries, table.nnz))), rows)
        met = table.indices[: starts[some]]
        anchors = np.repeat(
            met[starts[:some][filled[:some]]], np.diff(starts[: some + 1])[filled[:some]]
        )
        apart = anchors != met
        edges = (np.ones(np.count_nonzero(apart), bool), (anchors[apart], met[apart]))
        found = connected_components(sparse.coo_array(edges, (columns, columns)), directed=False)[1]
        distinct, numbers = np.unique(found[used], return_inverse=True)
        if len(distinct) == 1 or entries >= table.nnz:
            break
        entries *= 8
    of_columns, of_rows = np.full(columns, -1, np.int32), np.full(rows, -1, np.int32)
    of_columns[used] = numbers
    of_rows[filled] = of_columns[table.indices[starts[:-1][filled]]]
    return Components(len(distinct), dict(zip(pair, (of_rows, of_columns), strict=True)))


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
