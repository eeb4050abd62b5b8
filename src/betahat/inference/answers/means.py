"""Adjusted means: predictions averaged equally over other factors' levels, at columns' means."""

import math
from typing import Any

import numpy as np

from betahat.errors import BetahatError, listing
from betahat.estimators.effects.values import effect_values
from betahat.inference.answers.answer import Answer, check_size, spell_label
from betahat.inference.answers.averaging import Average, combinations_of, undefined_rows
from betahat.inference.answers.predictors import Predictors, plain_labels
from betahat.inference.answers.typical import typical_values
from betahat.inference.model import Model

_MOST_NAMED = 6


def means(model: Model, columns: Any, by: Any = None, at: Any = None) -> Answer:
    """One answer for each combination of `by`, `at` and `columns`, the last varying fastest."""
    predictors = Predictors(model)
    own, given = predictors.names_in(columns, "columns"), predictors.settings(at)
    if not own:
        raise BetahatError("means() needs a column's name, as in fit.means('region').")
    outer = dict.fromkeys([*predictors.names_in(by, "by"), *given])
    names = [name for name in outer if name not in own] + own
    summands = predictors.summands_with(names)
    unset = Average(predictors, summands, dict.fromkeys(names, np.empty(0)))
    free = list(dict.fromkeys(name for each in unset.summands for name in unset.free(each)))
    levelled = [name for name in free if predictors.is_discrete(name)]
    held = [name for name in free if name not in levelled]
    wanted = [name for name in names if name not in given]
    values = typical_values(model, predictors, wanted + levelled, held) | given

    average = Average(predictors, summands, {name: values[name] for name in names})
    check_size(math.prod(average.shape), predictors.width)
    rows = average.on_grid({name: (values[name], np.ones(len(values[name]))) for name in free})
    undefined = undefined_rows(model.names, rows, "value")
    if absorbed := [name for name in own if name in predictors.absorbed]:
        undefined = dict.fromkeys(range(len(rows)), f"{listing(absorbed)} is in an absorbed effect")

    notes = {}
    if levelled:
        notes["Averaged"] = f"over the levels of {_some(levelled)}, which count equally."
    if held:
        said = [f"{name} = {_brief(plain_labels(values[name])[0])}" for name in held]
        notes["At their means"] = f"{_some(said)}."
    if model.absorbed:
        notes["Absorbed effects"] = (
            "their levels count equally. Their variance is not estimated, so these means have no "
            "standard errors, though pairs() does. Write the effects as terms to get them."
        )
    return Answer(
        model,
        "mean",
        f"Adjusted means of {model.response}",
        tuple(predictors.keys(average.settings, combinations_of(average.shape))),
        rows,
        tuple(range(len(names) - len(own), len(names))),
        notes,
        undefined,
        _mean_effect(model, not predictors.absorbed.isdisjoint(names)),
    )


def _mean_effect(model: Model, varied: bool) -> float | None:
    """The sum of each absorbed effect's mean over its levels, or NaN if that is not one number.

    `varied` says that the means are at several values of a column that an effect has too.
    """
    if not model.absorbed:
        return None
    if varied or model.design.slopes or model.absorbed.redundant or model.fit.solution.aliased:
        return math.nan
    return sum(float(values.mean()) for *_, values in effect_values(model.fit))


def _brief(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else spell_label(value)


def _some(items: list[str]) -> str:
    rest = f" and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return ", ".join(items[:_MOST_NAMED]) + rest
