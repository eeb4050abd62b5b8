"""Variance inflation factors: 1 / (1 - R2) of each column on all the others."""

from typing import TYPE_CHECKING

import numpy as np

from betahat.estimators.ols import solve
from betahat.inference.model import Model

if TYPE_CHECKING:
    import pandas as pd


def vif(model: Model) -> "pd.Series":
    """One for each term but the constant; NaN where it is aliased. No row is read."""
    import pandas as pd

    model.fit.require_plain("vif()")
    fit, equations = model.fit, model.fit.equations
    solution = solve(equations) if fit.minimum_norm else fit.solution
    aliased, (uncentred, centred) = [each.column for each in solution.aliased], equations.norms()
    norms = uncentred if equations.constant_column in aliased else centred
    factors = solution.variances * norms[: equations.terms] ** 2
    factors[aliased] = np.nan
    columns = [column for column in range(equations.terms) if column != equations.constant_column]
    return pd.Series(factors[columns], [model.names[column] for column in columns], name="vif")
