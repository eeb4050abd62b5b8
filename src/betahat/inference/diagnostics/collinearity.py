"""Variance inflation factors: 1 / (1 - R2) of each column on all the others, and any effects."""

from typing import TYPE_CHECKING

import numpy as np

from betahat.estimators.ols import solve
from betahat.inference.auxiliary import with_constant
from betahat.inference.model import Model
from betahat.sums.layout import layout_of
from betahat.sums.moments import Moments

if TYPE_CHECKING:
    import pandas as pd


def vif(model: Model) -> "pd.Series":
    """One for each term but the constant; NaN where it is aliased. No row is read."""
    import pandas as pd

    model.fit.require_projection("vif()")
    fit, equations = model.fit, model.fit.equations
    solution = solve(equations) if fit.minimum_norm else fit.solution
    aliased, (uncentred, centred) = [each.column for each in solution.aliased], equations.norms()
    norms = uncentred if equations.constant_column in aliased else centred
    if model.absorbed:
        norms = _spreads(model.moments)[-len(norms) :]
    factors = solution.variances * norms[: equations.terms] ** 2
    factors[aliased] = np.nan
    columns = [column for column in range(equations.terms) if column != equations.constant_column]
    return pd.Series(factors[columns], [model.names[column] for column in columns], name="vif")


def _spreads(moments: Moments) -> np.ndarray:
    """Each column's norm about its mean, before the effects came out."""
    moments = with_constant(moments)
    gram = layout_of(moments).gram(moments)
    return np.sqrt((gram.diagonal() - gram[0] * gram[0] / gram[0, 0]).high.clip(0))
