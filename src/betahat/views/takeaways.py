"""What matters most in a fit, a column at a time: from its coefficient, its slopes or its means."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import BetahatError
from betahat.formula.needs import multiplier
from betahat.inference.answers.answer import Answer, Key, spell_label
from betahat.inference.answers.means import means
from betahat.inference.answers.slopes import slopes
from betahat.inference.hypotheses import wald_test
from betahat.inference.model import Model
from betahat.views.charts.fitted_line import PAIR, group_levels
from betahat.views.charts.focus import Focus, Group, group_for
from betahat.views.charts.scatter import Scatter
from betahat.views.facts import named_design, short_name
from betahat.views.importance import Driver, drivers
from betahat.views.meaning import LARGE_CHANGE, SMALL_CHANGE, Meanings, Response, Sentence
from betahat.views.numbers import brief, typeset

_MOST = 4
_MOST_LEVELS = 60
_SHARES = (0.1, 0.9)  # of the rows, below the points at which a curve's slope is told


class Takeaway(NamedTuple):
    sentence: Sentence
    means: Answer | None = None  # to be drawn


Along = tuple[Focus, Scatter]  # where the rows lie along a column


def leading(model: Model) -> list[Driver]:
    """The most important columns and factors that a sentence can tell of."""
    found, told = [], set[int]()
    for driver in drivers(model)[:_MOST]:
        if _is_readable(model, driver) and not told.issuperset(driver.terms):
            found.append(driver)
            told.update(driver.terms)
    return found


def takeaways(model: Model, alongs: Mapping[str, Along]) -> list[Takeaway]:
    """One for each leading column, unless it has no estimate or needs rows that are absent."""
    ranked, found, crossed = drivers(model), [], set[str]()
    meanings, response = Meanings(model), Response(model, less_offset=False)
    for driver in leading(model):
        group = group_for(model, ranked, driver.name)
        group = group if group and group.interacts else None
        with suppress(BetahatError):
            if driver.alone:
                found.append(Takeaway(meanings(driver.terms[0])))
            elif driver.factor is None:
                found += _of_number(model, response, driver, group, alongs.get(driver.name))
            elif driver.name not in crossed:  # or its means are already told, beside a partner's
                found += _of_factor(model, response, driver, group)
                crossed.update([group.column] if group else ())
    return found


def _is_readable(model: Model, driver: Driver) -> bool:
    """Not an event study or a cycle, which are told by their plots, or an aliased term."""
    parts = (part for node in driver.nodes for part in node.walk())
    cycle = any(part.operation == "function" and part.value in ("sin", "cos") for part in parts)
    event = any(map(multiplier, driver.nodes))
    aliased = len(driver.terms) == 1 and driver.terms[0] in model.fit.entangled
    return not (cycle or event or aliased)


def _of_factor(
    model: Model, response: Response, driver: Driver, group: Group | None
) -> Iterator[Takeaway]:
    if len(driver.terms) >= _MOST_LEVELS:
        return
    answer = means(model, driver.name, by=group.column if group and group.factor else None)
    if answer.reasons or len(answer.coef) < 2:
        return
    top, bottom = int(answer.coef.argmax()), int(answer.coef.argmin())
    said = [
        "The widest gap: rows where ",
        *_where(answer.keys, top),
        " have ",
        *response.difference(float(answer.coef[top] - answer.coef[bottom])),
        " than rows where ",
        *_where(answer.keys, bottom),
        ", with other columns at their averages."
        if driver.partners
        else ", other terms being equal.",
    ]
    if wald_test(model, [model.names[term] for term in driver.terms]).pvalue >= 0.05:
        said += [" The data does not show that the levels of ", short_name(driver.name), " differ."]
    yield Takeaway(said, answer)


def _where(keys: Sequence[Key], row: int) -> Sentence:
    said: Sentence = []
    for key in keys:
        label = short_name(
            typeset(brief(key.labels[row])) if key.numeric else spell_label(key.labels[row])
        )
        said += [" and " * bool(said), short_name(key.name), " is ", label]
    return said


def _of_number(
    model: Model,
    response: Response,
    driver: Driver,
    group: Group | None,
    along: Along | None,
) -> Iterator[Takeaway]:
    name, average = driver.name, slopes(model, driver.name)
    if average.reasons:
        return
    dated = any(part.operation == "days" for node in driver.nodes for part in node.walk())
    split: dict[str, Any] = {}
    if group and group.factor:
        split = {"by": group.column}
    elif group and along:
        levels = group_levels(*along)
        split = {"at": {group.column: levels[~np.isnan(levels)].tolist()}}
    elif (
        along and not dated and not driver.partners and named_design(model).kinds[name] == "number"
    ):
        split = {"at": {name: _low_and_high(along[1])}}
    detail = slopes(model, name, **split) if split else None
    detail = detail if detail and not detail.reasons and len(detail.coef) > 1 else None
    (lower,), (upper,) = average.confint(0.95)
    # Along a curve, a slope holds for only a small step.
    straight = all(node.operation == "column" for node in driver.nodes)
    largest = np.abs([*average.coef, *(detail.coef if detail else ())]).max() * response.base
    per_cent = 0 < largest < (LARGE_CHANGE if straight else SMALL_CHANGE)

    def change(slope: float) -> str:
        return (
            f"{'falls' if slope < 0 else 'rises'} by {response.size(slope, per_cent).lstrip('-')}"
        )

    said = [
        "Averaged over the rows, ",
        response.quantity if per_cent else response.name,
        f" {change(average.coef[0])} ",
    ]
    if named_design(model).kinds[name] == "boolean":
        said += ["as ", short_name(name), " goes from false to true"]
    else:
        said += [f"for each {'day later in' if dated else 'unit more of'} ", short_name(name)]
    if np.isfinite(upper - lower) and upper * response.base < LARGE_CHANGE:
        ends = " to ".join(typeset(response.size(end, per_cent)) for end in (lower, upper))
        said.append(f" (95% interval {ends})")
    if detail is None:
        yield Takeaway([*said, ". The model lets that rate vary."])
        return
    for row, slope in enumerate(detail.coef.tolist()):
        said += [
            "; " if row else ". It ",
            f"{change(slope)} where ",
            *_where(detail.keys[-1:], row),
        ]
    yield Takeaway([*said, "."])


def _low_and_high(scatter: Scatter) -> list[float]:
    """Values of the focus near each end of the rows, rounded as they are shown."""
    if scatter.complete:
        values = np.quantile(scatter.kept["x"], _SHARES, method="nearest")
    else:
        histogram = scatter.histograms[PAIR]
        below = histogram.counts.sum(1).cumsum() / histogram.counts.sum()
        values = histogram.x.centres[np.searchsorted(below, _SHARES)]
        values = values.round(-math.ceil(math.log10(histogram.x.width)))  # as fine as is known
    return [float(brief(value)) for value in values]
