"""Drop-in replacements for scikit-learn's LinearRegression and Ridge."""

from betahat.errors import require

require("sklearn", "sklearn", "betahat.sklearn")

from betahat.sklearn.estimators import LinearRegression, Ridge  # noqa: E402

__all__ = ["LinearRegression", "Ridge"]
