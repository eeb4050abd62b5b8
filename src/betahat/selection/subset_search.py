"""The best set of terms of each size, from a triangular factor of [X y].

Branch and bound decides on one term at a time. A node holds the factor of the undecided columns
and y, less their projections on the chosen ones. Its last entry squared is the least RSS that any
descendant can reach (Furnival and Wilson, 1974). Only orthogonal transformations are used, so the
errors are those of a QR decomposition. Thousands of nodes advance together, along the last axis.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from betahat.selection.factor import triangular

_CELLS = 200_000  # of the factors that advance together


@dataclass(frozen=True, slots=True)
class SubsetProblem:
    """Minimise nobs * log(RSS) + penalty * rank."""

    factor: np.ndarray  # upper triangular, for columns of unit length; y is the last
    widths: list[int]  # each term's columns, which are adjacent
    needs: list[list[int]]  # the earlier terms without which a term may not enter
    nobs: int
    penalty: float
    deficiency: int  # how many columns are aliased when every term is in
    tolerance: float  # a column no longer than this is aliased
    floor: float  # any RSS below this is zero

    def score(self, rss: np.ndarray | float, rank: np.ndarray | int) -> np.ndarray:
        return self.nobs * np.log(np.maximum(rss, self.floor)) + self.penalty * rank

    @property
    def spans(self) -> list[slice]:
        return [slice(a, b) for a, b in itertools.pairwise(np.cumsum([0, *self.widths]))]


class BestSets:
    """The best set yet seen of each size."""

    def __init__(self, terms: int) -> None:
        self.chosen = np.zeros((terms + 1, terms), bool)
        self.scores = np.full(terms + 1, np.inf)
        self.rss = np.zeros(terms + 1)
        self.ranks = np.zeros(terms + 1, int)

    def offer(self, problem: SubsetProblem, chosen: np.ndarray, rss: float, rank: int) -> None:
        size, score = int(chosen.sum()), problem.score(rss, rank)
        if score < self.scores[size]:
            self.chosen[size], self.scores[size] = chosen, score
            self.rss[size], self.ranks[size] = rss, rank


def stepwise(problem: SubsetProblem) -> BestSets:
    """The better of forward selection and, where no column is aliased, backward elimination."""
    best_sets = BestSets(len(problem.widths))
    _walk(problem, best_sets, problem.factor.copy(), forward=True)
    if not problem.deficiency:
        # Dropping a term from a regression adds it to one on the columns of R^-T.
        dual = problem.factor[:-1].copy()
        dual[:, :-1] = np.linalg.inv(dual[:, :-1]).T
        _walk(problem, best_sets, dual, forward=False)
    return best_sets


def _walk(problem: SubsetProblem, best_sets: BestSets, columns: np.ndarray, forward: bool) -> None:
    """Move the best term at each step, and project it out of the other columns."""
    spans, count = problem.spans, len(problem.widths)
    waits = np.zeros((count, count), bool)  # term i cannot move until term j has
    for term, needed in enumerate(problem.needs):
        (waits if forward else waits.T)[term, needed] = True
    starts, wide = [span.start for span in spans], np.array(problem.widths) > 1
    tolerance = problem.tolerance if forward else 0.0
    rss, rank = (1.0, 0) if forward else (problem.factor[-1, -1] ** 2, len(problem.factor) - 1)
    left, sign = np.ones(count, bool), 1 if forward else -1
    while True:
        if forward:
            rss = columns[:, -1] @ columns[:, -1]
        best_sets.offer(problem, left != forward, rss, rank)
        ready = left & ~waits[:, left].any(1)
        if not ready.any():
            return
        squares = np.einsum("ij,ij->j", columns, columns)[starts]
        ranks = (squares > tolerance**2).astype(int)
        gains = ranks * (columns[:, -1] @ columns)[starts] ** 2 / (squares + 1e-300)
        for term in np.flatnonzero(ready & wide).tolist():
            basis = _basis(columns[:, spans[term]], tolerance)
            gains[term], ranks[term] = ((columns[:, -1] @ basis) ** 2).sum(), basis.shape[1]
        scores = problem.score(rss - sign * gains, sign * ranks)
        term = int(np.where(ready, scores, np.inf).argmin())
        basis = _basis(columns[:, spans[term]], tolerance)
        columns -= basis @ (basis.T @ columns)
        rss, rank, left[term] = rss - sign * gains[term], rank + sign * basis.shape[1], False


def _basis(columns: np.ndarray, tolerance: float) -> np.ndarray:
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > tolerance]


def exhaustive(problem: SubsetProblem) -> BestSets:
    """The best of all sets of each size."""
    best_sets = stepwise(problem)
    order = _search_order(problem, best_sets)
    spans = problem.spans
    columns = [j for term in order for j in range(spans[term].start, spans[term].stop)]
    factor = triangular(problem.factor[:, [*columns, -1]])
    none = np.zeros(1, np.int32)
    _Search(problem, best_sets, order).descend(0, factor[:, :, None], none, none)
    return best_sets


def _search_order(problem: SubsetProblem, best_sets: BestSets) -> list[int]:
    """Wide terms first, to keep deep nodes small; then those that matter most, to prune early."""
    popularity = best_sets.chosen.sum(0)
    order: list[int] = []
    for term in sorted(
        range(len(problem.widths)),
        key=lambda t: (-int(problem.widths[t]).bit_length(), -popularity[t]),
    ):
        pending = [term]
        while pending:
            lacking = [needed for needed in problem.needs[pending[-1]] if needed not in order]
            if lacking:
                pending.append(lacking[0])
            elif (ready := pending.pop()) not in order:
                order.append(ready)
    return order


class _Search:
    """Each node has a factor, a rank, and a mask with one bit for each chosen term."""

    def __init__(self, problem: SubsetProblem, best_sets: BestSets, order: list[int]) -> None:
        self.problem, self.best_sets, self.order = problem, best_sets, order
        widths = np.array(problem.widths)[order]
        # By depth, the least that adding one, two... of the undecided terms can cost.
        self.costs = [
            problem.penalty * (np.sort(widths[depth:]).cumsum() - problem.deficiency).clip(0)
            for depth in range(len(order))
        ]

    def descend(
        self, depth: int, factors: np.ndarray, ranks: np.ndarray, masks: np.ndarray
    ) -> None:
        problem = self.problem
        if depth == len(self.order):
            return
        scores, costs = self.best_sets.scores, self.costs[depth]
        limits = [(scores[size + 1 :][: len(costs)] - costs).max() for size in range(depth + 1)]
        bounds = problem.score(factors[-1, -1] ** 2, ranks)
        alive = np.flatnonzero(bounds < np.array(limits)[np.bitwise_count(masks)])
        step = max(_CELLS // len(factors) ** 2, 1)
        for start in range(0, len(alive), step):
            some = alive[start : start + step]
            self._branch(depth, factors.take(some, 2), ranks[some], masks[some])

    def _branch(
        self, depth: int, factors: np.ndarray, ranks: np.ndarray, masks: np.ndarray
    ) -> None:
        problem, term = self.problem, self.order[depth]
        needed = sum(1 << other for other in problem.needs[term])
        allowed = masks & needed == needed if needed else slice(None)
        entered, gained = self._enter(factors[:, :, allowed], problem.widths[term])
        new_ranks, new_masks = ranks[allowed] + gained, masks[allowed] | 1 << term
        self._record(np.einsum("ij,ij->j", entered[:, -1], entered[:, -1]), new_ranks, new_masks)
        if depth + 1 < len(self.order):
            self.descend(
                depth + 1,
                np.concatenate([entered, _without_first(factors, problem.widths[term])], 2),
                np.concatenate([new_ranks, ranks]),
                np.concatenate([new_masks, masks]),
            )

    def _enter(self, factors: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray | int]:
        """The factors once their first columns are in the model, and the rank that this adds."""
        if not self.problem.deficiency:
            return factors[width:, width:], width
        gained = np.zeros(factors.shape[2], np.int32)
        for _ in range(width):
            aliased = np.abs(factors[0, 0]) <= self.problem.tolerance
            rest = factors[1:, 1:].copy()
            if aliased.any():
                rest[:, :, aliased] = _without_first(factors[:, :, aliased], 1)
            factors, gained = rest, gained + ~aliased
        return factors, gained

    def _record(self, rss: np.ndarray, ranks: np.ndarray, masks: np.ndarray) -> None:
        scores, sizes = self.problem.score(rss, ranks), np.bitwise_count(masks)
        better = np.flatnonzero(scores < self.best_sets.scores[sizes])
        for size in set(sizes[better].tolist()):
            rivals = better[sizes[better] == size]
            at = rivals[scores[rivals].argmin()]
            chosen = masks[at] >> np.arange(len(self.order)) & 1 == 1
            self.best_sets.offer(self.problem, chosen, rss[at], ranks[at])


def _without_first(factors: np.ndarray, width: int) -> np.ndarray:
    """The triangular factors of all but the first columns."""
    size, nodes = len(factors) - width, factors.shape[2]
    if nodes < 4 * width * size:  # too few to repay a Python loop over the rotations
        return triangular(factors[:, width:].transpose(2, 0, 1)).transpose(1, 2, 0)
    result = factors[width:, width:].copy()
    for spare in factors[:width, width:].copy():
        for j in range(size - 1):
            length = np.sqrt(result[j, j] ** 2 + spare[j] ** 2)
            empty = length == 0
            cosine, sine = (result[j, j] + empty) / (length + empty), spare[j] / (length + empty)
            row, rest = result[j, j + 1 :], spare[j + 1 :]
            result[j, j], row[:], rest[:] = (
                length,
                cosine * row + sine * rest,
                cosine * rest - sine * row,
            )
        result[-1, -1] = np.sqrt(result[-1, -1] ** 2 + spare[-1] ** 2)
    return result
