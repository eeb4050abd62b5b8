"""Absorbed fixed effects: y ~ x | firm + year.

By Frisch, Waugh and Lovell, the coefficients are those of the demeaned columns. Folds over the rows
find the levels (census.py), then the weights of level pairs and the sums by level (tables.py).
Their equations give each column's effects, and from then on the rows are read with those taken
out (within.py), so that the solver and every covariance are those of a plain fit.
"""

from betahat.estimators.effects.values import effect_values

__all__ = ["effect_values"]
