"""Which charts a fit has, and the single pass over the rows that they share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from betahat.errors import BetahatError, suggestion
from betahat.formula.names import as_named
from betahat.inference.distributions import check_level
from betahat.inference.model import Model
from betahat.inference.terms import periods
from betahat.views.charts import fitted_line, of_estimates, of_rows
from betahat.views.charts.event import event as event_chart
from betahat.views.charts.focus import Focus, focus_columns, focus_on
from betahat.views.charts.layers import Chart
from betahat.views.charts.over_time import over_time, time_column
from betahat.views.charts.scatter import Pair, Scatter, Scatterer, reads_own_rows
from betahat.views.importance import drivers, squares_by_term


@dataclass(frozen=True, slots=True)
class Plan:
    """A chart that can be made, and what it needs from the rows."""

    make: Callable[[Any], Chart]  # from the Scatter, or from None if it needs no rows
    pair: Pair | None = None
    focus: Focus | None = None
    term: int | None = None

    @property
    def reads_rows(self) -> bool:
        return self.pair is not None or self.term is not None


def scatterer_for(model: Model, plans: Sequence[Plan]) -> Scatterer:
    pairs = list(dict.fromkeys(plan.pair for plan in plans if plan.pair))
    focus = next((plan.focus for plan in plans if plan.focus), None)
    return Scatterer(model, pairs, focus, [plan.term for plan in plans if plan.term is not None])


def gather(model: Model, plans: Sequence[Plan]) -> Scatter | None:
    """What the plans need of the rows, from one pass; None if they need nothing."""
    if not any(plan.reads_rows for plan in plans):
        return None
    return model.fit.sample("This plot").fold(scatterer_for(model, plans), Scatter.merge)


def slopes(model: Model) -> list[int]:
    """The terms that have a coefficient, apart from the intercept."""
    left_out = {*model.fit.undefined, model.fit.equations.constant_column}
    return [term for term in range(len(model.names)) if term not in left_out]


def identified_slopes(model: Model) -> list[int]:
    """The slopes that the data identifies: not those that min_norm shares among aliased terms."""
    shared = model.fit.entangled if model.fit.minimum_norm else set()
    return [term for term in slopes(model) if term not in shared]


def separate_slopes(model: Model) -> list[int]:
    """Those of numbers that are in no other term, the most important first."""
    allowed = set(identified_slopes(model))
    numbers = (driver.terms for driver in drivers(model) if driver.factor is None)
    return [
        *dict.fromkeys(terms[0] for terms in numbers if len(terms) == 1 and terms[0] in allowed)
    ]


def positions(known: Sequence[str], names: Any) -> list[int]:
    """The positions in `known` of one term's name, or of a list of them."""
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    names = [as_named(name, known) or name for name in names]
    places = {name: term for term, name in enumerate(known)}
    _require(names, "terms is empty. Name one at least, or leave it out.")
    for name in names:
        if not isinstance(name, str) or name not in places:
            raise BetahatError(f"The fit has no term {name!r}. {suggestion(str(name), places)}")
    return [places[name] for name in names]


def _estimated_positions(model: Model, names: Any) -> list[int]:
    chosen = positions(model.names, names)
    for term in set(chosen).intersection(model.fit.undefined):
        raise BetahatError(f"{model.names[term]!r} is aliased, so it has no coefficient to plot.")
    return chosen


def _require(condition: object, refusal: str) -> None:
    if not condition:
        raise BetahatError(refusal)


def line(model: Model, term: str | None = None, level: float = 0.95) -> Plan:
    check_level(level)
    _require(
        reads_own_rows(model, "The fitted line"),
        "With absorbed effects every level has a line of its own. The partial regression plot "
        "shows the slope that they share.",
    )
    columns = focus_columns(model)
    _require(columns, "The fitted line needs a column of numbers or dates among the terms.")
    if term is not None and term not in columns:
        raise BetahatError(
            f"The line is drawn against a column of numbers or dates, and {term!r} is not one of "
            f"the fit's. {suggestion(str(term), columns)}"
        )
    focus = focus_on(model, columns[0] if term is None else term)
    return Plan(
        lambda rows: fitted_line.fitted_line(model, focus, rows, level), fitted_line.PAIR, focus
    )


def _of_residuals(model: Model, kind: str, chart: Callable[[Model, Scatter], Chart]) -> Plan:
    model.fit.variables.data("A plot of residuals")
    _require(
        of_rows.PAIRS[kind][0] != "fitted" or slopes(model),
        "With no slope the fitted values do not vary, so there is nothing to plot against.",
    )
    _require(
        kind == "residuals" or model.sigma > 0,
        "The fit is exact, so its residuals cannot be standardised.",
    )
    return Plan(lambda rows: chart(model, rows), of_rows.PAIRS[kind])


def residuals(model: Model) -> Plan:
    return _of_residuals(model, "residuals", of_rows.residuals)


def qq(model: Model) -> Plan:
    return _of_residuals(model, "qq", of_rows.qq)


def scale_location(model: Model) -> Plan:
    return _of_residuals(model, "scale_location", of_rows.scale_location)


def leverage(model: Model) -> Plan:
    model.fit.require_plain("The leverage plot")
    _require(model.rank, "The fit has no terms, so no row has any leverage.")
    return _of_residuals(model, "leverage", of_rows.leverage)


def partial(model: Model, term: str | None = None) -> Plan:
    model.fit.require_projection("A partial regression plot")
    model.fit.variables.data("A partial regression plot")
    allowed = identified_slopes(model)
    chosen = (
        (separate_slopes(model) or allowed)[:1]
        if term is None
        else _estimated_positions(model, [term])
    )
    _require(
        chosen and chosen[0] in allowed,
        "A partial regression plot needs a term that is not the intercept and not aliased.",
    )
    return Plan(lambda rows: of_rows.partial(model, rows, chosen[0]), term=chosen[0])


def coefficients(model: Model, terms: Sequence[str] | None = None, level: float = 0.95) -> Plan:
    check_level(level)
    if terms is None:
        every = slopes(model) or list(range(model.rank))
        first, squares = set(separate_slopes(model)), squares_by_term(model)
        ranked = sorted(every, key=lambda term: (term not in first, -squares[term]))
        chosen = sorted(ranked[: of_estimates.MOST_INTERVALS])
    else:
        every = chosen = _estimated_positions(model, terms)
    _require(chosen, "There is no coefficient to plot.")
    names = [model.names[term] for term in chosen]
    fits = {"": of_estimates.TermEstimates.of(model, chosen, names)}
    return Plan(lambda _: of_estimates.coefficients(fits, level, len(every) - len(chosen)))


def time(model: Model, column: str | None = None) -> Plan:
    """It takes a pass of its own, because it needs the response with any effects left in."""
    _require(isinstance(column, str | None), "column is the name of a column of dates or numbers.")
    found = time_column(model) if column is None else column
    return Plan(lambda _: over_time(model, found))


def event(model: Model, term: str | None = None, level: float = 0.95) -> Plan:
    check_level(level)
    found = periods(model, term)
    return Plan(lambda _: event_chart(model, found, level))


def loss(model: Model, terms: Sequence[str] | None = None) -> Plan:
    model.fit.require_projection("The plot of the squared errors")
    allowed = list(dict.fromkeys(separate_slopes(model) + identified_slopes(model)))
    constant, undefined = model.fit.equations.constant_column, model.fit.undefined
    if constant is not None and not model.fit.minimum_norm and constant not in undefined:
        allowed = [constant, *allowed] if len(allowed) < 2 else [*allowed, constant]
    chosen = allowed[:2] if terms is None else _estimated_positions(model, terms)
    _require(
        len(chosen) == 2 and len(set(chosen) & set(allowed)) == 2,
        "The plot of the squared errors needs two different terms that are not aliased.",
    )
    return Plan(lambda _: of_estimates.loss(model, chosen))


KINDS: dict[str, Callable[..., Plan]] = {
    plan.__name__: plan
    for plan in (
        line,
        time,
        coefficients,
        residuals,
        qq,
        scale_location,
        leverage,
        partial,
        event,
        loss,
    )
}


def possible(attempts: Sequence[Callable[[], Any]], reasons: list[BetahatError]) -> list[Any]:
    """The results of the attempts that are not refused. The refusals are added to `reasons`."""
    results = []
    for attempt in attempts:
        try:
            results.append(attempt())
        except BetahatError as refusal:
            reasons.append(refusal)
    return results
