"""What a report finds out about a fit: its chief findings, its charts and its tests."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.errors import BetahatError
from betahat.inference.answers.answer import Answer
from betahat.inference.diagnostics import Diagnosis, Evidence, Specification
from betahat.inference.model import Model
from betahat.sums.basis import DesignRows
from betahat.views import facts
from betahat.views.charts import gallery
from betahat.views.charts.focus import focus_columns
from betahat.views.charts.gallery import Plan
from betahat.views.charts.layers import Chart
from betahat.views.charts.of_answers import answer_chart
from betahat.views.charts.scatter import Scatter
from betahat.views.takeaways import Takeaway, leading, takeaways

_MOST_PARTIALS = 4
NO_ROWS = "The rows are not at hand, as after saving or merging a model, or reading a stream."


class Examination(NamedTuple):
    takeaways: list[Takeaway]
    plots: list[Chart]  # of what the model says
    checks: list[Chart]  # of its residuals
    loss: list[Chart]
    reasons: list[BetahatError]  # why other charts are left out
    scatter: Scatter | None
    diagnosis: Diagnosis | None


def examine(model: Model) -> Examination:
    """The charts and the tests, which share a pass over the rows."""
    at_hand = model.source is not None and model.source.replayable
    reasons = [] if at_hand else [BetahatError(NO_ROWS)]

    def planned(*kinds: Callable[..., Plan], expected: bool = True) -> list[Plan]:
        return gallery.possible(
            [partial(kind, model) for kind in kinds], reasons if expected else []
        )

    def charts(plans: list[Plan]) -> list[Chart]:
        return gallery.possible([partial(plan.make, scatter) for plan in plans], reasons)

    time = line = partials = checks = list[Plan]()
    if at_hand:
        time = planned(gallery.time, expected=False)
        line = planned(partial(gallery.line, term=_line_column(model)), expected=False)
        terms = _partial_terms(model)
        partials = planned(*(partial(gallery.partial, term=name) for name in terms), expected=False)
        checks = planned(gallery.residuals, gallery.qq, gallery.scale_location)
        checks += planned(gallery.leverage, expected=False)
    plans, diagnosis = line + partials + checks, None
    if not (specified := gallery.possible([partial(Specification, model)] * at_hand, [])):
        scatter = gallery.gather(model, plans)
    else:
        scatterer, tests = gallery.scatterer_for(model, plans), specified[0]

        def visit(rows: DesignRows, residuals: np.ndarray) -> tuple[Scatter, Evidence]:
            evidence, projected = tests.visit_with(scatterer.values.projector, rows, residuals)
            return scatterer(rows, residuals, projected), evidence

        scatter, evidence = model.fit.sample("The report").fold(
            visit,
            lambda a, b: (a[0].merge(b[0]), tests.merge(a[1], b[1])),
        )
        diagnosis = tests.finish(model, evidence)
    lines = [(plan, scatter) for plan in line]
    for name in _other_curves(model, line[0]) if line else ():  # each takes a pass
        more = planned(partial(gallery.line, term=name), expected=False)
        lines += [(plan, gallery.gather(model, [plan])) for plan in more]
    alongs = {plan.focus.column: (plan.focus, rows) for plan, rows in lines if plan.focus and rows}
    told = takeaways(model, alongs)
    plots = charts(time + planned(gallery.event, expected=False))
    plots += gallery.possible([partial(plan.make, rows) for plan, rows in lines], reasons)
    plots += [_chart_of_means(each.means) for each in told if each.means]
    plots += charts(partials + planned(gallery.coefficients))
    loss = charts(planned(gallery.loss, expected=False))
    return Examination(told, plots, charts(checks), loss, reasons, scatter, diagnosis)


def _line_column(model: Model) -> str | None:
    """The most important column but a date, which has its own plot; None leaves the choice."""
    kinds = facts.named_design(model).kinds
    return next((name for name in focus_columns(model) if kinds[name] != "date"), None)


def _other_curves(model: Model, drawn: Plan) -> list[str]:
    """The leading columns that have several terms, and that the first line does not show."""
    assert drawn.focus is not None
    shown = drawn.focus.column, drawn.focus.group and drawn.focus.group.column
    curved = (each.name for each in leading(model) if each.factor is None and not each.alone)
    return [name for name in curved if name not in shown]


def _chart_of_means(means: Answer) -> Chart:
    chart = answer_chart(means, 0.95)
    caption = f"The model's mean at each level, with other terms made equal. {chart.caption}"
    return replace(chart, title=f"{chart.title} by {means.keys[-1].name}", caption=caption)


def _partial_terms(model: Model) -> list[str]:
    """With one slope and nothing else to take out, the plot would be the fitted line again."""
    terms = gallery.separate_slopes(model) if model.fit.parameters > 1 + model.fit.centred else []
    return [model.names[term] for term in terms[:_MOST_PARTIALS]]
