"""Many models from one set of moments: sub-formulas, ridge paths, subsets and cross-validation."""

from betahat.models.selection.ridge import ridge_path
from betahat.models.selection.submodel import select
from betahat.models.selection.subsets import best_subsets

__all__ = ["best_subsets", "ridge_path", "select"]
