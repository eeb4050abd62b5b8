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
    factors = solution.variances * system.norms()[1][: system.terms] ** 2
    factors[[relation.column for relation in solution.aliased]] = np.nan
    columns = [column for column in range(system.terms) if column != system.anchor]
    return pd.Series(factors[columns], [model.names[column] for column in columns], name="vif")
