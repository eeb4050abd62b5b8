"""Whether one fit is another with restrictions, and what lifting them gains.

Columns of the same name are compared through the moments, with no pass over the rows. Otherwise
the smaller fit's columns are regressed on the larger fit's, which must leave nothing of them.
"""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from betahat.core.basis import Encoded
from betahat.core.estimate import Estimate
from betahat.core.moments import Moments
from betahat.errors import BetahatError, listing
from betahat.inference.directions import complement
from betahat.models.auxiliary import Auxiliary
from betahat.models.increments import Increment, between, effects_of, times_gram, whitened
from betahat.models.model import Model
from betahat.models.solving import estimates
from betahat.numerics.double import Double
from betahat.numerics.solve import residual_combinations

_LEFT_OVER = 1e-8  # of a column's norm: what rounding may leave outside a span that holds it
_MOST_ROBUST_COLUMNS = 128


def increment(smaller: Model, larger: Model) -> Increment:
    """In the larger fit's working units. Fits that are not nested are refused."""
    return _by_moments(smaller, larger) or _by_rows(smaller, larger)


def _robust(model: Model) -> bool:
    return isinstance(model.covariance.meat, np.ndarray)


def _probes(estimate: Estimate) -> Double:
    """Two arbitrary combinations of the columns. A span that holds these holds every column."""
    whitener = estimate.solution.whitener
    mix = np.cos(np.arange(1, 2 * estimate.rank + 1) ** 2).reshape(2, -1)
    return Double(mix @ whitener.high)


def _residual(estimate: Estimate) -> Double:
    return residual_combinations(estimate.system, estimate.solution.slopes)[[estimate.response]]


def _widened(estimate: Estimate, combinations: Double) -> Double:
    responses = len(estimate.system.gram) - estimate.system.terms
    return Double.join([combinations, Double.zeros(len(combinations), responses)], 1)


def _translated(smaller: Estimate, larger: Estimate, combinations: Double) -> Double:
    """Combinations of all the smaller system's columns, as those of the larger's of the same name.

    They come out in the larger's working units for a response, and under its weights.
    """
    position = {name: at for at, name in enumerate(larger.names)}
    own = [at for at, name in enumerate(smaller.names) if name in position]
    targets = [*(position[smaller.names[at]] for at in own), larger.response_column]
    exponents = smaller.term_exponents[own] - larger.term_exponents[targets[:-1]]
    original = smaller.system.unshifted(combinations)[:, [*own, smaller.response_column]]
    result, system = Double.zeros(len(combinations), len(larger.system.gram)), larger.system
    result[:, targets] = original.ldexp(np.append(exponents, 0))
    if system.lift is not None:
        result[:, system.anchor] += (result * system.lift).T.sum()
    return result


def _products(estimate: Estimate, combinations: Double) -> tuple[Double, np.ndarray]:
    """Of the combinations with each other, and a bound on each one's error."""
    system = estimate.system
    products = (times_gram(system, combinations, slice(None))[:, None] * combinations).T.sum()
    sizes = np.abs(combinations.high) @ np.sqrt(system.gram.high.diagonal())
    return products, 30 * (system.rounding + 1e-30) * np.outer(sizes, sizes)


def _by_moments(smaller: Model, larger: Model) -> Increment | None:
    """None unless the smaller fit's columns are among the larger's, in name and in value."""
    small, large = smaller.estimate, larger.estimate
    names = set(large.names)
    if any(small.names[at] not in names for at in np.flatnonzero(small.variances)):
        return None
    own = Double.join([_widened(small, _probes(small)), _residual(small)])
    with np.errstate(all="ignore"):
        moved = _translated(small, large, own)
        (expected, error), (found, other) = _products(small, own), _products(large, moved)
        by = 2 * (smaller.residual_exponent - larger.residual_exponent)
        expected, error = np.ldexp([expected.high, error], by)
        norms = np.sqrt(np.abs(expected.diagonal()))
        slack = error + other + 1e-12 * np.outer(norms, norms)
        if not (np.abs(found.high - expected) <= slack).all():
            return None
    directions = None
    if _robust(larger):
        axes = _translated(small, large, _widened(small, small.solution.whitener))
        directions = complement(whitened(large, axes))
    gap = (moved[2:] - _residual(large))[:, : large.system.terms]
    return between(large, gap, large.rank - small.rank, directions)


def _by_rows(smaller: Model, larger: Model) -> Increment:
    small, large = smaller.estimate, larger.estimate
    pair = f"{smaller.design.formula!r} is nested in {larger.design.formula!r}"
    purpose = f"Their columns differ in name or value, and to see whether {pair}"
    samples = [model.sample(purpose) for model in (smaller, larger)]
    robust = _robust(larger)
    if any(each.source.distributed for each in samples) or (
        robust and small.rank > _MOST_ROBUST_COLUMNS
    ):
        raise BetahatError(
            f"{purpose} is too large a job for this data. Write the larger formula as the smaller "
            "one plus more terms."
        )
    probes = small.solution.whitener if robust else _probes(small)
    columns = small.basis.prepare(small.in_basis(probes), small.whitener.exact)
    exponent = small.response_exponent - large.response_exponent

    def values(encoded: Encoded, errors: np.ndarray) -> np.ndarray:
        rows = np.empty((len(errors), 2 + len(probes)))
        rows[:, 0], rows[:, 1] = _weights(encoded), np.ldexp(errors, exponent)
        for piece, products in encoded.times(columns):
            rows[piece, 2:] = products
        return rows

    measure = Auxiliary(larger.design, samples[1].source.rows, 1 + len(probes))

    def measured() -> Iterator[Moments]:
        batches, waiting = samples[0].each(values), np.empty((0, 2 + len(probes)))
        for encoded, errors in samples[1].each(lambda *both: both):
            while len(waiting) < len(errors) and (batch := next(batches, None)) is not None:
                waiting = np.concatenate([waiting, batch])
            rows, waiting = waiting[: len(errors)], waiting[len(errors) :]
            if len(rows) < len(errors) or (rows[:, 0] != _weights(encoded)).any():
                raise BetahatError(f"It is not true that {pair}: their rows or weights differ.")
            rows[:, 1] -= errors
            yield measure(encoded.part, rows[:, 1:])
        for _ in batches:  # its pass checks the rows when it ends
            pass

    gap, *spanned = estimates(reduce(Moments.merge, measured()))
    norms = gap.system.norms()[0]
    if any(each.rss > (_LEFT_OVER * norms[each.response_column]) ** 2 for each in spanned):
        odd = sorted(set(small.names) - set(large.names))
        where = f" Look at {listing(odd)}." if odd else " Their columns have other values."
        raise BetahatError(
            f"It is not true that {pair}: the larger fit's columns do not span the smaller's."
            f"{where} Compare such fits by aic or bic."
        )
    exponent = (
        gap.response_exponent + (gap.units.weight_exponent - large.units.weight_exponent) // 2
    )
    by = 2 * (smaller.residual_exponent - larger.residual_exponent)
    if math.ldexp(gap.rss, 2 * exponent) > _LEFT_OVER**2 * max(
        math.ldexp(small.rss, by), large.rss
    ):
        raise BetahatError(
            f"It is not true that {pair}: their responses or offsets differ in some rows. Fit both "
            "to the same rows, in the same order."
        )
    effects = np.ldexp(_effects(gap), exponent)
    squares = float(effects @ effects)
    if not robust:
        return Increment(large.rank - small.rank, squares)
    directions = complement(np.array([_effects(each) for each in spanned]).reshape(-1, large.rank))
    return Increment(large.rank - small.rank, squares, (directions, directions @ effects))


def _weights(encoded: Encoded) -> np.ndarray | float:
    weights = encoded.part.total_weights
    return 1.0 if weights is None else weights


def _effects(estimate: Estimate) -> np.ndarray:
    return effects_of(estimate, estimate.solution.whitener, shifted=False).high
