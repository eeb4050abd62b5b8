"""A formula as an estimator, for pipelines and searches over data frames."""

from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from betahat.data.dataset import Dataset
from betahat.data.design import Design, Roles
from betahat.data.lags import shifted_in
from betahat.errors import BetahatError
from betahat.formula import parse
from betahat.formula.matrix import by_name
from betahat.formula.tokens import quote
from betahat.inference.fitting import fit_models
from betahat.inference.prediction.augmenting import unused_names
from betahat.inference.prediction.gaps import Gaps
from betahat.inference.prediction.new_rows import NewRows
from betahat.inference.prediction.predictor import Predictor, Wanted
from betahat.inputs import from_formula
from betahat.results.fit import Fit
from betahat.sources.tables.frames import Frame, as_frame
from betahat.sources.tables.matrix import as_matrix, check_rows, option_column
from betahat.sources.tables.source import TableSource


class FormulaRegressor(RegressorMixin, BaseEstimator):
    """Least squares on the right side of a formula, such as "~ bs(x, df=5) + g".

    X is a frame, or a matrix with the columns x1, x2, ... Knots, scales and levels are learnt in
    `fit`, so they never see a test fold. Incomplete rows are left out of the fit, and predicted as
    NaN. `singular` is the option of `betahat.ols`, and `unseen` that of `Fit.predict`.

    After a fit there are `fit_`, the betahat Fit, and `n_features_in_` and `feature_names_in_`.
    """

    def __init__(
        self, formula: str = "~ .", *, singular: str = "drop", unseen: str = "nan"
    ) -> None:
        self.formula = formula
        self.singular = singular
        self.unseen = unseen

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to these rows. As everywhere in scikit-learn, X and y pair by position."""
        frame = _as_table(X)
        if y is None:
            raise BetahatError(
                "FormulaRegressor requires y to be passed, but the target y is None."
            )
        response, weights = unused_names(("y", "weights"), frame.names)
        arrays = {response: y} | ({} if sample_weight is None else {weights: sample_weight})
        added = {name: option_column(name, np.asarray(values)) for name, values in arrays.items()}
        sizes = {"X": frame.size} | {name: len(column) for name, column in added.items()}
        check_rows(dict.fromkeys(sizes), sizes)
        roles = Roles(weights if weights in added else None)
        source = TableSource(frame.with_columns(added))
        formula = f"{quote(response)} ~ {self._terms()}"
        if shifted := shifted_in(parse(formula).columns):
            raise BetahatError(
                f"{shifted[0]} needs other rows, which scikit-learn's splits take away. Add it to "
                "X as a column first, or call betahat.cross_validate with panel= and time=."
            )
        design, found = from_formula(formula, source, roles)
        (model,) = fit_models(Dataset(found, design), singular=self.singular)
        self.fit_, self.n_features_in_ = Fit(model), len(frame.names)
        self._design = model.prediction_design
        if Wanted(unseen=self.unseen).unseen == "nan":
            self._design = _clipping(self._design)
        self.feature_names_in_ = np.array(frame.names, object)
        return self

    def _terms(self) -> str:
        left, tilde, right = str(self.formula).partition("~")
        if not tilde or "|" in left:  # no left side; any ~ is that of the instruments
            return str(self.formula)
        if left.strip():
            raise BetahatError(
                f"The formula has the response {left.strip()!r}, but y is given to fit. Write "
                f"'~{right}'. To fit a transformed y, use TransformedTargetRegressor."
            )
        return right.strip()

    def predict(self, X: Any) -> np.ndarray:
        """One value for each row, at the nearest bound for one beyond a spline's.

        It is NaN where a row is incomplete, or otherwise has no estimate.
        """
        check_is_fitted(self)
        design, source = NewRows(TableSource(_as_table(X)), self._design).read_by(self._design)
        predictor = Predictor(self.fit_.model, design, source.rows, Gaps(self.unseen))
        values = source.per_row(design.request, predictor, predictor.names)
        predictor.gaps.announce()
        return np.asarray(values)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R-squared on the rows that have both a prediction and a response."""
        predictions, y = self.predict(X), np.asarray(y, np.float64).ravel()
        check_consistent_length(predictions, y, sample_weight)
        scored = ~np.isnan(predictions + y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[scored]
        return float(r2_score(y[scored], predictions[scored], sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.categorical = tags.input_tags.allow_nan = True
        return tags


def _clipping(design: Design) -> Design:
    """A copy whose splines are flat beyond their bounds, which some test fold always passes."""
    copied = deepcopy(by_name(design))
    for node in copied.transforms.values():
        if node.value.extrapolation == "raise":
            node.value.extrapolation = "clip"
    return copied


def _as_table(X: Any) -> Frame:
    frame = as_frame(X) or as_frame(as_matrix("X", X))
    assert frame is not None
    return frame
