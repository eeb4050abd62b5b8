"""The sum of squared errors and its gradient at any coefficients, from the moments alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from betahat.core.estimate import Estimate
from betahat.errors import BetahatError, listing
from betahat.models.model import Model
from betahat.numerics.double import Double


def _as_vector(estimate: Estimate, beta: Any) -> np.ndarray:
    names = estimate.names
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
    undefined = estimate.undefined
    vector[undefined] = np.where(np.isnan(vector[undefined]), 0, vector[undefined])
    if not np.isfinite(vector).all():
        raise BetahatError(f"beta is not finite at {names[int(np.isfinite(vector).argmin())]!r}.")
    return vector


def _products(model: Model, beta: Any) -> tuple[Double, Double]:
    """The errors as a combination of the system's columns, and their products with each column."""
    if model.instrumented:
        model.require_plain("The loss, with its gradient,")
    estimate, system = model.estimate, model.estimate.system
    errors = Double.zeros(len(system.gram))
    errors[: system.terms] = -np.ldexp(_as_vector(estimate, beta), -estimate.term_exponents)
    errors[estimate.response_column] = 1.0
    if system.lift is not None:
        errors[system.anchor] += (errors * system.lift).sum()
    return errors, (system.gram * errors[:, None]).sum()


def loss(model: Model, beta: Any) -> float:
    """e'We, for e = y - X beta. NaN at an aliased term counts as zero."""
    errors, products = _products(model, beta)
    with np.errstate(over="ignore"):
        return float(
            np.ldexp(np.maximum((errors * products).sum().high, 0), 2 * model.residual_exponent)
        )


def gradient(model: Model, beta: Any) -> np.ndarray:
    """2 X'WX beta - 2 X'Wy."""
    system, (_, products) = model.estimate.system, _products(model, beta)
    if system.lift is not None:
        products = products + system.lift * products[system.anchor]
    exponents = 2 * model.residual_exponent - model.estimate.term_exponents
    with np.errstate(over="ignore"):
        return np.ldexp(-2 * products.high[: system.terms], exponents)
