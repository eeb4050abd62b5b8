"""Nesting decided by the moments, where the smaller fit's columns have names in the larger."""

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.inference.increments import Increment, between
from betahat.numerics.directions import complement
from betahat.numerics.double import Double


def by_moments(small: LinearFit, large: LinearFit, robust: bool) -> Increment | None:
    """In the larger fit's working units; None unless the columns agree in name and in value."""
    names = set(large.names)
    if any(small.names[at] not in names for at in np.flatnonzero(small.solution.variances)):
        return None
    own = Double.join([_widened(small, probes(small)), small.residual_combination])
    with np.errstate(all="ignore"):
        moved = _translated(small, large, own)
        (expected, error), (found, other) = _products(small, own), _products(large, moved)
        unit = (small.residual_unit / large.residual_unit) ** 2
        if not (np.abs(found - unit * expected) <= unit * error + other).all():
            return None
    directions = None
    if robust:
        axes = _translated(small, large, _widened(small, small.solution.whitener))
        directions = complement(large.whitened(axes))
    gap = (moved[-1:] - large.residual_combination)[:, : large.equations.terms]
    return between(large, gap, large.rank - small.rank, directions)


def probes(fit: LinearFit) -> Double:
    """Two arbitrary combinations of the columns. A span that holds these holds every column."""
    whitener = fit.solution.whitener
    mix = np.cos(np.arange(1, 2 * fit.rank + 1) ** 2).reshape(2, -1)
    return Double(mix @ whitener.high)


def _widened(fit: LinearFit, combinations: Double) -> Double:
    responses = len(fit.equations.gram) - fit.equations.terms
    return Double.join([combinations, Double.zeros(len(combinations), responses)], 1)


def _translated(smaller: LinearFit, larger: LinearFit, combinations: Double) -> Double:
    """Combinations of all the smaller system's columns, as those of the larger's of the same name.

    They come out in the working units of the larger fit's response.
    """
    position = {name: at for at, name in enumerate(larger.names)}
    own = [at for at, name in enumerate(smaller.names) if name in position]
    targets = [*(position[smaller.names[at]] for at in own), larger.response_column]
    unit = smaller.coefficient_unit[own] / larger.coefficient_unit[targets[:-1]]
    original = smaller.equations.unshifted(combinations)[:, [*own, smaller.response_column]]
    result, equations = (
        Double.zeros(len(combinations), len(larger.equations.gram)),
        larger.equations,
    )
    result[:, targets] = Double.join([unit * original[:, :-1], original[:, -1:]], 1)
    if equations.shift is not None:
        result[:, equations.constant_column] += (result * equations.shift).T.sum()
    return result


def _products(fit: LinearFit, combinations: Double) -> tuple[np.ndarray, np.ndarray]:
    """Of the combinations with each other, and a bound on each one's error."""
    equations = fit.equations
    products = (equations.times(combinations, slice(None))[:, None] * combinations).T.sum().high
    sizes = np.abs(combinations.high) @ np.sqrt(equations.gram.high.diagonal())
    norms = np.sqrt(np.abs(products.diagonal()))
    error = 30 * (equations.rounding + 1e-30) * np.outer(sizes, sizes) + 1e-12 * np.outer(
        norms, norms
    )
    if equations.noise is not None:
        error += np.outer(*[np.abs(combinations.high) @ equations.noise] * 2)
    return products, error
