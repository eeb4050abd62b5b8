"""How much each row moves the fit, from its leverage and residual, with no refitting."""

from typing import Any, NamedTuple

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.inference.diagnostics.findings import FAR
from betahat.inference.model import Model
from betahat.scores.leverage import Deletions
from betahat.sums.basis import DesignRows

COLUMNS = ("leverage", "standardised", "studentised", "cooks_distance")


def standardise(
    residuals: np.ndarray,
    weights: np.ndarray | float,
    rest: np.ndarray,
    variance: float,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """r = e sqrt(w / (sigma^2 (1 - h))), where `rest` is 1 - h; NaN at a leverage of one."""
    out = np.multiply(rest, variance / weights, out)
    out[rest <= 0] = np.nan
    return np.divide(residuals, np.sqrt(out, out), out)


def cooks_distance(
    standardised: np.ndarray,
    leverage: np.ndarray,
    rest: np.ndarray,
    parameters: int,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """D = r^2 h / (K (1 - h))."""
    out = np.divide(leverage, rest, out)
    out *= standardised
    out *= standardised
    out *= 1 / parameters
    return out


class Influence:
    """Maps rows and their residuals to rows x COLUMNS. It keeps no reference to the data."""

    def __init__(self, fit: LinearFit, deletions: Deletions) -> None:
        self.deletions = deletions
        self.variance, self.df = fit.residual_variance, fit.df_resid
        self.parameters = fit.parameters

    @np.errstate(all="ignore")
    def __call__(self, design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        leverage, rest, errors = self.deletions(design_rows, errors)
        columns = np.empty((len(COLUMNS), len(errors)))
        columns[0], (standardised, studentised, distances) = leverage, columns[1:]
        standardise(errors, design_rows.single_weights, rest, self.variance, standardised)
        # Without the row, RSS falls from df to df - r^2, in units of the variance.
        left = np.maximum(self.df - standardised**2, 0)
        np.multiply(standardised, np.sqrt((self.df - 1) / left), studentised)
        if self.df < 2:
            studentised[:] = np.nan
        cooks_distance(standardised, leverage, rest, self.parameters, distances)
        return columns.T


class Farthest(NamedTuple):
    """The rows that move a fit most. Of equals, the first is named."""

    distance: float = 0.0  # the largest Cook's distance, among rows whose leverage is below one
    row: str = ""  # where that is, if it is above FAR
    alone: int = 0  # how many rows have a leverage of one
    first_alone: str = ""

    def merge(self, later: "Farthest") -> "Farthest":
        distance, row, *_ = later if later.distance > self.distance else self
        return Farthest(
            distance, row, self.alone + later.alone, self.first_alone or later.first_alone
        )


class MostInfluential:
    """Maps rows, residuals and `Lengths` to their `Farthest`. It keeps no reference to the data."""

    def __init__(self, fit: LinearFit) -> None:
        self.leverages = fit.leverages("diagnose()")
        self.variance, self.parameters = fit.residual_variance, fit.parameters

    @np.errstate(all="ignore")
    def __call__(self, rows: DesignRows, errors: np.ndarray, lengths: np.ndarray) -> Farthest:
        if not len(errors) or not self.parameters:
            return Farthest()
        leverage, where = self.leverages(rows, lengths), rows.complete.where
        alone, rest = np.flatnonzero(leverage == 1), 1 - leverage
        standardised = standardise(errors, rows.single_weights, rest, self.variance)
        distances = cooks_distance(standardised, leverage, rest, self.parameters, rest)
        distances[alone] = 0
        distance = float(distances[row := int(distances.argmax())])
        first_alone = where(alone[0]) if len(alone) else ""
        return Farthest(distance, where(row) if distance > FAR else "", len(alone), first_alone)


def influence(model: Model) -> Any:
    """A frame with a row for each input row, NaN where the fit left it out."""
    model.fit.require_projection("influence()")
    fit, sample = model.fit, model.fit.sample("influence()")
    return fit.with_deletions(
        "influence()", lambda deletions: sample.per_row(Influence(fit, deletions), COLUMNS)
    )
