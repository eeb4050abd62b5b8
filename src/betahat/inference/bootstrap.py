"""The wild cluster bootstrap of one linear restriction (Cameron, Gelbach and Miller 2008).

Let z be the tested direction in the whitened terms, and d the estimate less its value under the
null. The restricted residuals are e + d z. A draw gives each cluster's a sign v_g, and fits them
again. With a_g = z_g'e_g, b_g = z_g'z_g and H the hat matrix of terms and effects,

    estimate* = sum of v_g (a_g + d b_g)
    score*_h  = v_h (a_h + d b_h) - sum over g of v_g z_h' H_hg (e_g + d z_g)

Both are linear in d. So five numbers for each draw give its t* at every null, which makes the
interval cheap (Roodman, MacKinnon, Nielsen and Webb 2019).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np

from betahat.errors import BetahatError, Option, check_choice, is_whole
from betahat.estimators.linear_fit import LinearFit
from betahat.inference.distributions import check_level
from betahat.inference.hypotheses import estimable_restrictions
from betahat.inference.model import Model
from betahat.inference.vcov.clustered import clustered_correction, require_several
from betahat.numerics import tuning
from betahat.numerics.double import Double
from betahat.scores.by_cluster import ClusterProducts, cluster_products, row_products
from betahat.scores.effect_hat import EffectHat

SIGNS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.outer([-1, 1], np.sqrt([0.5, 1, 1.5])).ravel(),
}
MOST_REPS = 10_000_000
_PURPOSE = "The bootstrap"
_TIE = 1 - 1e-9  # a |t*| of this share of |t| is as extreme
_NOISE = 1e-20  # scores with less than this share of the classical variance are only rounding
_FARTHEST = 30  # an interval that reaches 2 ** this standard errors has no end
_TABLED_CLUSTERS = 1_000  # up to this many, what a sign does to every score is worked out once


@dataclass(frozen=True, slots=True)
class Bootstrap:
    """The wild bootstrap test of a restriction, and the interval for its left side."""

    restriction: str  # with the terms on the left and a number on the right
    estimate: float
    tvalue: float  # under CR1, or HC1 without clusters
    pvalue: float
    interval: tuple[float, float]  # an end is infinite where no value can be rejected
    level: float
    reps: int  # the draws made
    enumerated: bool  # whether those are all that there are
    signs: str
    clusters: int  # or observations

    def __repr__(self) -> str:
        text = self.restriction if self.restriction.isprintable() else ascii(self.restriction)[1:-1]
        pvalue = f"= {self.pvalue:.4g}" if self.pvalue else f"< {1 / self.reps:.2g}"
        lines = [
            f"Wild bootstrap of {text}: t = {self.tvalue:.4g}, p {pvalue}",
            f"Estimate {self.estimate:.6g}, {100 * self.level:g}% interval "
            f"{self.interval[0]:.6g} to {self.interval[1]:.6g}",
            f"{'All ' * self.enumerated}{self.reps:,} draws of {self.signs.capitalize()} signs for "
            f"{self.clusters:,} clusters, with the null imposed",
        ]
        if self.signs == "rademacher" and 2 ** min(self.clusters - 1, 99) * (1 - self.level) < 2:
            lines.append(f"So few clusters allow no p under {2 / 2**self.clusters:g}: use Webb's.")
        return "\n".join(lines)


@dataclass(frozen=True, slots=True)
class Draws:
    """The options of a bootstrap."""

    reps: int = 9999
    seed: int = 0
    level: float = 0.95
    signs: str = "rademacher"

    def __post_init__(self) -> None:
        check_level(self.level)
        check_choice("signs", self.signs, SIGNS)
        if not is_whole(self.reps) or not 1 <= self.reps <= MOST_REPS:
            wrong = f" is not a whole number from 1 to {MOST_REPS:,}."
            raise BetahatError(Option("reps", self.reps), wrong)
        if not is_whole(self.seed) or self.seed < 0:
            raise BetahatError(Option("seed", self.seed), " is not a whole number, zero or more.")


def bootstrap(model: Model, text: str, options: Draws) -> Bootstrap:
    reps, seed, level, signs = astuple(options)
    fit, cluster = model.fit, _cluster_of(model)
    matrix, targets, spelled = estimable_restrictions(model, text)
    if len(matrix) > 1:
        raise BetahatError(
            f"The bootstrap takes one restriction, and this has {len(matrix):,}. Bootstrap each, "
            "or test them jointly on a fit with ",
            Option("vcov", "CR2" if cluster else "HC3"),
            ".",
        )
    side = fit.combine(Double(matrix))
    length = float(np.linalg.norm(side.directions.high))
    if not length or not fit.residual_squares or fit.df_resid < 1:
        raise BetahatError(f"{spelled[0]!r} has no sampling error to bootstrap: the fit is exact.")
    direction = side.directions.high / length
    products, hat, order = _products(fit, cluster, direction)
    count, scores = len(order), products.terms[:, :, -1] @ direction[0]
    if (variance := float(scores @ scores)) < _NOISE * fit.residual_variance:
        raise BetahatError(
            f"The clusters leave nothing from which to estimate the variance of {spelled[0]!r}: "
            "each one's own terms fit it exactly. Cluster by a finer column, or drop those terms."
        )

    points = SIGNS[signs]
    enumerated = len(points) ** min(count, 99) <= reps
    reps = len(points) ** count if enumerated else int(reps)
    step = max(tuning.BLOCK_CELLS // max(count, hat.size), 1)
    draws = _draws(points, count, reps, step, None if enumerated else np.random.default_rng(seed))
    refit = _refitting(products, hat, direction[0], step)
    summaries = np.concatenate([_summarise(each[order], refit) for each in draws], 1)
    pvalue = partial(_pvalue, summaries, error := math.sqrt(variance))

    tvalue = float((side.values - side.unit**-1 * Double(targets)).high[0]) / length / error
    alpha = round(1 - level, 15)  # so that a p of exactly 0.1 rejects at 0.9
    reaches = -_reach(pvalue, alpha, 1), _reach(pvalue, alpha, -1)
    lower, upper = side.unit * (side.values.high + length * error * np.array(reaches))
    parameters = fit.clustered_parameters if cluster else fit.parameters
    factor = clustered_correction(count, fit.nobs, parameters)
    return Bootstrap(
        spelled[0],
        float(side.estimates[0]),
        tvalue / math.sqrt(factor),
        pvalue(min(max(tvalue, -1e50), 1e50)),
        (float(lower), float(upper)),
        float(level),
        reps,
        enumerated,
        signs,
        count,
    )


def _cluster_of(model: Model) -> str | None:
    """The column of clusters, if there is one, for a fit that can be bootstrapped."""
    vcov = model.covariance.vcov
    if model.instrumented:
        raise BetahatError(
            "The bootstrap is for least squares, and this fit has instruments. Use the "
            "Anderson-Rubin test, fit.anderson_rubin(), which holds however weak they are."
        )
    if len(vcov.clustered_by) > 1 or (vcov.option_names() and not vcov.clustered_by):
        raise BetahatError(
            "The bootstrap redraws rows or one column's clusters, which would lose dependence "
            f"that this fit's errors allow for ({model.covariance.description}). Fit it with ",
            Option("cluster", "name"),
            " for one column, the one with the fewest clusters.",
        )
    return next(iter(vcov.clustered_by), None)


def _products(
    fit: LinearFit, cluster: str | None, direction: np.ndarray
) -> tuple[ClusterProducts, EffectHat, np.ndarray]:
    """The last is each cluster's place among the sorted labels, which no batching can change."""
    variables, scores = fit.variables, fit.scores(_PURPOSE)
    hat = variables.effect_hat(_PURPOSE, "cluster sums" if cluster else "rows")
    if cluster is None:
        products = row_products(scores, hat, direction)
        return products, hat, products.labels
    products = cluster_products(scores, hat, cluster, direction)
    require_several((cluster,), (len(products.labels),))
    labels = variables.labels_in_the_data(cluster, products.labels)
    return products, hat, np.argsort(np.argsort(labels, kind="stable"))


def _draws(
    points: np.ndarray, count: int, reps: int, step: int, random: "np.random.Generator | None"
) -> Iterator[np.ndarray]:
    """Signs, clusters x draws, some draws at a time. With no generator, all that there are."""
    for start in range(0, reps, step):
        numbers = np.arange(start, min(start + step, reps))
        if random is None:
            yield points[numbers // len(points) ** np.arange(count)[:, None] % len(points)]
        else:
            yield points[random.integers(len(points), size=(len(numbers), count), dtype=np.int32).T]


# From signs, clusters x draws: the estimates and the clusters' scores, for e and then for z.
_Refit = Callable[[np.ndarray], list[tuple[np.ndarray, np.ndarray]]]


def _refitting(
    products: ClusterProducts, hat: EffectHat, direction: np.ndarray, step: int
) -> _Refit:
    sides = [
        (products.terms[:, :, at].copy(), products.by_level(products.effects[:, at], hat.size))
        for at in (1, 0)
    ]
    z_terms, z_effects = sides[1]

    def refit(signs: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        found = []
        for terms, effects in sides:
            beta = terms.T @ signs
            scores = (terms @ direction)[:, None] * signs - z_terms @ beta
            if hat.size:
                scores -= z_effects @ hat.solve(effects.T @ signs)
            found.append((direction @ beta, scores))
        return found

    if (count := len(z_terms)) > _TABLED_CLUSTERS:
        return refit
    columns = [refit(np.eye(count)[:, at : at + step]) for at in range(0, count, step)]
    tables = [
        [np.concatenate(parts, -1) for parts in zip(*side, strict=True)]
        for side in zip(*columns, strict=True)
    ]
    return lambda signs: [(estimates @ signs, scores @ signs) for estimates, scores in tables]


def _summarise(signs: np.ndarray, refit: _Refit) -> np.ndarray:
    """For each draw, the coefficients in d of its estimate (two) and of its variance (three)."""
    (estimate, scores), (slope, slopes) = refit(signs)
    pairs = (scores, scores), (scores, slopes), (slopes, slopes)
    found = np.array([estimate, slope, *(np.einsum("gr,gr->r", *pair) for pair in pairs)])
    # Equal signs only rescale the sample, so they tie with it at every null, whatever the rounding.
    found[:, (signs == signs[0]).all(0)] = 0
    return found


def _pvalue(summaries: np.ndarray, error: float, t: float) -> float:
    """The share of draws with |t*| >= |t|, at the null that gives this t. Factors cancel."""
    estimate, slope, variance, cross, curve = summaries
    d = t * error
    extreme = (estimate + d * slope) ** 2 >= (_TIE * t) ** 2 * (
        variance + d * (2 * cross + d * curve)
    )
    return np.count_nonzero(extreme) / len(extreme)


def _reach(pvalue: Callable[[float], float], alpha: float, sign: int) -> float:
    """The largest |t| of one sign that is accepted. p need not fall steadily, so look far first."""

    def accepted(size: float) -> bool:
        return pvalue(sign * size) > alpha

    steps = np.append(0, np.exp2(np.arange(-4, 2 * _FARTHEST + 1) / 2)).tolist()
    last = next((at for at in reversed(range(len(steps))) if accepted(steps[at])), 0)
    if last == len(steps) - 1:
        return math.inf
    inside, outside = steps[last : last + 2]
    for _ in range(45):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if accepted(middle) else (inside, middle)
    return inside
