"""Checked training data, and its moments."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite

from betahat.data.dataset import Dataset
from betahat.data.design import Design, Roles
from betahat.formula.matrix import matrix_design
from betahat.inputs import from_arrays
from betahat.numerics import tuning
from betahat.sums.cross_products import CrossProducts
from betahat.sums.moments import Moments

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

    @property
    def _roles(self) -> Roles:
        return _PLAIN if self.weights is None else _WEIGHTED

    def refuse_not_finite(self, estimator: str) -> None:
        """Raise scikit-learn's own error for NaN or infinity."""
        assert_all_finite(self.X, input_name="X", estimator_name=estimator)
        assert_all_finite(self.y, input_name="y")

    def design(self, columns: int) -> Design:
        count = self.y.shape[1]
        names = ("y",) if count == 1 else tuple(f"y{at + 1}" for at in range(count))
        return matrix_design(columns, names, self.intercept, self._roles)

    def dataset(self) -> Dataset:
        arrays = {} if self.weights is None else {"weights": self.weights}
        design, source = from_arrays(self.X, self.y, self.intercept, self._roles, arrays)
        return Dataset(source, design)

    def exact_moments(self) -> Moments:
        if not self.is_sparse:
            data = self.dataset()
            return CrossProducts(data.design, True, data.size).over(data.source)
        if self.X.shape[0] * self.X.shape[1] <= tuning.COMPILED_SPARSE_CELLS:
            return replace(self, X=self.X.toarray()).exact_moments()
        from betahat.sums.sparse import sparse_moments

        return sparse_moments(self.X, self.y, self.weights, self.design(self.X.shape[1]).structure)
