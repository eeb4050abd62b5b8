"""Drop-in replacements for scikit-learn's LinearRegression and Ridge, and a formula's estimator."""

from betahat.errors import require

require("sklearn", "sklearn", "betahat.sklearn")

from betahat.sklearn.estimators import LinearRegression, Ridge  # noqa: E402
from betahat.sklearn.formulas import FormulaRegressor  # noqa: E402

__all__ = ["FormulaRegressor", "LinearRegression", "Ridge"]
