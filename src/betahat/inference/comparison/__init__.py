"""The F tests between nested fits.

Columns of the same name are compared through the moments, with no pass over the rows. Otherwise
the smaller fit's columns are regressed on the larger fit's, which must leave nothing of them.
"""

from betahat.inference.comparison.steps import compare

__all__ = ["compare"]
