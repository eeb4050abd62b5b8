"""A fit as one HTML page that needs nothing else: no script, no font, no request."""

import math
import os
from collections.abc import Iterable
from functools import cache, partial
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from betahat.files import check_page_name, replacing
from betahat.inference.diagnostics import Diagnosis, Finding, Specification
from betahat.inference.model import Model
from betahat.views import facts
from betahat.views.charts import gallery
from betahat.views.charts.layers import Chart
from betahat.views.charts.scatter import MOST_DOTS, Scatter
from betahat.views.charts.svg import to_svg
from betahat.views.explain import explain
from betahat.views.markup import Name, to_html
from betahat.views.meaning import Meanings, overall
from betahat.views.numbers import brief, p_equals, statistic, typeset
from betahat.views.text import shorten, visible

_MOST_PARTIALS = 4
_QUESTIONS = {
    "Breusch-Pagan": "Is the spread even?",
    "Durbin-Watson": "Are neighbouring rows independent?",
    "Jarque-Bera": "Are the errors normal?",
    "RESET": "Is the shape right?",
    "Influence": "Does the fit rest on many rows?",
}
_NO_ROWS = "The rows are not at hand, as after saving or merging a model, or reading a stream."


def write_report(model: Model, path: str | os.PathLike[str]) -> None:
    check_page_name(path)
    # Opened first, so that a path that cannot be written is refused before the rows are read.
    with replacing(path) as file:
        file.write(page(model).encode())


def page(model: Model) -> str:
    charts, left_out, scatter, diagnosis = _examine(model)
    notes, meaning = facts.notes(model), Meanings(model)
    statistics = [(label, typeset(value)) for label, value in facts.statistics(model)]
    remarks = [(note.topic, note.text) for note in notes]
    return _template().render(
        method=facts.method(model),
        response=facts.short_name(model.response),
        formula=facts.formula(model),
        overall=overall(model),
        notes=notes,
        instrumented=bool(model.instrumented),
        absorbed=bool(model.absorbed),
        coefficients=[
            (cells, [] if isinstance(term, range) else meaning(term))
            for term, cells in facts.coefficient_rows(model).items()
        ],
        charts=charts,
        scatter=scatter,
        most_dots=f"{MOST_DOTS:,}",
        left_out=left_out,
        cards=[_card(finding) for finding in diagnosis.values()] if diagnosis else [],
        no_rows=_NO_ROWS,
        statistics=[*statistics, ("Certain digits", brief(model.digits))],
        remarks=remarks if model.dropped else [*remarks, ("Dropped", "no rows.")],
        derivation=explain(model, with_rows=False).to_html(),
    )


def _examine(model: Model) -> tuple[list[Chart], list[str], Scatter | None, Diagnosis | None]:
    """The charts, why others are left out, and the tests, which share a pass over the rows."""
    reasons: list[str] = []
    at_hand = model.source is not None and model.source.replayable
    if not at_hand:
        attempts = [partial(gallery.coefficients, model), partial(gallery.loss, model)]
        reasons.append(_NO_ROWS)
    else:
        kinds = (plan for kind, plan in gallery.KINDS.items() if kind != "partial")
        attempts = [partial(plan, model) for plan in kinds]
        # With one slope and no effects, the partial plot is the fitted line again.
        terms = gallery.identified_slopes(model) if model.df_model > 1 or model.absorbed else []
        attempts += [
            partial(gallery.partial, model, model.names[j]) for j in terms[:_MOST_PARTIALS]
        ]
    plans, diagnosis = gallery.possible(attempts, reasons), None
    if not (at_hand and model.fit.plain):
        scatter = gallery.gather(model, plans)
    else:
        scatterer, tests = gallery.scatterer_for(model, plans), Specification(model)
        scatter, evidence = model.fit.sample("The report").fold(
            lambda rows, residuals: (scatterer(rows, residuals), tests.visit(rows, residuals)),
            lambda a, b: (a[0].merge(b[0]), tests.merge(a[1], b[1])),
        )
        diagnosis = tests.finish(model, evidence)
    charts = gallery.possible([partial(plan.make, scatter) for plan in plans], reasons)
    return charts, list(dict.fromkeys(reasons)), scatter, diagnosis


class _Card(NamedTuple):
    """One check of the residuals, as the page shows it."""

    kind: str  # its class in report.css
    question: str
    verdict: str
    meaning: str
    figures: str


def _card(finding: Finding) -> _Card:
    kind, verdict = ("flagged", "Take care") if finding.flagged else ("passed", "Looks fine")
    figures = f"{finding.name} {statistic(finding.statistic)}"
    if math.isnan(finding.statistic):
        kind, verdict, figures = "untested", "Not tested", finding.name
    elif not math.isnan(finding.pvalue):
        figures += f", {p_equals(finding.pvalue)}"
    question = _QUESTIONS.get(finding.name, finding.name)
    return _Card(kind, question, verdict, finding.meaning, figures)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("betahat.views", "."),
        autoescape=True,
        finalize=_escaped,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        prose=_prose, shorten=shorten, svg=to_svg, typeset=typeset, visible=visible
    )
    return environment.get_template("report.html")


def _escaped(value: object) -> Markup:
    """Stricter than Jinja's own escaping: control characters are spelt out too."""
    return value if isinstance(value, Markup) else Markup(to_html(value))


def _prose(sentence: Iterable[str]) -> Markup:
    return Markup().join(
        Markup("<var>{}</var>").format(_escaped(piece))
        if isinstance(piece, Name)
        else _escaped(piece)
        for piece in sentence
    )
