"""Checked training data, and its moments."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import assert_all_finite

from betahat.data.dataset import Dataset
from betahat.data.design import Design, Roles
from betahat.data.rows import ZERO_WEIGHT
from betahat.formula.matrix import matrix_design
from betahat.inputs import from_arrays
from betahat.numerics import tuning
from betahat.sums.cross_products import CrossProducts
from betahat.sums.moments import Moments
from betahat.sums.scaling import Scaling

_PLAIN, _WEIGHTED = Roles(), Roles("weights")


@dataclass(frozen=True, slots=True)
class TrainingData:
    X: Any  # an array that may yet hold NaN, or a finite sparse matrix
    y: np.ndarray  # rows x targets
    weights: np.ndarray | None
    intercept: bool

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.X, np.ndarray)

    def refuse_not_finite(self, estimator: str) -> None:
        """In scikit-learn's words."""
        assert_all_finite(self.X, input_name="X", estimator_name=estimator)
        assert_all_finite(self.y, input_name="y")

    def design(self, columns: int) -> Design:
        count = self.y.shape[1]
        names = ("y",) if count == 1 else tuple(f"y{at + 1}" for at in range(count))
        roles = _PLAIN if self.weights is None else _WEIGHTED
        return matrix_design(columns, names, self.intercept, roles)

    def opened(self) -> Dataset:
        roles, arrays = (
            (_PLAIN, {}) if self.weights is None else (_WEIGHTED, {"weights": self.weights})
        )
        design, source = from_arrays(self.X, self.y, self.intercept, roles, arrays)
        return Dataset(source, design)

    def exact_moments(self) -> Moments:
        if not self.is_sparse:
            data = self.opened()
            return CrossProducts(data.design, True, data.size).over(data.source)
        if self.X.shape[0] * self.X.shape[1] <= tuning.COMPILED_SPARSE_CELLS:
            return TrainingData(
                self.X.toarray(), self.y, self.weights, self.intercept
            ).exact_moments()
        return self._sparse_moments()

    def _sparse_moments(self) -> Moments:
        from betahat.numerics.kernels.sparse_kernel import ROUNDING, sparse_gram

        size, structure = len(self.y), self.design(self.X.shape[1]).structure
        blocks = [sparse.csr_array(block) for block in (np.ones((size, 1)), self.X, self.y)]
        rows = sparse.hstack(blocks, "csr", np.float64)
        rows.sum_duplicates()
        largest = np.zeros(rows.shape[1])
        np.maximum.at(largest, rows.indices, np.abs(rows.data))
        exponents = np.frexp(largest)[1]
        exponents[np.abs(exponents) <= 40] = 0
        if scaled := exponents.any():
            rows.data = np.ldexp(rows.data, -exponents[rows.indices])
        weights = np.ones(size) if self.weights is None else self.weights
        weight_exponent = int(np.frexp(weights.max())[1]) // 2 * 2
        gram = sparse_gram(rows, np.ldexp(weights, -weight_exponent))
        used = weights[weights > 0]
        return Moments(
            structure,
            Scaling(np.zeros(len(gram)), exponents if scaled else None, weight_exponent),
            gram,
            ROUNDING * gram.high.diagonal(),
            len(used),
            float(np.log(used).sum()),
            {ZERO_WEIGHT: size - len(used)} if len(used) < size else {},
        )
