"""The estimators: scikit-learn's parameters, input checks and attributes."""

from collections import deque
from dataclasses import replace
from itertools import repeat
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from betahat.data.design import Roles
from betahat.errors import BetahatError
from betahat.formula import from_columns
from betahat.formula.design import FormulaDesign
from betahat.formula.matrix import column_names
from betahat.inference.model import Model
from betahat.inference.updating import Measured
from betahat.results.by_response import ByResponse, as_fits
from betahat.results.fit import Fit
from betahat.selection.factor import whitened_columns
from betahat.selection.ridge import as_penalties
from betahat.selection.ridge_solver import RidgeEquations
from betahat.sklearn.solving import Coefficients, from_moments, from_rows
from betahat.sklearn.training_data import TrainingData, target_names
from betahat.sources.blas import same_bits
from betahat.sums.moments import Moments

_CHECKS = {"accept_sparse": ["csr", "csc"], "ensure_all_finite": False}
_PIECE_CELLS = 65_536
_SCALARS = {bool, int, float, np.float64, str, type(None)}
_valid_parameters = deque[tuple[type, str]](maxlen=32)


def _is_plain(values: Any, dimensions: tuple[int, ...]) -> bool:
    """Whether this is an array that scikit-learn's checks would return as it is."""
    plain = type(values) is np.ndarray and values.dtype.kind in "fiub"
    return plain and values.ndim in dimensions and values.size > 0


class _LeastSquares(BaseEstimator):
    """Each estimator also extends scikit-learn's own, which RANSACRegressor looks for."""

    fit_intercept: bool
    positive: bool
    _solved: list[Coefficients]  # for each block of targets

    def _penalties(self, targets: int) -> np.ndarray:
        return np.zeros(targets)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to these rows alone. A sample's weight multiplies its squared error."""
        training, vector = self._training_data(X, y, sample_weight, reset=True)
        alphas, name = self._penalties(training.y.shape[1]), type(self).__name__
        try:
            with same_bits(training.X.shape[1] + training.y.shape[1]):
                solved = from_rows(training, alphas, self.positive, name)
        except BetahatError:
            training.refuse_not_finite(name)
            raise
        if any(each.moments is not None and each.moments.dropped for each in solved):
            training.refuse_not_finite(name)
        return self._keep(solved, vector)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one `fit` on all the rows so far."""
        earlier = self._mergeable() if hasattr(self, "_solved") else None
        training, vector = self._training_data(X, y, sample_weight, reset=earlier is None)
        training.refuse_not_finite(type(self).__name__)
        blocks = training.in_blocks()
        moments = [some.exact_moments() for _, some in blocks]
        if earlier and [each.structure for each in earlier] != [each.structure for each in moments]:
            raise BetahatError(
                "The number of targets or fit_intercept differs from the earlier rows'. "
                "Call fit to start again."
            )
        solvers = [each.with_rows for each in self._solved] if earlier else repeat(from_moments)
        alphas, parts = (
            self._penalties(training.y.shape[1]),
            zip(solvers, moments, blocks, strict=False),
        )
        solved = [solve(each, alphas[at], self.positive) for solve, each, (at, _) in parts]
        return self._keep(solved, vector)

    def _held_moments(self) -> list[Moments]:
        """The moments of each block of targets, or none where they were too large to form."""
        self._solved = [each.with_moments() for each in self._solved]
        moments = [each.moments for each in self._solved if each.moments is not None]
        return moments if len(moments) == len(self._solved) else []

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no rows."""
        if hasattr(self, "_solved"):
            self._held_moments()
        return dict(super().__getstate__())

    def _mergeable(self) -> list[Moments]:
        if not (moments := self._held_moments()) or self._solved[0].route == "XX'":
            raise BetahatError(
                f"fit did not form X'X for these {self.n_features_in_:,} features, so rows cannot "
                "be added. Call partial_fit for the first rows too, or fit all rows at once."
            )
        return moments

    def _training_data(
        self, X: Any, y: Any, weights: Any, reset: bool
    ) -> tuple[TrainingData, bool]:
        """The checked data, and whether y was a vector. NaN in a dense X shows in its sums."""
        self._check_parameters()
        if _is_plain(X, (2,)) and _is_plain(y, (1, 2)) and len(X) == len(y):
            self._match_features(X, reset)
        else:
            X, y = validate_data(self, X, y, reset, y_numeric=True, multi_output=True, **_CHECKS)
            y = y if isinstance(y, np.ndarray) else y.toarray()
            y = y if y.dtype.kind in "fiub" else y.astype(np.float64)
        if weights is not None:
            weights = _check_sample_weight(weights, X, dtype=np.float64, ensure_non_negative=True)
        self._weighted: bool = weights is not None or (not reset and self._weighted)
        training = TrainingData(X, y.reshape(len(y), -1), weights, bool(self.fit_intercept))
        if training.is_sparse:
            training.refuse_not_finite(type(self).__name__)
        return training, y.ndim == 1

    def _check_parameters(self) -> None:
        """scikit-learn's check takes a fifth of a small fit, so values that passed are noted."""
        values = [getattr(self, name, None) for name in self._parameter_constraints]
        if not all(type(value) in _SCALARS for value in values):
            self._validate_params()
        elif (key := (type(self), repr(values))) not in _valid_parameters:
            self._validate_params()
            _valid_parameters.append(key)

    def _match_features(self, X: np.ndarray, reset: bool) -> None:
        named = hasattr(self, "feature_names_in_")
        if reset and not named:
            self.n_features_in_ = X.shape[1]
        elif named or X.shape[1] != getattr(self, "n_features_in_", None):
            validate_data(self, X, reset=reset, skip_check_array=True)

    def _keep(self, solved: list[Coefficients], vector: bool) -> Self:
        first, coef = int(self.fit_intercept), np.concatenate([each.coef for each in solved])
        self._solved, self._positive = solved, bool(self.positive)
        self.coef_ = (coef[0, first:] if vector else coef[:, first:]).copy()
        self.intercept_ = 0.0 if not first else coef[0, 0] if vector else coef[:, 0].copy()
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def predict(self, X: Any) -> np.ndarray:
        """X @ coef_.T + intercept_, in float64."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if _is_plain(X, (2,)):
            self._match_features(X, reset=False)
        else:
            X = validate_data(self, X, reset=False, **_CHECKS)
        with np.errstate(invalid="ignore"):
            values = _times(X, self.coef_.T)
        # NaN in X shows in the result, unless BLAS skips a zero coefficient.
        if not (np.isfinite(values).all() and self.coef_.all()):
            assert_all_finite(X, input_name="X", estimator_name=type(self).__name__)
        values += self.intercept_
        return values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.array_api_support = True, False
        return tags


def _times(X: Any, coef: np.ndarray) -> np.ndarray:
    """Other types are widened a piece at a time, and not all at once."""
    if not isinstance(X, np.ndarray) or X.dtype == np.float64:
        return np.asarray(X @ coef, np.float64)
    values, step = np.empty((len(X), *coef.shape[1:])), max(_PIECE_CELLS // X.shape[1], 1)
    for start in range(0, len(X), step):
        values[start : start + step] = X[start : start + step].astype(np.float64) @ coef
    return values


class LinearRegression(_LeastSquares, linear_model.LinearRegression):
    """Exact least squares. Where many solutions fit equally well, it takes the shortest.

    `fit_intercept` adds a constant, and `positive` keeps every coefficient at zero or above.
    `copy_X`, `tol` and `n_jobs` are accepted as scikit-learn's, and change nothing: X is never
    written to, there is no tolerance to set, and large fits use every core.

    After a fit there are `coef_`, `intercept_`, `rank_`, `singular_`, `n_features_in_` and
    `feature_names_in_`, as in scikit-learn, and the whole betahat Fit as `fit_`.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    def _moments(self, attribute: str) -> list[Moments]:
        if not hasattr(self, "_solved") or not (moments := self._held_moments()):
            raise AttributeError(f"{attribute} exists only after a fit that can form X'X or XX'.")
        return moments

    def _equations(self, attribute: str) -> RidgeEquations:
        self._moments(attribute)
        return RidgeEquations.of(self._solved[0].for_solving())

    @property
    def rank_(self) -> int:
        """The rank of X, after any centring."""
        ridge = self._equations("rank_")
        return ridge.unpenalised.rank - ridge.intercept

    @property
    def singular_(self) -> np.ndarray:
        """The singular values of X, after any centring and weighting."""
        moments, ridge = self._moments("singular_")[0], self._equations("singular_")
        first = ridge.intercept
        slopes, rank = slice(first, ridge.equations.terms), ridge.unpenalised.rank - first
        factor = whitened_columns(ridge.equations, ridge.unpenalised, first)[:, slopes]
        unit = ridge.units[slopes].times(ridge.scaling.root_weight_unit)
        values = np.zeros(min(moments.nobs + sum(moments.dropped.values()), self.n_features_in_))
        values[:rank] = np.linalg.svd(unit * factor, compute_uv=False)[:rank]
        return values

    @property
    def fit_(self) -> Fit | ByResponse[Fit]:
        """The Fit, or a mapping of them by target. It holds moments, and no rows."""
        blocks = self._moments("fit_")
        if self._positive or self._solved[0].route == "XX'":
            raise AttributeError("fit_ does not exist after a positive fit, or one through XX'.")
        names = list(getattr(self, "feature_names_in_", column_names(self.n_features_in_)))
        targets = list(target_names(sum(each.structure.responses for each in blocks)))
        while set(targets) & set(names):
            targets = [f"{name}_" for name in targets]
        roles, models = Roles("weights" if self._weighted else None), list[Model]()
        for moments in blocks:
            own = targets[len(models) : len(models) + moments.structure.responses]
            formula = from_columns(names, own, moments.structure.intercept)
            design = FormulaDesign(formula, dict.fromkeys(formula.columns, "number"), roles, {})
            models += Measured(design, replace(moments, structure=design.structure)).fit("min_norm")
        return as_fits(models, targets)


class Ridge(_LeastSquares, linear_model.Ridge):
    """The exact minimum of |y - Xw|^2 + alpha |w|^2. The intercept is not penalised.

    `alpha` is one penalty, or one for each target. `fit_intercept` adds a constant, and `positive`
    keeps every coefficient at zero or above. `copy_X`, `max_iter`, `tol`, `solver` and
    `random_state` are accepted as scikit-learn's, and change nothing.

    After a fit there are `coef_`, `intercept_`, `n_iter_`, `solver_`, `n_features_in_` and
    `feature_names_in_`. `solver_` names the route taken: "X'X", "XX'" or "iterative".
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def _penalties(self, targets: int) -> np.ndarray:
        alphas = as_penalties("alpha", self.alpha)
        if len(alphas) not in (1, targets):
            raise BetahatError(
                f"Number of targets and number of penalties do not correspond: {len(alphas)} != "
                f"{targets}. Give one alpha, or one for each target."
            )
        return alphas.repeat(targets // len(alphas))

    def _keep(self, solved: list[Coefficients], vector: bool) -> Self:
        super()._keep(solved, vector)
        self.solver_ = solved[0].route
        self.n_iter_ = np.concatenate([np.full(len(each.coef), each.iterations) for each in solved])
        if len(self.n_iter_) == 1:  # scikit-learn's Ridge flattens a single column of y
            self.coef_ = self.coef_.ravel()
        return self
