"""An approximate Cholesky factor of a graph's Laplacian, as a preconditioner.

Eliminating a node joins all its neighbours to each other. That clique is replaced by a random tree
with the same expectation, so the graph never gains edges (Kyng and Sachdeva, 2016; Gao, Kyng and
Spielman, 2023). Chains and trees, where a diagonal preconditioner is slowest, come out exactly.
"""

from typing import Any

import numpy as np

from betahat.numerics.compiling import kernel, step
from betahat.numerics.kernels.panel import address_of
from betahat.numerics.kernels.simd import load_four, splat_four, store

_ROW = 32  # bytes in a row of four columns
_GOLDEN = 0.6180339887498949  # its multiples are evenly spread, and the same in every run


@step
def _sift(nodes: Any, weights: Any, root: int, count: int) -> None:
    while 2 * root + 1 < count:
        child = 2 * root + 1
        if child + 1 < count and weights[child + 1] > weights[child]:
            child += 1
        if weights[root] >= weights[child]:
            return
        nodes[root], nodes[child] = nodes[child], nodes[root]
        weights[root], weights[child] = weights[child], weights[root]
        root = child


@step
def _sort_by_weight(nodes: Any, weights: Any, count: int) -> None:
    """Heapsort: numba's own sorts take seconds to compile."""
    for root in range(count // 2 - 1, -1, -1):
        _sift(nodes, weights, root, count)
    for last in range(count - 1, 0, -1):
        nodes[0], nodes[last] = nodes[last], nodes[0]
        weights[0], weights[last] = weights[last], weights[0]
        _sift(nodes, weights, last - last, last)


@kernel
def _link(firsts: Any, graph: Any) -> None:
    heads, links, _, _ = graph
    for edge in range(len(firsts)):
        links[edge], heads[firsts[edge]] = heads[firsts[edge]], edge


@kernel
def _eliminate(graph: Any, scratch: Any, factor: Any, hidden: int, first: int) -> int:
    """Eliminate nodes from `first` on, and return the one at which the factor ran out of room.

    Each edge is in the list of its earlier end. A node's edges are reused for its tree.
    """
    heads, links, others, weights = graph
    totals, nodes, sizes, above = scratch
    starts, rows, shares, inverses = factor
    for node in range(first, len(heads)):
        count, edge = 0, heads[node]
        column = max(node - hidden, 0)
        at = starts[column]
        if at + len(nodes) > len(rows):
            return node
        while edge >= 0:
            if totals[others[edge]] == 0 and weights[edge] > 0:
                nodes[count] = others[edge]
                count += 1
            totals[others[edge]] += weights[edge]
            edge = links[edge]
        for i in range(count):
            sizes[i], totals[nodes[i]] = totals[nodes[i]], 0.0
        _sort_by_weight(nodes, sizes, count)
        total = 0.0
        for i in range(count - 1, -1, -1):
            above[i], total = total, total + sizes[i]
        if node >= hidden:
            for i in range(count):
                rows[at + i], shares[at + i] = nodes[i] - hidden, sizes[i] / total
            starts[column + 1] = at + count
            inverses[column] = 1 / total if count else 0.0

        edge, draw = heads[node], node * _GOLDEN
        for i in range(count - 1):
            draw = (draw + _GOLDEN) % 1
            low, high = i + 1, count - 1
            while low < high:
                middle = (low + high) // 2
                if above[middle] <= draw * above[i]:
                    high = middle
                else:
                    low = middle + 1
            earlier, following = min(nodes[i], nodes[low]), links[edge]
            others[edge], weights[edge] = max(nodes[i], nodes[low]), sizes[i] * (above[i] / total)
            links[edge], heads[earlier] = heads[earlier], edge
            edge = following
    return len(heads)


@kernel
def _substitute(factor: Any, values: int, pitch: int) -> None:
    starts, rows, shares, inverses = factor
    for node in range(len(inverses)):
        here = load_four(values + pitch * node)
        for at in range(starts[node], starts[node + 1]):
            there = values + pitch * rows[at]
            store(there, load_four(there) + splat_four(shares[at]) * here)
    for node in range(len(inverses) - 1, -1, -1):
        here = load_four(values + pitch * node) * splat_four(inverses[node])
        for at in range(starts[node], starts[node + 1]):
            here = here + splat_four(shares[at]) * load_four(values + pitch * rows[at])
        store(values + pitch * node, here)


class ApproximateCholesky:
    """Of the Laplacian on the nodes from `hidden` on, once those before are eliminated."""

    def __init__(
        self, ends: tuple[np.ndarray, np.ndarray], weights: np.ndarray, count: int, hidden: int
    ):
        degrees = np.bincount(ends[0], minlength=count) + np.bincount(ends[1], minlength=count)
        shown = count - hidden
        # Light nodes go first, and ties are scattered so that no long run is taken in order.
        self.order = np.argsort(degrees[hidden:] + np.arange(shown) * _GOLDEN % 1, kind="stable")
        self.ranks = np.argsort(self.order)
        ranks = np.concatenate([np.arange(hidden), hidden + self.ranks]).astype(np.int32)
        first, second = ranks[ends[0]], ranks[ends[1]]
        links = np.empty(len(weights), np.int64)
        graph = (np.full(count, -1), links, np.maximum(first, second), weights.astype(np.float64))
        _link(np.minimum(first, second), graph)
        del first, second
        scratch = (np.zeros(count), np.empty(shown, np.int32), np.empty(shown), np.empty(shown))
        starts, inverses = np.zeros(shown + 1, np.int64), np.zeros(shown)
        rows, shares, done = np.empty(4 * shown, np.int32), np.empty(4 * shown), 0
        while (
            done := _eliminate(graph, scratch, (starts, rows, shares, inverses), hidden, done)
        ) < count:
            rows, shares = np.resize(rows, 2 * len(rows)), np.resize(shares, 2 * len(rows))
        self.factor = (starts, rows, shares, inverses)

    def __call__(self, right: np.ndarray) -> np.ndarray:
        """An approximate solution that is zero at one node of each connected group.

        The columns are a multiple of four.
        """
        values, pitch = right.take(self.order, 0), 8 * right.shape[1]
        for at in range(0, pitch, _ROW):
            _substitute(self.factor, address_of(values) + at, pitch)
        return values.take(self.ranks, 0)
