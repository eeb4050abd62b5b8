"""Wald tests of linear restrictions, under the fit's own covariance."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from betahat.errors import BetahatError, listing, warn
from betahat.estimators.contrasts import Contrasts
from betahat.estimators.linear_fit import LinearFit
from betahat.formula.hypothesis import parse_hypothesis
from betahat.formula.names import matching
from betahat.formula.tokens import MAX_LENGTH
from betahat.inference.model import Model
from betahat.inference.terms import coefficients_of, term_named
from betahat.inference.vcov.covariance import FTest
from betahat.numerics.directions import orthonormalise
from betahat.numerics.double import Double

Restrictions = tuple[np.ndarray, np.ndarray, tuple[str, ...]]


@dataclass(frozen=True, slots=True)
class WaldTest:
    """The joint F test of some restrictions, and the left side of each."""

    fstat: float
    pvalue: float
    df: int  # restrictions that do not follow from others
    df_resid: float  # of the denominator: one less than the clusters, where there are any
    restrictions: tuple[str, ...]  # with the terms on the left and a number on the right
    estimates: tuple[float, ...]
    se: tuple[float, ...]
    covariance: str


def estimable_restrictions(model: Model, hypothesis: Any) -> Restrictions:
    """As `restrictions_of`, refusing any that names an aliased term."""
    matrix, targets, spelled = restrictions_of(model, hypothesis)
    for term in model.fit.undefined:
        if matrix[:, term].any():
            name = model.names[term]
            raise BetahatError(
                f"{name!r} has no coefficient to test: it is aliased, as {name} = "
                f"{model.aliased[name]}. Test the terms that it duplicates, or remove one of them."
            )
    return matrix, targets, spelled


def wald_test(model: Model, hypothesis: Any) -> WaldTest:
    fit, covariance = model.fit, model.covariance
    matrix, targets, spelled = estimable_restrictions(model, hypothesis)
    sides = fit.combine(Double(matrix))
    tested, values = sides, Double(targets)
    if len(matrix) > 1 or fit.minimum_norm:
        rows = _independent(fit, np.column_stack([matrix, targets]), spelled)
        values = rows[:, -1]
        if rows.low.any() or not np.array_equal(rows.high[:, :-1], matrix):
            tested = fit.combine(rows[:, :-1])
    with np.errstate(all="ignore"):
        test = _test(model, tested, tested.unit**-1 * values)
        errors = sides.unit * np.sqrt(covariance.variances(sides.directions.high))
    return WaldTest(
        test.statistic,
        test.pvalue,
        test.df,
        test.df_denominator,
        spelled,
        tuple(sides.estimates.tolist()),
        tuple(errors.tolist()),
        covariance.description,
    )


def restrictions_of(model: Model, hypothesis: Any) -> Restrictions:
    """R, q and the spelled rows of R beta = q, for equations, a term, a pattern, or a list."""
    if isinstance(hypothesis, str) or not isinstance(hypothesis, Iterable):
        return _restrictions(model, hypothesis)
    if not (parts := [_restrictions(model, each) for each in hypothesis]):
        raise BetahatError("The list of hypotheses is empty. Name one term at least.")
    matrices, targets, spellings = zip(*parts, strict=True)
    return np.vstack(matrices), np.hstack(targets), tuple(chain(*spellings))


def _restrictions(model: Model, text: Any) -> Restrictions:
    if isinstance(text, re.Pattern):
        return _all_zero(model, matching(text, model.names), text.pattern)
    try:
        return parse_hypothesis(text, model.names)
    except BetahatError:
        if not isinstance(text, str) or len(text) > MAX_LENGTH:
            raise
        names = coefficients_of(model, term_named(model, text)) or matching(text, model.names)
        if not names:
            raise
    return _all_zero(model, names, text)


def _all_zero(model: Model, names: list[str], asked: str) -> Restrictions:
    """That each of these coefficients is zero. Aliased ones are passed over."""
    wanted = set(names) - {model.names[term] for term in model.fit.undefined}
    if not (terms := [term for term, name in enumerate(model.names) if name in wanted]):
        why = "all are aliased" if names else f"the names are {listing(model.names)}"
        raise BetahatError(f"{asked!r:.200} has no coefficient to test: {why}.")
    matrix = np.zeros((len(terms), len(model.names)))
    matrix[np.arange(len(terms)), terms] = 1
    return matrix, np.zeros(len(terms)), tuple(f"{model.names[term]} = 0" for term in terms)


def _independent(fit: LinearFit, rows: np.ndarray, spelled: tuple[str, ...]) -> Double:
    """Rows [R q] that say the same, with none that follows from the others."""
    reduced = fit.restrictions(rows)
    others = "the choice of the least norm" if fit.minimum_norm else "the restrictions before it"
    if len(wrong := np.flatnonzero(reduced.contradictory)):
        also = " or the restrictions before it" * bool(fit.minimum_norm and wrong[0])
        raise BetahatError(
            f"{spelled[wrong[0]]!r} contradicts {others}{also}, so the hypothesis cannot hold. "
            "Remove or correct it."
        )
    if not reduced.independent.any():
        raise BetahatError(f"{listing(spelled)} follows from {others}, so no data can test it.")
    return reduced.rows[reduced.independent]


def _test(model: Model, sides: Contrasts, targets: Double) -> FTest:
    gaps, df = sides.values - targets, (len(targets), model.covariance.df)
    if model.df_resid < 1:
        return FTest(math.nan, *df)
    if not np.isfinite(targets.high).all():
        return FTest(math.inf, *df)
    if model.fit.residual_squares == 0:
        # With no noise a restriction holds or fails outright, and a true one gives 0 / 0.
        rounding = model.fit.rounding_of(sides)
        return FTest(math.inf if (np.abs(gaps.high) > rounding).any() else math.nan, *df)
    test = model.covariance.f_test(*orthonormalise(sides.directions, gaps))
    if math.isnan(test.statistic):
        warn(
            "The test is NaN, because the covariance of these restrictions has no inverse: there "
            "are too few clusters or rows for so many, or a row of leverage one decides one."
        )
    return test
