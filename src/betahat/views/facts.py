"""What a reader must be told about a fit, worded once for every view."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from betahat.errors import Advice, InPython, Option
from betahat.formula.design import FormulaDesign
from betahat.formula.matrix import by_name
from betahat.formula.nodes import PRODUCT
from betahat.inference.distributions import degrees, p_equals, probability
from betahat.inference.instrument_tests import (
    CONDITIONAL,
    EFFECTIVE,
    FIRST_STAGE,
    WEAK_F,
    Instrumented,
)
from betahat.inference.model import Model
from betahat.views.markup import Name
from betahat.views.numbers import counted, digits_to_resolve, number, share, statistic
from betahat.views.text import shorten

COLUMNS = ("Term", "Estimate", "Std. error", "t", "p", "2.5%", "97.5%")
LONGEST_NAME = 200
_MOST_TERMS = 120
_MOST_LEVELS = 10
_MOST_RELATIONS = 8
_FULL_DIGITS = 12

Wording = Callable[[Any], str]  # of advice, for Python or for the command line


class Note(NamedTuple):
    topic: str
    text: str
    caution: bool = False


def method(model: Model) -> str:
    if model.instrumented:
        liml = model.design.roles.method == "liml"
        return "Limited-information maximum likelihood" if liml else "Two-stage least squares"
    return "Weighted least squares" if model.design.roles.weights else "Ordinary least squares"


def formula(model: Model) -> str:
    return shorten(" ".join(model.design.formula.split()), 2 * LONGEST_NAME)


def named_design(model: Model) -> FormulaDesign:
    return by_name(model.design)


def modelled(model: Model) -> str:
    """What the terms account for: the response, less any offsets."""
    parsed = named_design(model).parsed
    offsets = (node.operands[0].spelled(PRODUCT) for node in parsed.variables_in([parsed.offsets]))
    return " - ".join([model.response, *offsets])


def short_name(text: str) -> Name:
    return Name(shorten(text, LONGEST_NAME))


def shown_terms(names: list[str]) -> list[int | range]:
    """Positions of the terms to list, and ranges of those left out: many levels go first."""
    if len(names) <= _MOST_TERMS:
        return list(range(len(names)))
    shown: list[int | range] = []
    for _, group in groupby(range(len(names)), lambda j: names[j].partition("[")[0]):
        run = list(group)
        many = len(run) > _MOST_LEVELS + 1
        shown += [*run[:_MOST_LEVELS], range(run[_MOST_LEVELS], run[-1] + 1)] if many else run
    if len(shown) <= _MOST_TERMS:
        return shown
    head, tail = _MOST_TERMS - _MOST_TERMS // 4, len(names) - _MOST_TERMS // 4
    return [*range(head), range(head, tail), *range(tail, len(names))]


def coefficient_rows(model: Model) -> dict[int | range, list[str]]:
    """The cells under COLUMNS, for each of `shown_terms`."""
    names, undefined = model.names, set(model.fit.undefined)
    arrays = (model.coef, model.se, model.tvalue, model.pvalue, *model.confint(0.95))
    values = list(zip(*(array.tolist() for array in arrays), strict=True))
    rows: dict[int | range, list[str]] = {}
    for term in shown_terms(names):
        if isinstance(term, range):
            cells = [f"({len(term):,} more)"]
        else:
            cells = [shorten(names[term], LONGEST_NAME)]
            cells += ["aliased"] if term in undefined else estimate_cells(*values[term])
        rows[term] = cells + [""] * (len(COLUMNS) - len(cells))
    return rows


def estimate_cells(
    coef: float, se: float, t: float, p: float, lower: float, upper: float
) -> list[str]:
    ends = [number(end, digits_to_resolve(end, se, 4)) for end in (lower, upper)]
    estimate = number(coef, digits_to_resolve(coef, se, 5))
    return [estimate, number(se, 4), statistic(t), probability(p), *ends]


def statistics(model: Model) -> list[tuple[str, str]]:
    uncentred = "" if model.fit.centred else " (uncentred)"
    found = [
        ("Observations", f"{model.nobs:,}"),
        ("Residual df", f"{model.df_resid:,}"),
        ("Residual std. error", number(model.sigma)),
        ("R-squared" + uncentred, share(model.r2)),
        ("Adj. R-squared" + uncentred, share(model.adj_r2)),
    ]
    if model.absorbed:
        found.append(("Within R-squared", share(model.within_r2)))
    if not math.isnan(model.fstat):
        found += [
            (
                f"F({model.df_model}, {degrees(model.f_test.df_denominator)})",
                statistic(model.fstat),
            ),
            ("p-value of F", probability(model.f_pvalue)),
        ]
    return [
        *found,
        ("Log-likelihood", statistic(model.loglik)),
        ("AIC", statistic(model.aic)),
        ("BIC", statistic(model.bic)),
    ]


def notes(model: Model, spell: Wording = str) -> list[Note]:
    """How the fit was made, and whatever qualifies it."""
    kinds = (_method_notes, _effect_notes, _instrument_notes, _row_notes, _term_notes, _fit_notes)
    return [note._replace(text=spell(note.text)) for kind in kinds for note in kind(model)]


def _method_notes(model: Model) -> list[Note]:
    covariance, roles = model.covariance, model.design.roles
    df = [each for each in model.df.tolist() if not math.isnan(each)] or [covariance.df]
    laws = " to ".join(dict.fromkeys(f"t({degrees(end(df))})" for end in (min, max)))
    tests = "" if min(df) == model.df_resid else f"; tests use {laws}"
    found = [Note("Standard errors", f"{covariance.description}{tests}."), *_cluster_notes(model)]
    if roles.subset:
        found.append(Note("Subset", f"{roles.subset}."))
    if roles.weights:
        found.append(Note("Weights", f"{roles.weights}, not normalised."))
    if roles.frequency:
        found.append(Note("Frequency", f"each row counts as {roles.frequency} observations."))
    return found


def _cluster_notes(model: Model) -> list[Note]:
    covariance = model.covariance
    few = {t: count for t, count in covariance.few_clusters.items() if model.se[t] > 0}
    if not few:
        return []
    least, most = (f"{end(few.values()):.0f}" for end in (min, max))
    terms = some_of([model.names[term] for term in few])
    count = f"only {least}" if least == most else f"{least} to {most}"
    said: list[str | Option] = [f"in effect {count} for {terms}, so p-values may be far too small."]
    one_way = ", with one column of clusters" * (len(covariance.clusters) > 1)
    if covariance.vcov.kind == "cluster" and most != "1":
        bootstrap = InPython(" or bootstrap()" * (not model.instrumented))
        said += [" Use ", Option("vcov", "CR2"), bootstrap, one_way]
        liml = model.design.roles.method == "liml"
        said += [", under ", Option("method", "2sls"), "."] if liml else ["."]
    elif not model.instrumented:
        said.append(InPython(f" Use bootstrap(){one_way}."))
    if least == "1" or covariance.vcov.kind != "cluster":
        said.append(" Even CR2 and CR3 fail where one cluster decides a term.")
    return [Note("Few clusters", Advice(*said), True)]


def _effect_notes(model: Model) -> list[Note]:
    if not (absorbed := model.absorbed):
        return []
    pairs = zip(absorbed.names, absorbed.levels, strict=True)
    said = ", ".join(f"{name} ({counted(levels, 'level')})" for name, levels in pairs)
    if absorbed.redundant:
        said += f"; {counted(absorbed.redundant, 'level')} redundant"
    if slopes := [f"{effect}[{variable}]" for effect, variable in model.design.slopes]:
        said += f"; the slopes {some_of(slopes)} add {counted(absorbed.slopes, 'parameter')}"
    return [Note("Absorbed effects", f"{said}.")]


def _instrument_notes(model: Model) -> list[Note]:
    if not (instrumented := model.instrumented):
        return []
    said = f"{some_of(instrumented.endogenous)}, by {some_of(instrumented.instruments)}."
    found = [Note("Instrumented", said)]
    by_term = (FIRST_STAGE, CONDITIONAL)
    skipped = [test for name in by_term for test in instrumented.named(name)[_MOST_RELATIONS:]]
    first_stages = [test.statistic for test in instrumented.named(FIRST_STAGE)]
    for test in (test for test in instrumented.tests if test not in skipped):
        df, value = test.df_denominator, statistic(test.statistic)
        if df is None or not math.isnan(df):
            law = f"chi2({test.df})" if df is None else f"F({test.df}, {degrees(df)})"
            value = f"{law} = {value}, {p_equals(test.pvalue)}"
        elif len(first_stages) == 1 and value == statistic(first_stages[0]):
            continue  # it only repeats the first stage's F
        found.append(Note(shorten(test.name, LONGEST_NAME), f"{value} ({instrumented.label})."))
    return found + _strength_notes(instrumented)


def _strength_notes(instrumented: Instrumented) -> list[Note]:
    found, several = [], len(instrumented.endogenous) > 1
    deciding = instrumented.named(CONDITIONAL if several else EFFECTIVE)
    if instrumented.weak:
        apart = deciding and len(instrumented.instruments) > 1 and instrumented.covariance != "iid"
        kind = "conditional" if several else "effective" if apart else "first-stage"
        said = f"the {kind} F is under {WEAK_F:g} for {some_of(instrumented.weak)}."
        risk = "The estimates may be badly biased, and their intervals too narrow."
        remedy = f" The {'test' if several else 'interval'} of anderson_rubin() holds regardless."
        found.append(Note("Weak instruments", Advice(f"{said} {risk}", InPython(remedy)), True))
    if any(math.isnan(test.statistic) for test in deciding):
        said = "it cannot be judged, so they may be weak. The first stage's covariance has no "
        said += "estimate, as with too few rows, clusters or periods, or a wide cutoff."
        found.append(Note("Strength of the instruments", said, True))
    return found


def some_of(names: Sequence[str], separator: str = ", ") -> str:
    said = [shorten(name, LONGEST_NAME) for name in names[:_MOST_RELATIONS]]
    rest = [f"and {len(names) - len(said):,} more"] if len(names) > len(said) else []
    return separator.join(said + rest)


def _row_notes(model: Model) -> list[Note]:
    if not (dropped := model.dropped):
        return []
    reasons = ", ".join(f"{count:,} for {reason}" for reason, count in dropped.items())
    if len(dropped) == 1:
        reasons = next(iter(dropped))
    return [Note("Dropped", f"{counted(sum(dropped.values()), 'row')} ({reasons}).")]


def relations(found: dict[str, str]) -> str:
    return some_of([f"{term} = {sum_}" for term, sum_ in found.items()], "; ")


def _term_notes(model: Model) -> list[Note]:
    found = []
    if model.aliased:
        outcome = (
            "Many coefficients fit equally well, and these have the least norm (min_norm)."
            if model.fit.minimum_norm
            else "An aliased term has no coefficient of its own."
        )
        found.append(Note("Aliased", f"{relations(model.aliased)}. {outcome}", True))
    if model.near_duplicates:
        said = f"to seven digits, {relations(model.near_duplicates)}."
        risk = "These coefficients rest on the last digits of the data."
        found.append(Note("Near duplicates", f"{said} {risk}", True))
    if any(isinstance(term, range) for term in shown_terms(model.names)):
        said = f"{len(model.names):,}, not all shown. Every one is listed by "
        found.append(Note("Terms", Advice(said, InPython("tidy() and "), "--json.")))
    return found


def _fit_notes(model: Model) -> list[Note]:
    found, estimate = [], model.fit
    if not estimate.centred:
        said = "measured about zero, as the model has no constant. It is not comparable with"
        found.append(Note("R-squared", f"{said} one measured about the mean."))
    if model.df_resid < 1:
        said = "no residual degrees of freedom are left, so there are no standard errors."
        found.append(Note("Exact fit", said, True))
    elif estimate.residual_squares == 0:
        cause = "the response is constant" if estimate.constant_response else "every residual is 0"
        found.append(Note("Exact fit", f"{cause}, so the tests say nothing.", True))
    elif model.covariance.undefined is not None:
        said = "terms that rest on a single row have no robust standard error."
        found.append(Note("Leverage of one", said, True))
    elif model.df_model and math.isnan(model.fstat) and model.covariance.clusters:
        found.append(Note("F test", "there are too few clusters to test all the terms at once."))
    found += [Note(topic, said, True) for topic, said in model.doubts.items()]
    if model.digits < _FULL_DIGITS:
        said = f"only {counted(model.digits, 'digit')} of the coefficients can be relied on."
        found.append(Note("Accuracy", said, model.digits < 6))
    return found
