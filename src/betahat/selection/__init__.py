"""Many models from one set of moments: sub-formulas, ridge paths, subsets and cross-validation."""

from betahat.selection.ridge import ridge_path
from betahat.selection.submodel import select
from betahat.selection.subsets import best_subsets

__all__ = ["best_subsets", "ridge_path", "select"]
