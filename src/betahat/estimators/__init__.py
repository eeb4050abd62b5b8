"""From rows to coefficients. Start at ols.py; linear_fit.py is what every estimator returns."""
