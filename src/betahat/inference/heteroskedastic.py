"""HC0 to HC3. The meat X' diag(u^2) X is a moment matrix too, so the same kernels make it."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.core.basis import Encoded
from betahat.core.estimate import Estimate
from betahat.core.measuring import Measure
from betahat.core.moments import Moments
from betahat.inference.covariance import Choice, Covariance
from betahat.inference.leverage import Leverages, single_weights
from betahat.inference.sample import Sample
from betahat.numerics import thin
from betahat.numerics.double import Double

_CORRECTIONS = {
    "HC0": "no correction",
    "HC1": "times n / (n - K)",
    "HC2": "each squared residual over 1 - h",
    "HC3": "each squared residual over (1 - h)^2",
}
_MOST_SQUARED = 1e9  # magnification whose square exact products can bear


def heteroskedastic(sample: Sample, choice: Choice) -> Covariance:
    estimate, basis, rows = sample.estimate, sample.estimate.basis, sample.source.rows
    power = {"HC2": 1, "HC3": 2}.get(choice.kind, 0)
    units = replace(basis.units, weight_exponent=0)
    # Here an error grows by the square of the magnification. Past a point, rows are whitened first.
    measure = Measure(sample.design, estimate.magnification > 30, rows, units)
    whitener = estimate.score_whitener if estimate.magnification > _MOST_SQUARED else None
    leverages, rank = Leverages(estimate) if power else None, estimate.rank

    def visit(encoded: Encoded, errors: np.ndarray) -> tuple[Any, list[np.ndarray]]:
        squares, undefined = errors * errors, []
        if encoded.rows.weights is not None:
            squares *= encoded.rows.weights * single_weights(encoded)
        if leverages:
            leverage = leverages(encoded)
            if len(full := np.flatnonzero(leverage == 1)):
                squares[full] = leverage[full] = 0
                pieces = leverages.whitened(encoded, full)
                undefined = [z / np.linalg.norm(z, axis=1)[:, None] for z in pieces]
            squares /= (1 - leverage) ** power
        if whitener:
            products = ((z.T * squares[piece]) @ z for piece, z in encoded.times(whitener))
            return sum(products, np.zeros((rank, rank))), undefined
        part = encoded.reweighted(squares)
        if not squares.all():  # the kernels choose their units from rows of positive weight
            weighty = np.flatnonzero(squares)
            part = replace(part.subset(weighty), weights=squares[weighty])
        return measure.of_finite(part), undefined

    add: Any = np.add if whitener else Moments.merge
    total, undefined = sample.run(visit, lambda a, b: (add(a[0], b[0]), a[1] + b[1]))
    if whitener:
        meat = total
    elif total.nobs:
        meat = _whitened(estimate, basis.layout.raw_gram(total.in_units(units)))
    else:
        meat = np.zeros((rank, rank))
    if choice.kind == "HC1":
        meat *= estimate.nobs / estimate.df_resid
    return Covariance(
        choice,
        f"heteroskedasticity-robust ({choice.kind}, {_CORRECTIONS[choice.kind]})",
        estimate.df_resid,
        meat,
        np.concatenate(undefined) if undefined else None,
    )


def _whitened(estimate: Estimate, gram: Double) -> np.ndarray:
    whitener = estimate.score_whitener.raw
    if estimate.many_levels or estimate.magnification < 30:
        return thin.sandwich(whitener.high.T, gram.high)
    balance = gram.balance()[:, None]
    whitener = whitener.ldexp(balance)
    return (whitener.T @ (gram.ldexp(-balance - balance.T) @ whitener)).high
