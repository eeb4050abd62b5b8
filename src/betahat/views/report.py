"""A fit as one HTML page that needs nothing else: no script, no font, no request."""

import math
import os
from collections.abc import Iterable
from functools import partial
from html import escape
from importlib import resources

from betahat.files import replacing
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
from betahat.views.numbers import brief, p_equals, statistic
from betahat.views.text import shorten, visible

_MOST_PARTIALS = 4
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_SECTIONS = {
    "coefficients": "Coefficients",
    "plots": "Plots",
    "checks": "Checks",
    "details": "Details",
    "derivation": "Derivation",
}
_QUESTIONS = {
    "Breusch-Pagan": "Is the spread even?",
    "Durbin-Watson": "Are neighbouring rows independent?",
    "Jarque-Bera": "Are the errors normal?",
    "RESET": "Is the shape right?",
}
_NO_ROWS = "The rows are not at hand, as after saving or merging a model, or reading a stream."


def write_report(model: Model, path: str | os.PathLike[str]) -> None:
    # Opened first, so that a path that cannot be written is refused before the rows are read.
    with replacing(path) as file:
        file.write(page(model).encode())


def page(model: Model) -> str:
    charts, left_out, scatter, diagnosis = _examine(model)
    notes = facts.notes(model)
    bodies = {
        "coefficients": _coefficients(model),
        "plots": _plots(charts, left_out, scatter),
        "checks": _checks(model, diagnosis),
        "details": _details(model, notes),
        "derivation": "<p>How the coefficients follow from the data, step by step and with this "
        f"fit's own numbers.</p>{explain(model).to_html()}",
    }
    links = "".join(f'<a href="#{key}">{title}</a>' for key, title in _SECTIONS.items())
    sections = "\n".join(
        f'<section id="{key}"><h2>{title}</h2>\n{bodies[key]}</section>'
        for key, title in _SECTIONS.items()
    )
    style = resources.files(__package__).joinpath("report.css").read_text("utf-8")
    title = escape(shorten(visible(facts.formula(model)), 100))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,"><title>{title}</title>
<style>{style}</style></head>
<body><main>
{_header(model, notes)}
<nav>{links}</nav>
{sections}
<footer>Made with betahat.</footer>
</main></body></html>
"""


def _examine(model: Model) -> tuple[list[Chart], list[str], Scatter | None, Diagnosis | None]:
    """The charts, why others are left out, and the tests: all from one pass over the rows."""
    reasons: list[str] = []
    at_hand = model.source is not None and model.source.replayable
    if not at_hand:
        attempts = [partial(gallery.coefficients, model), partial(gallery.loss, model)]
        reasons.append(_NO_ROWS)
    else:
        kinds = (plan for kind, plan in gallery.KINDS.items() if kind != "partial")
        attempts = [partial(plan, model) for plan in kinds]
        # With one slope and no effects, the partial plot is the fitted line again.
        terms = gallery.separable(model) if model.df_model > 1 or model.absorbed else []
        attempts += [
            partial(gallery.partial, model, model.names[j]) for j in terms[:_MOST_PARTIALS]
        ]
    plans, diagnosis = gallery.possible(attempts, reasons), None
    if not at_hand or model.absorbed or model.instrumented:
        scatter = gallery.gather(model, plans)
    else:
        scatterer, tests = gallery.scatterer_for(model, plans), Specification(model)
        scatter, evidence = model.sample("The report").run(
            lambda encoded, errors: (scatterer(encoded, errors), tests.visit(encoded, errors)),
            lambda a, b: (a[0].merge(b[0]), tests.merge(a[1], b[1])),
        )
        diagnosis = tests.finish(model, evidence)
    charts = gallery.possible([partial(plan.make, scatter) for plan in plans], reasons)
    return charts, list(dict.fromkeys(reasons)), scatter, diagnosis


def _prose(sentence: Iterable[str]) -> str:
    return "".join(
        f"<var>{to_html(piece)}</var>" if isinstance(piece, Name) else to_html(piece)
        for piece in sentence
    )


def _header(model: Model, notes: list[facts.Note]) -> str:
    warnings = "".join(
        f'<p class="note{" caution" * note.caution}"><b>{to_html(note.topic)}:</b> '
        f"{to_html(note.text)}</p>"
        for note in notes
        if note.caution or note.topic == "Dropped"
    )
    return (
        f'<header><p class="method">{facts.method(model)}</p>'
        f"<h1>What goes with {to_html(shorten(model.response, facts.LONGEST_NAME))}?</h1>"
        f'<p class="formula">{to_html(facts.formula(model))}</p>'
        f'<p class="lead">{_prose(overall(model))}</p>{warnings}</header>'
    )


def _coefficients(model: Model) -> str:
    meaning, groups = Meanings(model), []
    for term, (name, estimate, se, t, p, lower, upper) in facts.coefficient_rows(model).items():
        figures = (estimate, lower and f"{lower} to {upper}", se, t, p)
        cells = "".join(f"<td>{to_html(_typeset(figure))}</td>" for figure in figures)
        said = "" if isinstance(term, range) else _prose(meaning(term))
        groups.append(
            f'<tbody><tr><th scope="row">{to_html(name)}</th>{cells}</tr>'
            f'<tr><td colspan="6" class="meaning">{said}</td></tr></tbody>'
        )
    headings = ("Term", "Estimate", "95% interval", "Std. error", "t", "p")
    cause = (
        "They measure causes only if the instruments bear on the response through the "
        "instrumented terms alone."
        if model.instrumented
        else "They do not show that changing one thing would change another: something left out "
        "of the model may drive both."
    )
    return (
        f"<p>These are associations in this data. {cause}</p>"
        f"<table><thead><tr>{''.join(f'<th>{heading}</th>' for heading in headings)}</tr></thead>"
        f"{''.join(groups)}</table>"
        '<p class="aside">The interval holds the values that the data is compatible with. '
        "p is the chance of an estimate this far from zero if the true value were zero; a small "
        "p does not mean that the association is large.</p>"
    )


def _typeset(figure: str) -> str:
    return figure.replace("-", "\N{MINUS SIGN}")


def _plots(charts: list[Chart], left_out: list[str], scatter: Scatter | None) -> str:
    asides = []
    if scatter and not scatter.complete:
        asides.append(
            f"With more than {MOST_DOTS:,} rows, shading shows how many lie at each place, and "
            "only the extreme ones are drawn as dots."
        )
    if scatter:
        asides.append("Row numbers count the data's rows from 1, without the header.")
    if left_out:
        asides.append(f"Some plots are left out. {' '.join(left_out)}")
    figures = "\n".join(map(_figure, charts))
    remarks = "".join(f'<p class="aside">{to_html(aside)}</p>' for aside in asides)
    return f'<div class="figures">{figures}</div>{remarks}'


def _figure(chart: Chart) -> str:
    legend = "".join(
        f'<span><i class="c{colour}"></i>{to_html(shorten(name, 40))}</span>'
        for colour, name in chart.legend.items()
    )
    legend = legend and f'<p class="legend">{legend}</p>'
    caption = to_html(shorten(f"{chart.caption} {chart.remark}", 1000))
    return (
        f"<figure><h3>{to_html(shorten(chart.title, 70))}</h3>{to_svg(chart)}{legend}"
        f"<figcaption>{caption}</figcaption></figure>"
    )


def _checks(model: Model, diagnosis: Diagnosis | None) -> str:
    if diagnosis is not None:
        return (
            "<p>Least squares leans on a few assumptions, and each check tests one. With many "
            "rows even a harmless departure is flagged, so look at the plots too.</p>"
            f'<div class="cards">{"".join(map(_finding, diagnosis.values()))}</div>'
        )
    if model.instrumented:
        return (
            "<p>The usual checks of the residuals are not defined for two-stage least squares. "
            "The tests of its instruments are under Details: a first-stage F under 10 means that "
            "they are weak, a small Wu-Hausman p that ordinary least squares would differ, and a "
            "small Sargan p that they disagree with each other.</p>"
        )
    if model.absorbed:
        return "<p>The checks of the residuals are not available with absorbed effects.</p>"
    return f"<p>{_NO_ROWS} So their residuals cannot be checked.</p>"


def _finding(finding: Finding) -> str:
    kind, verdict = ("flagged", "Take care") if finding.flagged else ("passed", "Looks fine")
    figures = f"{finding.name} {statistic(finding.statistic)}"
    if math.isnan(finding.statistic):
        kind, verdict, figures = "untested", "Not tested", finding.name
    elif not math.isnan(finding.pvalue):
        figures += f", {p_equals(finding.pvalue)}"
    return (
        f'<div class="card {kind}"><h3>{_QUESTIONS.get(finding.name, finding.name)}</h3>'
        f"<p><b>{verdict}.</b> {to_html(finding.meaning)}</p>"
        f'<p class="aside">{to_html(figures)}</p></div>'
    )


def _details(model: Model, notes: list[facts.Note]) -> str:
    def listed(pairs: Iterable[tuple[str, str]], kind: str) -> str:
        items = (f"<div><dt>{to_html(a)}</dt><dd>{to_html(b)}</dd></div>" for a, b in pairs)
        return f'<dl class="{kind}">{"".join(items)}</dl>'

    figures = [(label, _typeset(value)) for label, value in facts.statistics(model)]
    figures.append(("Certain digits", brief(model.digits)))
    remarks = [(note.topic, note.text) for note in notes]
    if not model.dropped:
        remarks.append(("Dropped", "no rows."))
    return listed(figures, "figures-list") + listed(remarks, "notes")
