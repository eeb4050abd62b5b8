"""Checked training data, and its moments."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from betahat.data.dataset import Dataset
from betahat.data.design import Design, Roles
from betahat.data.structure import Structure
from betahat.formula.matrix import column_names, matrix_design
from betahat.inputs import from_arrays
from betahat.numerics import tuning
from betahat.sources.blas import same_bits
from betahat.sources.threads import ordered_map
from betahat.sums.cross_products import CrossProducts
from betahat.sums.moments import Moments

if TYPE_CHECKING:
    from betahat.numerics.kernels.sparse_kernel import SparseRows

_MOST_PARTS = 8
_PLAIN, _WEIGHTED = Roles(), Roles("weights")


def target_names(count: int) -> tuple[str, ...]:
    return ("y",) if count == 1 else column_names(count, "y")


@dataclass(frozen=True, slots=True)
class TrainingData:
    X: Any  # an array that may yet hold NaN, or a finite sparse matrix
    y: np.ndarray  # rows x targets
    weights: np.ndarray | None
    intercept: bool

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.X, np.ndarray)

    @property
    def _roles(self) -> Roles:
        return _PLAIN if self.weights is None else _WEIGHTED

    def refuse_not_finite(self, estimator: str) -> None:
        """Raise scikit-learn's own error for NaN or infinity."""
        assert_all_finite(self.X, input_name="X", estimator_name=estimator)
        assert_all_finite(self.y, input_name="y")

    def design(self, columns: int) -> Design:
        return matrix_design(columns, target_names(self.y.shape[1]), self.intercept, self._roles)

    def structure(self, targets: int) -> Structure:
        """Of X with so many targets."""
        names = target_names(targets)
        return matrix_design(self.X.shape[1], names, self.intercept, self._roles).structure

    def dataset(self) -> Dataset:
        arrays = {} if self.weights is None else {"weights": self.weights}
        design, source = from_arrays(self.X, self.y, self.intercept, self._roles, arrays)
        return Dataset(source, design)

    def in_blocks(self) -> list[tuple[slice, "TrainingData"]]:
        """Some targets at a time, since their products with each other grow as their square."""
        step = max(self.X.shape[1], tuning.MOST_RESPONSES // 2)
        if self.y.shape[1] <= step:
            return [(slice(None), self)]
        blocks = [slice(at, at + step) for at in range(0, self.y.shape[1], step)]
        return [(block, replace(self, y=self.y[:, block])) for block in blocks]

    def as_sparse(self) -> "TrainingData | None":
        """The same data, if X is a wide array of few values but zeros, as one-hot columns are."""
        X, (rows, columns) = self.X, self.X.shape
        if columns < tuning.SPARSE_COLUMNS or not tuning.worth_compiling(rows, rows, columns):
            return None
        sample = X[:: rows // 64 + 1]
        if np.count_nonzero(sample) > tuning.SPARSE_SHARE * sample.size:
            return None
        # Found in the order of memory, by columns if that is how it is laid out.
        kind, lines = (sparse.csc_array, X.T) if X.flags.f_contiguous else (sparse.csr_array, X)
        found = np.flatnonzero(lines != 0)
        if len(found) > 2 * tuning.SPARSE_SHARE * X.size:
            return None
        firsts = np.arange(0, lines.size + 1, lines.shape[1])
        starts = found.searchsorted(firsts)
        places = found - firsts[:-1].repeat(np.diff(starts))
        return replace(self, X=kind((lines.take(found).astype(float), places, starts), X.shape))

    def sparse_rows(self) -> "SparseRows":
        from betahat.numerics.kernels.sparse_kernel import SparseRows

        return SparseRows.of(self.X, self.y, self.weights)

    def exact_moments(self) -> Moments:
        if not self.is_sparse:
            data = self.dataset()
            with same_bits(self.X.shape[1]):
                return CrossProducts(data.design, True, data.size).over(data.source)
        size, width = self.X.shape
        if not tuning.worth_compiling(size, size, width):
            return replace(self, X=self.X.toarray()).exact_moments()
        from betahat.sums.sparse import sparse_moments

        # Each part has sums of its own, and so must have many more products than those.
        products = (self.X.nnz + 2 * size) ** 2 // size // 2
        in_a_part = max(4 * width**2, tuning.THREADED_SPARSE_PRODUCTS)
        count = min(products // in_a_part, _MOST_PARTS, size) or 1
        moments = partial(sparse_moments, structure=self.structure(self.y.shape[1]))
        parts = self.sparse_rows().split(count - count % 2 or 1)
        return reduce(Moments.merge, ordered_map(moments, parts, None))
