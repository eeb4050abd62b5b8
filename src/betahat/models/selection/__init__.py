"""Many models from one set of moments: sub-formulas, ridge paths, subsets and cross-validation."""

from betahat.models.selection.submodel import select

__all__ = ["select"]
