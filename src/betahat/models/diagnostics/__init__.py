"""Checks on a fit: collinearity, influential rows, and tests of its assumptions."""

from betahat.models.diagnostics.collinearity import vif
from betahat.models.diagnostics.findings import Diagnosis, Finding
from betahat.models.diagnostics.row_influence import Influence, influence
from betahat.models.diagnostics.specification import Specification, diagnose

__all__ = ["Diagnosis", "Finding", "Influence", "Specification", "diagnose", "influence", "vif"]
