"""Average slopes: the derivative of the prediction by a data column, averaged over the rows used.

A factor has each level's prediction less the first's in place of a derivative. Where what is
averaged is linear in the other columns, their means give it, and no row is read.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from betahat.data.lags import shifted_in, stored_names
from betahat.errors import BetahatError, listing
from betahat.formula.derivatives import has_jump, has_slope
from betahat.inference.answers.answer import Answer, Key, check_size, spell_label
from betahat.inference.answers.averaging import Average, Grid, combinations_of, undefined_rows
from betahat.inference.answers.by_group import average_by_group
from betahat.inference.answers.predictors import Predictors, Settings, plain_labels
from betahat.inference.answers.typical import stored_mean, typical_values
from betahat.inference.model import Model
from betahat.numerics.double import Double


def slopes(model: Model, columns: Any = None, by: Any = None, at: Any = None) -> Answer:
    """One answer for each column or contrast, then each group of `by`, then each setting."""
    predictors = Predictors(model)
    names = predictors.names_in(columns, "columns") or _every_name(predictors)
    groups, settings = predictors.names_in(by, "by", any_column=True), predictors.settings(at)
    discrete = [name for name in names if predictors.is_discrete(name)]
    unset = [name for name in discrete if name not in settings]
    levels = typical_values(model, predictors, unset, ()) | settings
    if len(names) == 1:  # then at= may choose the levels to compare
        settings = {name: values for name, values in settings.items() if name not in discrete}
    elif both := [name for name in discrete if name in settings]:
        raise BetahatError(f"at= sets the factor {listing(both)}. Ask for its slopes on their own.")
    averages = [_average(predictors, name, settings, levels) for name in names]
    group_keys, means = _means(model, averages, groups)

    codes = combinations_of(
        (len(group_keys[0].labels) if groups else 1, *map(len, settings.values()))
    )
    prefixed = len(names) > 1
    blocks = [
        block
        for name, average, rows in zip(names, averages, means, strict=True)
        for block in _blocks(name, average, rows, prefixed)
    ]
    if not blocks:
        raise BetahatError(f"{listing(names)} has only one level, so there is nothing to compare.")
    check_size(len(blocks) * codes.shape[1], predictors.width)
    rows = Double.join([block.rows for block in blocks])
    of_rows = [block for block in blocks for _ in range(len(block.rows))]

    codes = np.tile(codes, len(blocks))
    keys = [Key(key.name, [key.labels[at] for at in codes[0]]) for key in group_keys]
    keys += predictors.keys(settings, codes[1:])
    if labelled := bool(discrete or prefixed or not keys):
        heading = names[0] if names == discrete[:1] else "Column"
        keys.insert(0, Key(heading, [block.label for block in of_rows]))
    which = "" if prefixed else f" by {names[0]}"
    return Answer(
        model,
        "slope",
        f"Average {'changes in' if names == discrete else 'slopes of'} {model.response}{which}",
        tuple(keys),
        rows,
        tuple(range(labelled, labelled + (len(groups) or len(settings)))) or (0,),
        _notes(model, averages, bool(groups)),
        undefined_rows(model.names, rows, "slope")
        | {row: block.reason for row, block in enumerate(of_rows) if block.reason},
    )


class _Block(NamedTuple):
    """One column's slope or one level's contrast, in every group and setting."""

    label: str
    rows: Double
    reason: str | None  # why it has no estimate


def _blocks(name: str, average: Average, rows: Double, prefixed: bool) -> list[_Block]:
    reason = _without_slope(name, average)
    if average.derivative is not None:
        return [_Block(name, rows, reason)]
    first, *others = map(spell_label, plain_labels(average.settings[name]))
    step, prefix = len(others) + 1, f"{name}: " * prefixed
    return [
        _Block(f"{prefix}{other} - {first}", rows[level::step] - rows[::step], reason)
        for level, other in enumerate(others, 1)
    ]


def _every_name(predictors: Predictors) -> list[str]:
    """Each factor, and each other column that does more than decide a computed factor."""
    parts = (
        [axis.name for axis in summand.axes] + summand.numeric_columns
        for summand in predictors.summands
    )
    read = [name for part in parts for name in part]
    names = [name for name in stored_names(read) if name in (*predictors.columns, *read)]
    names += [lag for lag in shifted_in(read) if lag.column and lag.column not in names]
    if names := list(dict.fromkeys(names)):
        return names
    raise BetahatError("The model predicts from no column, so it has no slopes.")


def _average(predictors: Predictors, name: str, settings: Settings, levels: Settings) -> Average:
    if predictors.is_discrete(name):
        settings = settings | {name: levels[name]}
        summands = [each for each in predictors.summands_with(settings) if name in each.names]
        average = Average(predictors, summands, settings)
    else:
        summands = predictors.summands_with(settings, name)
        sloped = [each for each in summands if any(has_slope(v, name) for v in each.variables)]
        average = Average(predictors, sloped, settings, name)
    check_size(int(np.prod(average.shape, dtype=float)), predictors.width)
    return average


def _means(
    model: Model, averages: list[Average], groups: list[str]
) -> tuple[list[Key], list[Double]]:
    """The groups' labels, and each average's rows: by group, then by its settings."""
    predictors, keys, without_rows = averages[0].predictors, [], averages
    if groups:
        # A factor of the model can be set in place of grouping by it, if nothing else then varies.
        name, *others = groups
        if others or name not in predictors.levels or any(name in a.settings for a in averages):
            return average_by_group(model, averages, groups)
        fixed = {name: predictors.levels[name]}
        without_rows = [replace(each, settings=fixed | each.settings) for each in averages]
        keys = [Key(name, plain_labels(fixed[name]))]
    grids = [_stand_in(model, average, 0 if groups else 1) for average in without_rows]
    known = [grid for grid in grids if grid is not None]
    if len(known) < len(grids):
        return average_by_group(model, averages, groups)
    return keys, [average.on_grid(grid) for average, grid in zip(without_rows, known, strict=True)]


def _stand_in(model: Model, average: Average, most_degree: int) -> Grid | None:
    """A grid over which the average is what it is over the rows, if the moments give one."""
    grid, constant = {}, {}
    for summand in average.summands:
        if (degree := average.degree(summand)) > most_degree:
            return None
        for name in average.free(summand):
            if not degree:
                constant[name] = np.ones(1), np.ones(1)
            elif (distribution := _distribution(model, average.predictors, name)) is None:
                return None
            else:
                grid[name] = distribution
    return constant | grid


def _distribution(
    model: Model, predictors: Predictors, name: str
) -> tuple[np.ndarray, np.ndarray] | None:
    if name not in predictors.levels:
        mean = stored_mean(model, predictors, name)
        return None if mean is None else (mean, np.ones(1))
    if model.design.roles.frequency:  # which the tallies do not count
        return None
    tally = model.moments.tallies[[axis.name for axis in predictors.axes].index(name)]
    return tally.levels, tally.counts


def _without_slope(name: str, average: Average) -> str | None:
    if name in average.predictors.absorbed:
        return f"{name} is also in an absorbed effect, whose share in the change is not estimated"
    if not average.summands:
        return f"{name} enters the model only by steps. Compare values of it with means() and at="
    return None


def _notes(model: Model, averages: list[Average], grouped: bool) -> dict[str, str]:
    rows = "each group's rows" if grouped else f"the {model.nobs:,} rows used"
    notes = {"Averaged": f"over {rows}{', without weights' * bool(model.design.roles.weights)}."}
    predictors = averages[0].predictors
    columns = [each.derivative for each in averages if each.derivative and each.summands]
    factors = {
        name for a in predictors.axes if a.name in predictors.levels for name in a.operand.columns()
    }
    variables = [node for summand in predictors.summands for node in summand.variables]
    if jumps := [c for c in columns if c in factors or any(has_jump(n, c) for n in variables)]:
        notes["Steps"] = (
            f"the prediction may also jump with {listing(jumps)}, which is not counted."
        )
    named = [name for each in averages for name in (each.derivative, *each.settings)]
    if lags := [
        lag for lag in shifted_in(predictors.columns) if lag.column and lag.column in named
    ]:
        notes["Lags"] = f"a change is lasting, so it reaches {listing(lags)} too."
    if dates := [name for name in columns if predictors.reads(name, "date")]:
        notes["Dates"] = f"the slope by {listing(dates)} is per day."
    return notes
