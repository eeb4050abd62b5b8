"""The scores of several responses of one fit, from a single pass.

They share the whitened rows z_i, and differ only in the residuals: s_ij = w_i e_ij z_i.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.data.fold import State
from betahat.data.labels import Labels, used_cells
from betahat.data.rows import Rows
from betahat.numerics.double import Double
from betahat.scores.by_cluster import add_products
from betahat.scores.by_group import ScoreSums
from betahat.scores.sample import Totals
from betahat.scores.scores import Scores
from betahat.sums.basis import Combinations, DesignRows
from betahat.sums.group_sums import by_label

# Some rows, with their whitened terms and their residuals. Both have a column for each row.
Pieces = Iterator[tuple[slice, np.ndarray, np.ndarray]]


@dataclass(frozen=True, slots=True)
class SeveralScores:
    each: Sequence[Scores]

    def outer(self) -> np.ndarray:
        """The sum of s_i s_i', responses x rank x rank."""
        count, rank = len(self.each), self.each[0].whitening.rank

        def visit(rows: DesignRows, pieces: Pieces) -> np.ndarray:
            meats, weights = np.zeros((count, rank, rank)), rows.working.weights
            roots = None if weights is None else np.sqrt(weights * rows.single_weights)
            for piece, whitened, residuals in pieces:
                whitened = whitened if roots is None else whitened * roots[piece]
                for meat, own in zip(meats, residuals, strict=True):
                    scores = whitened * own
                    meat += scores @ scores.T
            return meats

        return self._fold(visit, np.add)

    def by(self, groups: Callable[[Rows], Sequence[Labels]]) -> list[ScoreSums]:
        """Each response's scores, summed over each combination of the labels in `groups`."""
        count, rank = len(self.each), self.each[0].whitening.rank

        def visit(rows: DesignRows, pieces: Pieces) -> Any:
            codes, labels = used_cells(groups(rows.complete))
            cells = len(labels[0].codes)
            codes = codes.astype(np.min_scalar_type(cells))  # small types sort by radix
            sums, weights = np.zeros((cells, count, rank)), rows.working.weights
            for piece, whitened, residuals in pieces:
                whitened = whitened if weights is None else whitened * weights[piece]
                add_products(sums, codes[piece], residuals.T, whitened.T, rows.working.compiled)
            return by_label(labels, sums.reshape(cells, count * rank))

        total = self._fold(visit, lambda first, later: first.merge(later)).total()
        return [ScoreSums(total._replace(sums=own)) for own in np.hsplit(total.sums, count)]

    def _fold(
        self, visit: Callable[[DesignRows, Pieces], State], merge: Callable[[State, State], State]
    ) -> State:
        samples, rank = [each.sample for each in self.each], self.each[0].whitening.rank
        parts = [self.each[0].whitening.whitener, *(sample.residual for sample in samples)]
        both = Combinations(
            Double.join([part.raw for part in parts], 1),
            Double.join([part.dense for part in parts], 1),
            any(part.exact for part in parts),
        )
        perfect = np.array([not sample.expected.totals.residual_squares for sample in samples])

        def start(rows: DesignRows, _: np.ndarray) -> tuple[State, np.ndarray]:
            squares, weights = np.zeros(len(perfect)), rows.working.weights

            def pieces() -> Pieces:
                for piece, values in rows.times(both):
                    whitened, residuals = np.split(np.ascontiguousarray(values.T), [rank])
                    residuals[perfect] = 0
                    weighted = residuals if weights is None else residuals * weights[piece]
                    squares[:] += np.vecdot(weighted, residuals)
                    yield piece, whitened, residuals

            return visit(rows, pieces()), squares

        state, squares = samples[0].fold(start, lambda a, b: (merge(a[0], b[0]), a[1] + b[1]))
        for sample, found in zip(samples, squares.tolist(), strict=True):
            sample.expected.check([Totals(sample.expected.totals.nobs, found)])
        return state
