"""The normal equations of absorbed effects, D'WD a = D'Wz, from tables of level pairs.

The effect with the most levels has a diagonal block, and is eliminated exactly. That leaves
S = N - C' diag(1 / w) C, where C has the weights of its pairs with the other effects' levels and N
is those effects' own block. Conjugate gradients solve S with its diagonal as the preconditioner,
which is enough for a well-mixed panel. Where that is slow, the preconditioner becomes a sum of
approximate Laplacian factors, one for each pair of effects.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial, reduce
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import BetahatError
from betahat.numerics import tuning
from betahat.numerics.by_level import GROUP
from betahat.numerics.conjugate import Iterate, Operator, conjugate_gradients

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

MOST_ITERATIONS = 5000
_DIAGONAL_ITERATIONS = 48
_ITERATIONS_WITHOUT_NUMBA = 2000  # on a small job, these take as long as loading it would
_DENSE_PRODUCTS = 200  # BLAS does so many in the time that the iterations spend on a table's entry
_ENTRIES_IN_A_TASK = 400_000
_MOST_TASKS = 8
_FEW_LEVELS = 64  # an effect this small can cost no more iterations than it has levels


class SolvedEffects(NamedTuple):
    values: np.ndarray  # levels x columns
    errors: np.ndarray  # the weighted norm of the error in each column's fitted effects
    iterations: int


class EffectEquations:
    """`tables` has a CSR matrix of weights for each pair of effects, the larger first.

    The effects in `spare` add nothing to the others, and are left at zero.
    """

    def __init__(
        self,
        spans: list[slice],
        weights: np.ndarray,
        tables: Mapping[tuple[int, int], Any],
        spare: Collection[int],
        compiled: bool,
    ) -> None:
        self.spans, self.weights, self.compiled = spans, weights, compiled
        order = by_size([span.stop - span.start for span in spans])
        self.largest, *self.others = (effect for effect in order if effect not in spare)
        self.inverses = inverted(weights[spans[self.largest]])
        self._dense: np.ndarray | None = None
        self._factors: list[tuple[np.ndarray, np.ndarray, Operator]] | None = None
        if not self.others:
            return
        from scipy import sparse

        self.rest = np.concatenate([np.r_[spans[effect]] for effect in self.others])
        ends = np.cumsum([0, *(spans[effect].stop - spans[effect].start for effect in self.others)])
        self.within = dict(zip(self.others, (slice(*pair) for pair in pairwise(ends)), strict=True))
        self.between = {pair: tables[pair] for pair in combinations(self.others, 2)}
        borders = [tables[self.largest, effect] for effect in self.others]
        self.border = sparse.hstack(borders, "csr") if self.between else borders[0]
        self.links, self.link_inverses = self.border, self.inverses
        self.own = weights[self.rest]
        if not self.between:
            # A level that meets only one of the other effect's levels adds nothing to S.
            moving = np.diff(self.border.indptr) > 1
            if not moving.all():
                self.links, self.link_inverses = self.border[moving], self.inverses[moving]
                self.own = self.links.sum(0)
        self.shares = [
            (span, self.own[span] / (self.own[span].sum() or 1)) for span in self.within.values()
        ]
        self.tasks = _tasks(self.links.indptr)

    def _form_dense(self, columns: int) -> None:
        """S itself, where it has so few unknowns that forming it saves time on these columns."""
        (rows, count), entries = self.links.shape, self.links.nnz
        cheap = (rows + 50) * count**2 <= _DENSE_PRODUCTS * entries * columns // GROUP
        if self._dense is not None or not cheap or count**2 > tuning.BLOCK_CELLS:
            return
        dense, step = np.diag(self.own), max(tuning.BLOCK_CELLS // count, 1)
        for at in range(0, rows, step):
            block = (self.links if rows <= step else self.links[at : at + step]).toarray()
            block *= np.sqrt(self.link_inverses[at : at + step, None])
            dense -= block.T @ block
        for (first, second), table in self.between.items():
            pair, weights = (self.within[first], self.within[second]), table.toarray()
            dense[pair] += weights
            dense.T[pair] += weights
        self._dense = dense

    def _times(self, mapper: Mapper, given: np.ndarray) -> np.ndarray:
        if self._dense is not None:
            return np.asarray(self._dense @ given)
        product = self.own[:, None] * given
        for (first, second), table in self.between.items():
            rows, columns = self.within[first], self.within[second]
            product[rows] += table @ given[columns]
            product[columns] += table.T @ given[rows]
        if not self.compiled:
            return product - self.links.T @ (self.link_inverses[:, None] * (self.links @ given))
        from betahat.numerics.kernels.level_kernel import through

        task = partial(through, self.links, self.link_inverses, given=given)
        return reduce(np.subtract, mapper(task, self.tasks), product)

    def _inverse_diagonal(self) -> np.ndarray:
        links = self.links
        if self._dense is None:
            squares = type(links)((links.data**2, links.indices, links.indptr), links.shape)
            diagonal = self.own - squares.T @ self.link_inverses
        else:
            diagonal = self._dense.diagonal()
        # What cancellation leaves of a level that the largest effect determines is not curvature.
        return inverted(np.maximum(diagonal, 1e-6 * self.own))[:, None]

    def _factorize(self) -> list[tuple[np.ndarray, np.ndarray, Operator]]:
        """Each part of the preconditioner: the unknowns that it takes, their signs, and itself."""
        from betahat.numerics.kernels.laplacian import ApproximateCholesky

        diagonal, parts = self._inverse_diagonal(), []
        sizes = {effect: span.stop - span.start for effect, span in self.within.items()}
        for effect, span in self.within.items():
            part: Operator = partial(np.multiply, diagonal[span])
            if sizes[effect] > _FEW_LEVELS or not self.between:
                table = self.links[:, span] if self.between else self.links
                table = table[np.diff(table.indptr) > 1]
                part = ApproximateCholesky(
                    _edges(table), table.data, sum(table.shape), table.shape[0]
                )
            parts.append((np.r_[span], np.ones((sizes[effect], 1)), part))
        for (first, second), table in self.between.items():
            if sizes[second] > _FEW_LEVELS:
                # With one side's sign reversed, a pair's equations are a Laplacian too.
                signs = np.repeat([1.0, -1.0], table.shape)[:, None]
                factor = ApproximateCholesky(_edges(table), table.data, sum(table.shape), 0)
                parts.append((np.r_[self.within[first], self.within[second]], signs, factor))
        return parts

    def _precondition(self, residual: np.ndarray) -> np.ndarray:
        assert self._factors is not None
        if not self.between:
            return self._factors[0][2](residual)
        total = np.zeros_like(residual)
        for unknowns, signs, part in self._factors:
            total[unknowns] += signs * part(signs * residual[unknowns])
        return total

    def _centred(self, precondition: Operator, residual: np.ndarray) -> np.ndarray:
        """Each effect's constant is in the null space, where rounding errors would build up."""
        residual = residual.copy()
        for span, shares in self.shares:
            residual[span] -= shares[:, None] * np.einsum("ij->j", residual[span])
        result = precondition(residual)
        for span, shares in self.shares:
            result[span] -= np.einsum("i,ij->j", shares, result[span])
        return result

    def _iterate(
        self, right: np.ndarray, scales: np.ndarray, mapper: Mapper, diagonal: np.ndarray
    ) -> Iterate:
        times, spent = partial(self._times, mapper), 0
        if self._factors is None:
            limit = _DIAGONAL_ITERATIONS if self.compiled else _ITERATIONS_WITHOUT_NUMBA
            limit = min(limit, MOST_ITERATIONS)
            jacobi = partial(np.multiply, diagonal)
            result = conjugate_gradients(times, jacobi, right, scales, limit, True)
            if result.converged:
                return result
            self._factors, spent = self._factorize(), result.iterations
        factors = partial(self._centred, self._precondition) if self.between else self._precondition
        result = conjugate_gradients(times, factors, right, scales, MOST_ITERATIONS, False)
        if not result.converged:
            raise not_converged(result.iterations)
        return result._replace(iterations=spent + result.iterations)

    def solve(self, sums: np.ndarray, mapper: Mapper = map) -> SolvedEffects:
        """The effects whose weighted sums by level are `sums`. `mapper` may use threads."""
        largest, values = self.spans[self.largest], np.zeros(sums.shape)
        values[largest] = means = sums[largest] * self.inverses[:, None]
        errors, iterations = np.zeros(sums.shape[1]), 0
        if not self.others:
            return SolvedEffects(values, errors, iterations)
        scales = np.sqrt(np.einsum("ij,ij,i->j", sums, sums, inverted(self.weights)))
        self._form_dense(sums.shape[1])
        right, diagonal = sums[self.rest] - self.border.T @ means, self._inverse_diagonal()
        right[self.own == 0] = 0
        together = GROUP if self._dense is None else sums.shape[1]
        for start in range(0, sums.shape[1], together):
            group = slice(start, start + together)
            result = self._iterate(
                np.ascontiguousarray(right[:, group]), scales[group], mapper, diagonal
            )
            values[self.rest, group], errors[group] = result.values, result.errors
            iterations = max(iterations, result.iterations)
        values[largest] -= self.inverses[:, None] * (self.border @ values[self.rest])
        return SolvedEffects(values, errors, iterations)

    def null_vectors(self, mapper: Mapper = map) -> np.ndarray:
        """Four random sets of effects that sum to zero in every row. For two effects or more."""
        rest = np.random.default_rng(0).standard_normal((len(self.rest), GROUP))
        scales = np.full(GROUP, np.sqrt(self.own.sum()) / 1000)  # as close as rounding allows
        for _ in range(3):  # levels of little weight are the last to settle
            right = self._times(mapper, rest)
            rest -= self._iterate(right, scales, mapper, self._inverse_diagonal()).values
        vectors = np.zeros((len(self.weights), GROUP))
        vectors[self.spans[self.largest]] = -self.inverses[:, None] * (self.border @ rest)
        vectors[self.rest] = rest
        return vectors


def not_converged(iterations: int) -> BetahatError:
    return BetahatError(
        f"The absorbed effects did not converge in {iterations:,} iterations, so there is no "
        "answer to give. Their levels are too weakly connected, or their weights too unequal. "
        "Absorb fewer effects, or write the smallest with C()."
    )


def by_size(sizes: list[int]) -> list[int]:
    """The effects from the most levels to the fewest. Pair tables are keyed in this order."""
    return sorted(range(len(sizes)), key=lambda effect: -sizes[effect])


def inverted(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


def _tasks(starts: np.ndarray) -> list[slice]:
    """Runs of rows with equally many entries. The table decides, so any thread count agrees."""
    wanted = int(starts[-1]) // _ENTRIES_IN_A_TASK
    count = min(1 << max(wanted.bit_length() - 1, 0), _MOST_TASKS)
    cuts = np.searchsorted(starts, np.arange(1, count) * int(starts[-1]) // count).tolist()
    return [slice(*pair) for pair in pairwise([0, *cuts, len(starts) - 1])]


def _edges(table: Any) -> tuple[np.ndarray, np.ndarray]:
    """The ends of a table's entries, with its rows numbered before its columns."""
    rows = np.arange(table.shape[0], dtype=np.int32)
    return np.repeat(rows, np.diff(table.indptr)), table.indices + table.shape[0]
