"""Wald tests of linear restrictions, under the fit's own covariance."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.errors import BetahatError, listing, warn
from betahat.estimators.linear_fit import LinearFit
from betahat.formula.hypothesis import parse_hypothesis
from betahat.inference.distributions import f_pvalue
from betahat.inference.model import Model
from betahat.numerics.directions import orthonormalise
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import PROMISE
from betahat.numerics.restrictions import reduce_restrictions

_MOST_SHOWN = 20


@dataclass(frozen=True, slots=True)
class WaldTest:
    """The joint F test of some restrictions, and the left side of each."""

    fstat: float
    pvalue: float
    df: int  # restrictions that do not follow from others
    df_resid: int  # of the denominator: one less than the clusters, where there are any
    restrictions: tuple[str, ...]  # with the terms on the left and a number on the right
    estimates: tuple[float, ...]
    se: tuple[float, ...]
    covariance: str

    def __repr__(self) -> str:
        shown = [
            ascii(text)[1:-1] if not text.isprintable() else text for text in self.restrictions
        ]
        width = max(map(len, ["Restriction", *shown[:_MOST_SHOWN]]))
        lines = [
            f"F({self.df}, {self.df_resid}) = {self.fstat:.6g}, p = {self.pvalue:.4g}",
            f"{'Restriction':<{width}}  {'left side':>12}  {'se':>12}",
        ]
        for text, fit, se in zip(shown[:_MOST_SHOWN], self.estimates, self.se, strict=False):
            lines.append(f"{text:<{width}}  {fit:>12.6g}  {se:>12.6g}")
        if len(shown) > _MOST_SHOWN:
            lines.append(f"and {len(shown) - _MOST_SHOWN:,} more")
        if self.df < len(shown):
            lines.append(f"Only {self.df} of the {len(shown)} restrictions are independent.")
        return "\n".join([*lines, f"Covariance: {self.covariance}"])


def wald_test(model: Model, text: str) -> WaldTest:
    fit, covariance = model.fit, model.covariance
    matrix, targets, spelled = parse_hypothesis(text, model.names)
    for term in fit.undefined:
        if matrix[:, term].any():
            name = model.names[term]
            raise BetahatError(
                f"{name!r} has no coefficient to test: it is aliased, as {name} = "
                f"{model.aliased[name]}. Test the terms that it duplicates, or remove one of them."
            )
    sides = _Sides(fit, Double(matrix))
    tested, values = sides, Double(targets)
    if len(matrix) > 1 or fit.minimum_norm:
        rows = _independent(fit, np.column_stack([matrix, targets]), spelled)
        tested, values = _Sides(fit, rows[:, :-1]), rows[:, -1]
    with np.errstate(all="ignore"):
        fstat = _statistic(model, tested, values.ldexp(-tested.exponents))
        errors = np.sqrt(covariance.variances(sides.directions.high))
        estimates, errors = np.ldexp([sides.values.high, errors], sides.exponents).tolist()
    return WaldTest(
        fstat,
        f_pvalue(fstat, len(values), covariance.df),
        len(values),
        covariance.df,
        spelled,
        tuple(estimates),
        tuple(errors),
        covariance.description,
    )


class _Sides:
    """Linear functions of the coefficients, each over 2 ** its exponent to keep it in range."""

    def __init__(self, fit: LinearFit, matrix: Double) -> None:
        used = np.flatnonzero(matrix.high.any(0))
        matrix, deviations = matrix[:, used], _deviations(fit)[used]
        shifts = deviations + fit.term_exponents[used]
        sizes = np.frexp(matrix.high)[1] + shifts
        self.exponents = np.where(matrix.high != 0, sizes, sizes.min()).max(1)
        matrix = matrix.ldexp(shifts - self.exponents[:, None])
        columns = Double.join([fit.factor[:, used].T, fit.exact_coef[used, None]], 1)
        columns = columns.ldexp(-deviations[:, None])
        product = _sparse_product(matrix, columns)
        self.directions, self.values = product[:, :-1], product[:, -1]
        self.sizes = np.abs(matrix.high) @ np.abs(columns.high[:, -1])


def _deviations(fit: LinearFit) -> np.ndarray:
    """The binary exponents of the roots of the diagonal of (X'WX)^-1."""
    return np.frexp(np.sqrt(fit.variances))[1]


def _sparse_product(matrix: Double, columns: Double) -> Double:
    """Most restrictions name a term or two, however many there are."""
    counts = np.count_nonzero(matrix.high, axis=1)
    if counts.max() > 3:
        return matrix @ columns
    rows, terms = np.arange(len(matrix)), np.argsort(matrix.high == 0, 1, "stable").T
    first, *rest = (matrix[rows, at, None] * columns[at] for at in terms[: counts.max()])
    return sum(rest, first)


def _independent(fit: LinearFit, rows: np.ndarray, spelled: tuple[str, ...]) -> Double:
    """Rows [R q] that say the same, with none that follows from the others."""
    known = _minimum_norm_restrictions(fit)
    exponents = _deviations(fit) + fit.term_exponents
    reduced = reduce_restrictions(np.vstack([known, rows]), exponents)
    others = "the choice of the least norm" if len(known) else "the restrictions before it"
    if len(wrong := np.flatnonzero(reduced.contradictory[len(known) :])):
        also = " or the restrictions before it" * bool(len(known) and wrong[0])
        raise BetahatError(
            f"{spelled[wrong[0]]!r} contradicts {others}{also}, so the hypothesis cannot hold. "
            "Remove or correct it."
        )
    if not len(kept := len(known) + np.flatnonzero(reduced.independent[len(known) :])):
        raise BetahatError(f"{listing(spelled)} follows from {others}, so no data can test it.")
    return reduced.rows[kept]


def _minimum_norm_restrictions(fit: LinearFit) -> np.ndarray:
    """The shortest coefficients are orthogonal to each relation among the columns."""
    relations = fit.solution.aliased if fit.minimum_norm else ()
    rows, exponents = np.zeros((len(relations), len(fit.names) + 1)), fit.term_exponents
    for row, relation in zip(rows, relations, strict=True):
        terms = np.append(relation.involves, relation.column)
        loadings = fit.equations.unshifted(relation.combination[None]).high[0, terms]
        row[terms] = np.ldexp(loadings, exponents[terms] - exponents[relation.column])
    if fit.layout.structure.intercept:
        rows[:, 0] = 0
    return rows


def _statistic(model: Model, sides: _Sides, targets: Double) -> float:
    if model.df_resid < 1:
        return math.nan
    if not np.isfinite(targets.high).all():
        return math.inf
    gaps = sides.values - targets
    if model.fit.rss == 0:
        # With no noise a restriction holds or fails outright, and a true one gives 0 / 0.
        rounding = PROMISE * sides.sizes + 1e-15 * math.sqrt(model.fit.total)
        return math.inf if (np.abs(gaps.high) > rounding).any() else math.nan
    fstat = model.covariance.wald(*orthonormalise(sides.directions, gaps))
    if math.isnan(fstat):
        warn(
            "The test is NaN, because the covariance of these restrictions has no inverse: there "
            "are too few clusters or rows for so many, or a row of leverage one decides one."
        )
    return fstat
