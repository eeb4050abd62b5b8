"""A fit as one HTML page that needs nothing else: no script, no font, no request."""

import math
import os
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from betahat.files import check_page_name, replacing
from betahat.inference.diagnostics import Finding
from betahat.inference.diagnostics.findings import INFLUENCE
from betahat.inference.distributions import p_equals
from betahat.inference.model import Model
from betahat.views import facts
from betahat.views.charts.scatter import MOST_DOTS
from betahat.views.charts.svg import to_svg
from betahat.views.examination import NO_ROWS, examine
from betahat.views.explain import explain
from betahat.views.markup import Name, to_html
from betahat.views.meaning import Meanings, Response, overall
from betahat.views.numbers import brief, statistic, typeset
from betahat.views.text import shorten, visible

_QUESTIONS = {
    "Breusch-Pagan": "Is the spread even?",
    "Durbin-Watson": "Are neighbouring rows independent?",
    "Jarque-Bera": "Are the errors normal?",
    "RESET": "Is the shape right?",
    "Influence": "Does the fit rest on many rows?",
}


def write_report(model: Model, path: str | os.PathLike[str], spell: facts.Wording = str) -> None:
    check_page_name(path)
    # Opened first, so that a path that cannot be written is refused before the rows are read.
    with replacing(path) as file:
        file.write(page(model, spell).encode())


def page(model: Model, spell: facts.Wording = str) -> str:
    found, meaning = examine(model), Meanings(model)
    notes = facts.notes(model, spell)
    statistics = [(label, typeset(value)) for label, value in facts.statistics(model)]
    remarks = [(note.topic, note.text) for note in notes]
    return _template().render(
        method=facts.method(model),
        response=Response(model, less_offset=False).quantity,
        formula=facts.formula(model),
        overall=overall(model),
        notes=notes,
        instrumented=bool(model.instrumented),
        found=found,
        coefficients=[
            (cells, [] if isinstance(term, range) else meaning(term))
            for term, cells in facts.coefficient_rows(model).items()
        ],
        most_dots=f"{MOST_DOTS:,}",
        left_out=list(dict.fromkeys(map(spell, found.reasons))),
        cards=[_card(finding, spell) for finding in (found.diagnosis or {}).values()],
        no_rows=NO_ROWS,
        statistics=[*statistics, ("Certain digits", brief(model.digits))],
        remarks=remarks if model.dropped else [*remarks, ("Dropped", "no rows.")],
        derivation=explain(model, with_rows=False).to_html(),  # the page is sent on
    )


class _Card(NamedTuple):
    """One check of the residuals, as the page shows it."""

    kind: str  # its class in report.css
    question: str
    verdict: str
    meaning: str
    figures: str


def _card(finding: Finding, spell: facts.Wording) -> _Card:
    kind, verdict = ("flagged", "Take care") if finding.flagged else ("passed", "Looks fine")
    figures = f"{finding.name} {statistic(finding.statistic)}"
    if math.isnan(finding.statistic if finding.name == INFLUENCE else finding.pvalue):
        kind, verdict, figures = "untested", "Not tested", finding.name
    elif not math.isnan(finding.pvalue):
        figures += f", {p_equals(finding.pvalue)}"
    question = _QUESTIONS.get(finding.name, finding.name)
    return _Card(kind, question, verdict, spell(finding.meaning), figures)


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
