"""How much each row moves the fit, from its leverage and residual, with no refitting."""

from typing import Any

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.inference.model import Model
from betahat.sums.basis import DesignRows

COLUMNS = ("leverage", "standardised", "studentised", "cooks_distance")


class Influence:
    """Maps rows and their residuals to rows x COLUMNS. It keeps no reference to the data."""

    def __init__(self, fit: LinearFit) -> None:
        self.leverages = fit.leverages()
        self.variance, self.df = fit.residual_variance, fit.df_resid
        self.parameters = fit.parameters

    @np.errstate(all="ignore")
    def __call__(self, design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        leverage = self.leverages(design_rows)
        rest = np.where(leverage < 1, 1 - leverage, np.nan)
        standardised = errors * np.sqrt(design_rows.single_weights / (self.variance * rest))
        squares = standardised**2
        # Without the row, RSS falls from df to df - squares, in units of the variance.
        studentised = standardised * np.sqrt((self.df - 1) / (self.df - squares).clip(0))
        if self.df < 2:
            studentised[:] = np.nan
        distances = squares * leverage / (rest * self.parameters)
        return np.array([leverage, standardised, studentised, distances]).T


def influence(model: Model) -> Any:
    """A frame with a row for each input row, NaN where the fit left it out."""
    model.fit.require_plain("influence()")
    return model.fit.sample("influence()").per_row(Influence(model.fit), COLUMNS)
