"""What a reader must be told about a fit, worded once for every view."""

from itertools import groupby
from typing import NamedTuple

from betahat.models.model import Model
from betahat.views.numbers import (
    counted,
    digits_to_resolve,
    number,
    probability,
    share,
    statistic,
)
from betahat.views.text import shorten

COLUMNS = ("Term", "Estimate", "Std. error", "t", "p", "2.5%", "97.5%")
LONGEST_NAME = 200
_MOST_TERMS = 120
_MOST_LEVELS = 10
_MOST_RELATIONS = 8
_FULL_DIGITS = 12


class Note(NamedTuple):
    topic: str
    text: str
    caution: bool = False


def method(model: Model) -> str:
    return "Weighted least squares" if model.design.extras.weights else "Ordinary least squares"


def formula(model: Model) -> str:
    return shorten(" ".join(model.design.formula.split()), 2 * LONGEST_NAME)


def shown_terms(names: list[str], most: int = _MOST_TERMS) -> list[int | range]:
    """Positions of the terms to list, and ranges of those left out: many levels go first."""
    if len(names) <= most:
        return list(range(len(names)))
    shown: list[int | range] = []
    for _, group in groupby(range(len(names)), lambda j: names[j].partition("[")[0]):
        run = list(group)
        many = len(run) > _MOST_LEVELS + 1
        shown += [*run[:_MOST_LEVELS], range(run[_MOST_LEVELS], run[-1] + 1)] if many else run
    if len(shown) <= most:
        return shown
    head, tail = most - most // 4, len(names) - most // 4
    return [*range(head), range(head, tail), *range(tail, len(names))]


def coefficient_rows(model: Model) -> dict[int | range, list[str]]:
    """The cells under COLUMNS, for each of `shown_terms`."""
    names, undefined = model.names, set(model.estimate.undefined)
    arrays = (model.coef, model.se, model.tvalue, model.pvalue, *model.confint(0.95))
    values = list(zip(*(array.tolist() for array in arrays), strict=True))
    rows: dict[int | range, list[str]] = {}
    for term in shown_terms(names):
        if isinstance(term, range):
            cells = [f"({len(term):,} more)"]
        else:
            cells = [shorten(names[term], LONGEST_NAME)]
            cells += ["aliased"] if term in undefined else _cells(*values[term])
        rows[term] = cells + [""] * (len(COLUMNS) - len(cells))
    return rows


def _cells(coef: float, se: float, t: float, p: float, lower: float, upper: float) -> list[str]:
    ends = [number(end, digits_to_resolve(end, se, 4)) for end in (lower, upper)]
    estimate = number(coef, digits_to_resolve(coef, se, 5))
    return [estimate, number(se, 4), statistic(t), probability(p), *ends]


def statistics(model: Model) -> list[tuple[str, str]]:
    uncentred = "" if model.estimate.centred else " (uncentred)"
    found = [
        ("Observations", f"{model.nobs:,}"),
        ("Residual df", f"{model.df_resid:,}"),
        ("Residual std. error", number(model.sigma)),
        ("R-squared" + uncentred, share(model.r2)),
        ("Adj. R-squared" + uncentred, share(model.adj_r2)),
    ]
    if model.df_model:
        found += [
            (f"F({model.df_model}, {model.covariance.df})", statistic(model.fstat)),
            ("p-value of F", probability(model.f_pvalue)),
        ]
    return [
        *found,
        ("Log-likelihood", statistic(model.loglik)),
        ("AIC", statistic(model.aic)),
        ("BIC", statistic(model.bic)),
    ]


def notes(model: Model) -> list[Note]:
    """How the fit was made, and whatever qualifies it."""
    return [*_method_notes(model), *_row_notes(model), *_term_notes(model), *_fit_notes(model)]


def _method_notes(model: Model) -> list[Note]:
    covariance, extras = model.covariance, model.design.extras
    tests = "" if covariance.df == model.df_resid else f"; tests use t({covariance.df})"
    found = [Note("Standard errors", f"{covariance.description}{tests}.")]
    if extras.weights:
        found.append(Note("Weights", f"{extras.weights}, not normalised."))
    if extras.frequency:
        found.append(Note("Frequency", f"each row counts as {extras.frequency} observations."))
    return found


def _row_notes(model: Model) -> list[Note]:
    if not (dropped := model.dropped):
        return []
    reasons = ", ".join(f"{count:,} for {reason}" for reason, count in dropped.items())
    return [Note("Dropped", f"{counted(sum(dropped.values()), 'row')} ({reasons}).")]


def relations(found: dict[str, str]) -> str:
    said = [f"{term} = {sum_}" for term, sum_ in list(found.items())[:_MOST_RELATIONS]]
    rest = [f"and {len(found) - len(said):,} more"] if len(found) > len(said) else []
    return "; ".join(shorten(each, 2 * LONGEST_NAME) for each in said + rest)


def _term_notes(model: Model) -> list[Note]:
    found = []
    if model.aliased:
        outcome = (
            "Many coefficients fit equally well, and these have the least norm (min_norm)."
            if model.estimate.minimum_norm
            else "An aliased term has no coefficient of its own."
        )
        found.append(Note("Aliased", f"{relations(model.aliased)}. {outcome}", True))
    if model.near_duplicates:
        said = f"to seven digits, {relations(model.near_duplicates)}."
        risk = "These coefficients rest on the last digits of the data."
        found.append(Note("Near duplicates", f"{said} {risk}", True))
    if any(isinstance(term, range) for term in shown_terms(model.names)):
        said = f"{len(model.names):,}, not all shown. tidy() and --json list every one."
        found.append(Note("Terms", said))
    return found


def _fit_notes(model: Model) -> list[Note]:
    found, estimate = [], model.estimate
    if not estimate.centred:
        said = "measured about zero, as the model has no constant. It is not comparable with"
        found.append(Note("R-squared", f"{said} one measured about the mean."))
    if model.df_resid < 1:
        said = "no residual degrees of freedom are left, so there are no standard errors."
        found.append(Note("Exact fit", said, True))
    elif estimate.rss == 0:
        cause = "the response is constant" if estimate.constant_response else "every residual is 0"
        found.append(Note("Exact fit", f"{cause}, so the tests say nothing.", True))
    elif model.covariance.undefined is not None:
        said = "terms that rest on a single row have no robust standard error."
        found.append(Note("Leverage of one", said, True))
    if model.digits < _FULL_DIGITS:
        said = f"only {counted(model.digits, 'digit')} of the coefficients can be relied on."
        found.append(Note("Accuracy", said, model.digits < 6))
    return found
