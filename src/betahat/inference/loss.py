"""The sum of squared errors and its gradient at any coefficients, from the moments alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat.errors import BetahatError, listing
from betahat.estimators.linear_fit import LinearFit
from betahat.inference.model import Model
from betahat.numerics.double import Double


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
