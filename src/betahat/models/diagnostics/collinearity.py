"""Variance inflation factors: 1 / (1 - R2) of each column on all the others."""

from typing import TYPE_CHECKING

import numpy as np

from betahat.models.model import Model
from betahat.numerics.solve import solve

if TYPE_CHECKING:
    import pandas as pd


def vif(model: Model) -> "pd.Series":
    """One for each term but the constant; NaN where it is aliased. No row is read."""
    import pandas as pd

    model.require_plain("vif()")
    estimate, system = model.estimate, model.estimate.system
    solution = solve(system) if estimate.minimum_norm else estimate.solution
    aliased, (uncentred, centred) = [each.column for each in solution.aliased], system.norms()
    norms = uncentred if system.anchor in aliased else centred
    factors = solution.variances * norms[: system.terms] ** 2
    factors[aliased] = np.nan
    columns = [column for column in range(system.terms) if column != system.anchor]
    return pd.Series(factors[columns], [model.names[column] for column in columns], name="vif")
