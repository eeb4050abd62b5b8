"""A fit's scores, s_i = w_i e_i x_i, in the whitened basis.

Every robust covariance is a sum of products of these: of each with itself (`outer`), of their sums
by group (`by`), or of neighbours (`in_order`). A frequency repeats its row's score.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from betahat.data.fold import State, merge_each
from betahat.data.labels import Labels, used_cells
from betahat.data.rows import Rows
from betahat.errors import BetahatError, Option
from betahat.scores.by_group import ScoreSums, sums_by_code
from betahat.scores.ordering import as_they_lie, in_time_order
from betahat.scores.sample import Sample
from betahat.scores.whitening import Whitening
from betahat.sums.basis import Combinations, DesignRows
from betahat.sums.cross_products import moments_of
from betahat.sums.group_sums import by_label
from betahat.sums.moments import Moments

# Given rows and their residuals: a factor for each squared score, and anything to be collected.
RowFactors = Callable[[DesignRows, np.ndarray], tuple[np.ndarray, list[Any]]]

_MOST_SQUARED = 1e9  # magnification whose square exact products can bear
_MOST_REPEATED_CELLS = 50_000_000


@dataclass(frozen=True, slots=True)
class Scores:
    sample: Sample
    whitening: Whitening

    def outer(self, factors: RowFactors | None = None) -> tuple[np.ndarray, list[Any]]:
        """The sum of s_i s_i', each times its factor, and what `factors` collected.

        That is a matrix of moments under the weights (w e)^2, so the fit's own kernels form it.
        """
        whitening, observations = self.whitening, self.sample.observations
        structure, size, rank = observations.structure, observations.size, whitening.rank
        scaling = replace(whitening.basis.scaling, weight_exponent=0)
        # An error in moments grows by the magnification squared. Past a point, whiten rows first.
        exact, by_rows = whitening.magnification > 30, whitening.magnification > _MOST_SQUARED

        def visit(rows: DesignRows, residuals: np.ndarray) -> tuple[Any, list[Any]]:
            squares, collected = residuals * residuals, list[Any]()
            if rows.working.weights is not None:
                squares *= rows.working.weights * rows.single_weights
            if factors:
                factor, collected = factors(rows, residuals)
                squares *= factor
            if by_rows:
                pieces = ((z.T * squares[piece]) @ z for piece, z in rows.times(whitening.whitener))
                return sum(pieces, np.zeros((rank, rank))), collected
            weighted = rows.complete.reweighted(squares)
            return moments_of(weighted, structure, exact, size, scaling), collected

        add: Any = np.add if by_rows else Moments.merge
        total, collected = self.sample.fold(visit, lambda a, b: (add(a[0], b[0]), a[1] + b[1]))
        if by_rows:
            return total, collected
        if not total.nobs:
            return np.zeros((rank, rank)), collected
        gram = whitening.basis.layout.raw_gram(total.rescaled(scaling))
        return whitening.of_products(gram), collected

    def by(self, groups: Callable[[Rows], Sequence[Labels]]) -> ScoreSums:
        """The scores summed over each combination of the labels that `groups` gives the rows."""
        return self.by_and(groups)[0]

    def by_and(
        self, groups: Callable[[Rows], Sequence[Labels]], *others: Callable[[Rows], Any]
    ) -> tuple[ScoreSums, list[Any]]:
        """The same, and from the same pass the merged states that `others` make of the rows."""
        whitening = self.whitening

        def visit(rows: DesignRows, residuals: np.ndarray) -> list[Any]:
            codes, labels = used_cells(groups(rows.complete))
            weights = rows.working.weights
            sizes = residuals if weights is None else residuals * weights
            sums = sums_by_code(whitening, rows, sizes, codes, len(labels[0].codes))
            states = (other(rows.complete) for other in others)
            return [by_label(labels, sums), *states]

        sums, *states = self.sample.fold(visit, merge_each)
        return ScoreSums.of(sums.total(), whitening), states

    def fold(
        self, start: Callable[[Rows, np.ndarray], State], merge: Callable[[State, State], State]
    ) -> State:
        """A fold of rows with their scores, rows x rank: that of one observation in each."""
        whitener, rank = self.whitening.whitener, self.whitening.rank

        def visit(rows: DesignRows, residuals: np.ndarray) -> State:
            scores, sizes = np.empty((len(residuals), rank)), residuals * rows.single_weights
            for piece, whitened in rows.times(whitener):
                np.multiply(whitened, sizes[piece, None], scores[piece])
            return start(rows.complete, scores)

        return self.sample.fold(visit, merge)

    def in_order(
        self, start: Callable[[np.ndarray], State], merge: Callable[[State, State], State]
    ) -> State:
        """A fold of the scores, rows x rank, in the order of `time` or else of the rows."""
        whitener, nothing = self.whitening.whitener, np.empty((0, self.whitening.rank))

        def folded(rows: DesignRows, residuals: np.ndarray) -> State:
            return reduce(merge, map(start, _of_rows(whitener, rows, residuals)), start(nothing))

        def joined(rows: DesignRows, residuals: np.ndarray) -> np.ndarray:
            return np.concatenate([nothing, *_of_rows(whitener, rows, residuals)])

        state, rising = as_they_lie(self.sample, folded, merge)
        return state if rising else in_time_order(self.sample, joined, start, merge)


def _of_rows(
    whitener: Combinations, rows: DesignRows, residuals: np.ndarray
) -> Iterator[np.ndarray]:
    """A score for each observation, a piece at a time."""
    sizes, frequency = residuals * rows.single_weights, rows.complete.frequency
    if frequency is not None and frequency.sum() * whitener.raw.shape[1] > _MOST_REPEATED_CELLS:
        raise BetahatError(
            "Newey-West errors repeat each row by its frequency, and these are too many to repeat. "
            "Use clusters or ",
            Option("vcov", "HC1"),
            ".",
        )
    for piece, whitened in rows.times(whitener):
        scores = whitened * sizes[piece, None]
        yield scores if frequency is None else scores.repeat(frequency[piece].astype(np.intp), 0)
