"""Checks on a fit: collinearity, influential rows, and tests of its assumptions."""

from betahat.inference.diagnostics.collinearity import vif
from betahat.inference.diagnostics.findings import Diagnosis, Finding
from betahat.inference.diagnostics.row_influence import Influence, influence
from betahat.inference.diagnostics.specification import Evidence, Specification, diagnose

__all__ = [
    "Diagnosis",
    "Evidence",
    "Finding",
    "Influence",
    "Specification",
    "diagnose",
    "influence",
    "vif",
]
