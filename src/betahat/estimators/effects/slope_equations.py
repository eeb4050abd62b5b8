"""The normal equations of effects that have slopes, D'WD a = D'Wz, and their exact rank.

As in equations.py, the largest effect's block is diagonal and is eliminated, which leaves
S = N - C' diag(1 / w) C. Slopes make entries of both signs, and relations that connected groups do
not show, such as a common trend beside year effects. So the rank is found from S itself: by its
eigenvalues where it is small, and otherwise from the part of random vectors that it cannot move.
"""

from collections.abc import Mapping
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from betahat.errors import BetahatError
from betahat.estimators.effects.equations import (
    MOST_ITERATIONS,
    Mapper,
    SolvedEffects,
    by_size,
    inverted,
    not_converged,
)
from betahat.estimators.effects.slopes import Slope
from betahat.estimators.effects.tables import pair_cells, pair_table, pairs_of
from betahat.numerics import tuning
from betahat.numerics.arithmetic import UNIT
from betahat.numerics.by_level import GROUP, Entries
from betahat.numerics.conjugate import Iterate, conjugate_gradients
from betahat.sums.group_sums import GroupSums

_REDUNDANT = 1e-11  # an eigenvalue of S, against the columns' own weights, that is only rounding
_MOST_RELATIONS = 512  # that random vectors can find among connected levels


class SlopeEquations:
    """`blocks` has the rows of the tables that each effect's levels, or one slope of theirs, have.

    `tables` has a CSR matrix for each pair of blocks of different effects, the larger first.
    """

    def __init__(
        self,
        blocks: list[slice],
        eliminated: list[int],
        weights: np.ndarray,
        tables: Mapping[tuple[int, int], Any],
    ) -> None:
        from scipy import sparse

        self.weights, others = weights, [at for at in range(len(blocks)) if at not in eliminated]
        self.first, self.rest = (
            np.concatenate([np.empty(0, np.intp), *(np.r_[blocks[at]] for at in some)])
            for some in (eliminated, others)
        )
        self.inverses, self.own = inverted(weights[self.first]), weights[self.rest]
        self.rank, self._nulls = int(np.count_nonzero(weights)), np.zeros((len(self.rest), GROUP))
        if not others:
            return

        def table(one: int, other: int) -> Any:
            if one == other:
                return sparse.diags_array(weights[blocks[one]])
            return tables[other, one].T if (other, one) in tables else tables.get((one, other))

        # C, as a matrix for each eliminated block. A lone table is used as it is, with no copy.
        rows = ([tables[one, at] for at in others] for one in eliminated)
        self.borders = [sparse.hstack(row, "csr") if row[1:] else row[0] for row in rows]
        self.block = sparse.block_array(
            [[table(a, b) for b in others] for a in others], format="csr"
        )
        self._inverse: np.ndarray | None = None
        relations = self._factor() if len(self.rest) <= tuning.DENSE_EFFECTS else self._probe()
        self.rank -= relations - int(np.count_nonzero(self.own == 0))

    def _factor(self) -> int:
        """Invert S where it can be. Returns the dimension of its null space."""
        matrix, size = self.block.toarray(), len(self.rest)
        for border, inverses in zip(self.borders, self._by_block(self.inverses), strict=True):
            dense, step = border.nnz > 0.02 * np.prod(border.shape), 2**21 // size
            for start in range(0, len(inverses), step) if dense else (0,):
                some = slice(start, start + step if dense else None)
                rows = border[some].toarray() if dense else border
                matrix -= rows.T @ (rows * inverses[some, None])
        scale = np.sqrt(inverted(self.own))
        sizes, axes = np.linalg.eigh(matrix * scale * scale[:, None])
        null, axes = sizes < _REDUNDANT, axes * scale[:, None]
        self._inverse = axes[:, ~null] / sizes[~null] @ axes[:, ~null].T
        self._growth = float(sizes[~null].min(initial=1)) ** -0.5
        nulls = axes[:, null] @ np.random.default_rng(0).standard_normal((null.sum(), GROUP))
        self._nulls = nulls / (np.abs(nulls).max() or 1)
        return int(null.sum())

    def _probe(self) -> int:
        """The dimension of S's null space, found for each set of connected unknowns at once."""
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        border = sparse.vstack(self.borders, "csr")
        diagonal = self.own - border.power(2).T @ self.inverses
        live = diagonal > _REDUNDANT * self.own
        self._diagonal = inverted(np.where(live, diagonal, 0))[:, None]
        links = sparse.block_array([[None, border[:, live]], [None, self.block[live][:, live]]])
        links = sparse.hstack([sparse.csr_array((links.shape[0], len(self.first))), links], "csr")
        sets = connected_components(links != 0, directed=False)[1][len(self.first) :]
        members = np.split(
            np.argsort(sets, kind="stable"), np.flatnonzero(np.diff(np.sort(sets))) + 1
        )
        random, found, relations = np.random.default_rng(0), np.empty((live.sum(), 0)), 0
        self._nulls = self._null_part(random.standard_normal((len(live), GROUP)))
        while members and live.any():
            if found.shape[1] >= _MOST_RELATIONS:
                raise BetahatError(
                    f"The absorbed effects and slopes repeat each other in over {_MOST_RELATIONS} "
                    "ways, too many to count. Leave out one that the others nearly determine."
                )
            fresh = random.standard_normal((len(live), max(found.shape[1], GROUP))) * live[:, None]
            found = np.hstack([found, self._null_part(fresh)[live]])
            ranks = [int(np.linalg.matrix_rank(found[some], 1e-5)) for some in members]
            relations += sum(rank for rank in ranks if rank < found.shape[1])
            members = [m for m, rank in zip(members, ranks, strict=True) if rank == found.shape[1]]
        return relations + int(np.count_nonzero(~live))

    def _by_block(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, len(self.borders))

    def _means(self, given: np.ndarray) -> np.ndarray:
        """diag(1 / w) C times values of the other effects."""
        return self.inverses[:, None] * np.vstack([border @ given for border in self.borders])

    def _spread(self, means: np.ndarray) -> np.ndarray:
        """C' times values of the eliminated effect."""
        pairs = zip(self.borders, self._by_block(means), strict=True)
        return reduce(np.add, (border.T @ some for border, some in pairs))

    def _times(self, given: np.ndarray) -> np.ndarray:
        return self.block @ given - self._spread(self._means(given))

    def _null_part(self, vectors: np.ndarray) -> np.ndarray:
        scales = np.full(vectors.shape[1], np.sqrt(self.own.sum()) / 1000)
        for _ in range(3):  # levels of little weight are the last to settle
            vectors = vectors - self._solve(self._times(vectors), scales).values
        return vectors

    def _solve(self, right: np.ndarray, scales: np.ndarray) -> Iterate:
        if self._inverse is not None:
            values = self._inverse @ right
            sizes = np.sqrt(self.own @ np.square(values))
            return Iterate(values, UNIT * self._growth * (32 * sizes + 4 * scales), 0, True)
        jacobi = partial(np.multiply, self._diagonal)
        result = conjugate_gradients(self._times, jacobi, right, scales, MOST_ITERATIONS, False)
        if not result.converged:
            raise not_converged(result.iterations)
        return result

    def solve(self, sums: np.ndarray, mapper: Mapper = map) -> SolvedEffects:
        """The effects whose weighted sums by level are `sums`."""
        values = np.zeros(sums.shape)
        values[self.first] = means = sums[self.first] * self.inverses[:, None]
        scales = np.sqrt(np.einsum("ij,ij,i->j", sums, sums, inverted(self.weights)))
        errors, iterations = 8 * UNIT * scales, 0  # a level's columns are orthogonal to rounding
        if len(self.rest):
            result = self._solve(sums[self.rest] - self._spread(means), scales)
            values[self.rest], errors, iterations = (
                result.values,
                errors + result.errors,
                result.iterations,
            )
            values[self.first] -= self._means(result.values)
        return SolvedEffects(values, errors, iterations)

    def null_vectors(self, mapper: Mapper = map) -> np.ndarray:
        """Four random sets of effects and slopes that sum to zero in every row."""
        vectors = np.zeros((len(self.weights), GROUP))
        if len(self.rest):
            vectors[self.first] = -self._means(self._nulls)
            vectors[self.rest] = self._nulls
        return vectors


class SlopeCrossings:
    """The fold of the parts of D'WD in which a slope meets another effect, or its slopes."""

    def __init__(self, spans: list[slice], slopes: tuple[Slope, ...]) -> None:
        self.spans, self.blocks = spans, [*spans, *(slope.span for slope in slopes)]
        self.slope_weights = [slope.weights for slope in slopes]
        self.effects = [*range(len(spans)), *(slope.effect for slope in slopes)]  # of each block
        ordered, blocks = pairs_of(spans), range(len(self.blocks))
        self.pairs = [
            (one, other)
            for one, other in product(blocks, blocks)
            if (self.effects[one], self.effects[other]) in ordered and max(one, other) >= len(spans)
        ]

    def start(
        self, codes: np.ndarray, slopes: list[Entries], weights: np.ndarray | None
    ) -> list[GroupSums]:
        factors = [*[None] * len(self.spans), *(slope.high for slope in slopes)]
        states = []
        for pair in self.pairs:
            given = [each for each in (weights, *(factors[at] for at in pair)) if each is not None]
            effects = tuple(self.effects[at] for at in pair)
            states.append(pair_cells(codes, self.spans, effects, reduce(np.multiply, given)))
        return states

    def equations(
        self, weights: np.ndarray, tables: dict[tuple[int, int], Any], states: list[GroupSums]
    ) -> SlopeEquations:
        """From the weights and the tables of the levels themselves, and this fold's states."""
        sizes = [block.stop - block.start for block in self.blocks]
        for (one, other), state in zip(self.pairs, states, strict=True):
            tables[one, other] = pair_table(state, sizes[one], sizes[other])
        largest = by_size(sizes[: len(self.spans)])[0]
        eliminated = [at for at, effect in enumerate(self.effects) if effect == largest]
        every = np.concatenate([weights, *self.slope_weights])
        return SlopeEquations(self.blocks, eliminated, every, tables)
