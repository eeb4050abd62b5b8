"""HC0 to HC3. The meat X' diag(u^2) X is a moment matrix too, so the same kernels make it."""

from dataclasses import replace
from typing import Any

import numpy as np

from betahat.estimators.leverage import Leverages, single_weights
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.sample import Sample
from betahat.inference.covariance import Choice, Covariance
from betahat.numerics import sparse_products
from betahat.numerics.double import Double
from betahat.sums.basis import DesignRows
from betahat.sums.cross_products import CrossProducts
from betahat.sums.moments import Moments

_CORRECTIONS = {
    "HC0": "no correction",
    "HC1": "times n / (n - K)",
    "HC2": "each squared residual over 1 - h",
    "HC3": "each squared residual over (1 - h)^2",
}
_MOST_SQUARED = 1e9  # magnification whose square exact products can bear


def heteroskedastic(sample: Sample, choice: Choice) -> Covariance:
    fit, basis, rows = sample.fit, sample.fit.basis, sample.source.rows
    power = {"HC2": 1, "HC3": 2}.get(choice.kind, 0)
    scaling = replace(basis.scaling, weight_exponent=0)
    # Here an error grows by the square of the magnification. Past a point, rows are whitened first.
    measure = CrossProducts(sample.design, fit.magnification > 30, rows, scaling)
    whitener = fit.score_whitener if fit.magnification > _MOST_SQUARED else None
    leverages, rank = Leverages(fit) if power else None, fit.rank

    def visit(design_rows: DesignRows, errors: np.ndarray) -> tuple[Any, list[np.ndarray]]:
        squares, undefined = errors * errors, []
        if design_rows.rows.weights is not None:
            squares *= design_rows.rows.weights * single_weights(design_rows)
        if leverages:
            leverage = leverages(design_rows)
            if len(full := np.flatnonzero(leverage == 1)):
                squares[full] = leverage[full] = 0
                pieces = leverages.whitened(design_rows, full)
                undefined = [z / np.linalg.norm(z, axis=1)[:, None] for z in pieces]
            squares /= (1 - leverage) ** power
        if whitener:
            products = ((z.T * squares[piece]) @ z for piece, z in design_rows.times(whitener))
            return sum(products, np.zeros((rank, rank))), undefined
        part = design_rows.reweighted(squares)
        if not squares.all():  # the kernels choose their units from rows of positive weight
            weighty = np.flatnonzero(squares)
            part = replace(part.subset(weighty), weights=squares[weighty])
        return measure.of_finite(part), undefined

    add: Any = np.add if whitener else Moments.merge
    total, undefined = sample.run(visit, lambda a, b: (add(a[0], b[0]), a[1] + b[1]))
    if whitener:
        meat = total
    elif total.nobs:
        meat = _whitened(fit, basis.layout.raw_gram(total.rescaled(scaling)))
    else:
        meat = np.zeros((rank, rank))
    if choice.kind == "HC1":
        meat *= fit.nobs / fit.df_resid
    return Covariance(
        choice,
        f"heteroskedasticity-robust ({choice.kind}, {_CORRECTIONS[choice.kind]})",
        fit.df_resid,
        meat,
        np.concatenate(undefined) if undefined else None,
    )


def _whitened(fit: LinearFit, gram: Double) -> np.ndarray:
    whitener = fit.score_whitener.raw
    if fit.many_levels or fit.magnification < 30:
        return sparse_products.sandwich(whitener.high.T, gram.high)
    balance = gram.balance()[:, None]
    whitener = whitener.ldexp(balance)
    return (whitener.T @ (gram.ldexp(-balance - balance.T) @ whitener)).high
