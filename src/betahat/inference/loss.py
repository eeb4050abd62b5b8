"""The sum of squared errors and its gradient at any coefficients, from the moments alone."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import BetahatError, listing
from betahat.estimators.linear_fit import LinearFit
from betahat.inference.model import Model
from betahat.numerics.double import Double
from betahat.numerics.unit import Scaled


def _as_vector(fit: LinearFit, beta: Any) -> np.ndarray:
    names = fit.names
    if isinstance(beta, Mapping) or (hasattr(beta, "keys") and set(beta.keys()) & set(names)):
        if odd := set(beta.keys()) ^ set(names):
            raise BetahatError(
                f"beta and the fit's terms differ in {listing(sorted(odd, key=str))}."
            )
        beta = [beta[name] for name in names]
    try:
        vector = np.array(beta, np.float64).reshape(len(names))
    except (TypeError, ValueError):
        raise BetahatError(f"beta must be {len(names):,} numbers, for {listing(names)}.") from None
    undefined = fit.undefined
    vector[undefined] = np.where(np.isnan(vector[undefined]), 0, vector[undefined])
    if not np.isfinite(vector).all():
        raise BetahatError(f"beta is not finite at {names[int(np.isfinite(vector).argmin())]!r}.")
    return vector


def _products(model: Model, beta: Any) -> tuple[Double, Double]:
    """The errors as a combination of the system's columns, and their products with each column."""
    model.fit.require_projection("The loss, with its gradient,")
    fit, equations = model.fit, model.fit.equations
    errors = Double.zeros(len(equations.gram))
    errors[: equations.terms] = fit.coefficient_unit**-1 * -_as_vector(fit, beta)
    errors[fit.response_column] = 1.0
    if equations.shift is not None:
        errors[equations.constant_column] += (errors * equations.shift).sum()
    return errors, (equations.gram * errors[:, None]).sum()


def loss(model: Model, beta: Any) -> float:
    """e'We, for e = y - X beta. NaN at an aliased term counts as zero."""
    errors, products = _products(model, beta)
    return model.fit.residual_unit**2 * max(float((errors * products).sum().high), 0.0)


def gradient(model: Model, beta: Any) -> np.ndarray:
    """2 X'WX beta - 2 X'Wy."""
    equations, (_, products) = model.fit.equations, _products(model, beta)
    if equations.shift is not None:
        products = products + equations.shift * products[equations.constant_column]
    unit = model.fit.residual_unit**2 / model.fit.coefficient_unit
    return unit * (-2 * products.high[: equations.terms])


class Contour(NamedTuple):
    outline: np.ndarray  # points x 2, as steps from the estimate
    least: Scaled  # the loss at the estimate
    rise: Scaled  # how much higher it is on the outline: the residual variance, if there is one


def loss_contour(fit: LinearFit, pair: list[int]) -> Contour:
    """An ellipse of equal loss in two coefficients, with the others refitted.

    A step d raises the loss by d'V^-1 d, where V is the pair's block of (X'WX)^-1.
    """
    # V = R'R, taken from the fit's own root so that a very thin ellipse keeps its width.
    root = np.linalg.qr(fit.root.high[:, pair], "r")
    rise = fit.residual_variance
    if not rise > 0:
        rise = fit.total_squares / fit.nobs or 1.0
    angles = np.linspace(0, 2 * np.pi, 121)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    outline = fit.coefficient_unit[pair] * (circle @ root * np.sqrt(rise))
    unit = fit.residual_unit**2
    return Contour(outline, Scaled(fit.residual_squares, unit), Scaled(rise, unit))
