"""The predictors' means and levels: from the moments where they are there, or else from a pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels, factorize
from betahat.data.levels import Tally
from betahat.data.structure import Factor
from betahat.errors import BetahatError
from betahat.formula.dates import as_dates, days
from betahat.inference.answers.answer import check_size
from betahat.inference.answers.predictors import Predictors
from betahat.inference.answers.used_rows import fold_used_rows
from betahat.inference.model import Model

MOST_VALUES = 50  # of a numeric column whose values are taken as levels
_MICROSECONDS_A_DAY = 86_400e6


def stored_mean(model: Model, predictors: Predictors, name: str) -> np.ndarray | None:
    """A column's unweighted mean as an array of one, if the moments have it."""
    if model.design.roles.weights or name not in predictors.summed:
        return None
    return model.moments.means[[predictors.summed[name]]]


def typical_values(
    model: Model, predictors: Predictors, by_level: Sequence[str], at_mean: Sequence[str]
) -> dict[str, np.ndarray]:
    """The levels of some predictors, in order, and the means of others."""
    known = {name: predictors.known_levels(name) for name in by_level}
    known |= {name: stored_mean(model, predictors, name) for name in at_mean}
    found = {name: values for name, values in known.items() if values is not None}
    tallied, summed = ([name for name in some if name not in found] for some in (by_level, at_mean))
    if not tallied and not summed:
        return found

    def checked(name: str, tally: Tally) -> Tally:
        if len(tally.levels) > MOST_VALUES and not predictors.is_discrete(name):
            raise BetahatError(
                f"{name!r} has more than {MOST_VALUES} values, too many to take as levels. "
                f"Choose some, as in at={{{name!r}: [...]}}."
            )
        check_size(len(tally.levels), 1)
        return tally

    def start(batch: Batch, counts: np.ndarray | None) -> tuple[list[Tally], np.ndarray]:
        tallies = [checked(name, tally_of(_labels(batch, name))) for name in tallied]
        return tallies, np.array([_total(batch, name, counts) for name in summed])

    def merge(first: Any, later: Any) -> tuple[list[Tally], np.ndarray]:
        both = zip(tallied, first[0], later[0], strict=True)
        return [checked(name, a.merge(b)[0]) for name, a, b in both], first[1] + later[1]

    purpose = f"The {'mean' if summed else 'list of levels'} of {(summed or tallied)[0]!r}"
    tallies, totals = fold_used_rows(model, predictors, purpose, (), start, merge)
    found |= {
        name: tally.ordered(Factor(name)) for name, tally in zip(tallied, tallies, strict=True)
    }
    for name, (total, count) in zip(summed, totals, strict=True):
        found[name] = np.array([total / count])
        if predictors.reads(name, "date"):
            found[name] = (found[name] * _MICROSECONDS_A_DAY).round().astype("datetime64[us]")
    return found


def tally_of(labels: Labels) -> Tally:
    """Of the labels that are not missing."""
    return Tally.of(labels.take(labels.codes >= 0))[0]


def _labels(batch: Batch, name: str) -> Labels:
    if name in batch.labels and name not in batch.values:
        return batch.labels[name]
    if name not in batch.values:
        raise BetahatError(f"The model has only lags of {name!r}. Give its values with at=.")
    return factorize(as_dates(name, batch.values[name], batch))


def _total(batch: Batch, name: str, counts: np.ndarray | None) -> tuple[float, float]:
    """The sum and the number of a column's values, with dates as days. fillna() allows gaps."""
    values = as_dates(name, batch.values[name], batch)
    values = (
        days(values).high if values.dtype.kind == "M" else values.astype(np.float64, copy=False)
    )
    present = ~np.isnan(values)
    if counts is None:
        return float(np.nansum(values)), float(np.count_nonzero(present))
    return float(np.nansum(values * counts)), float(counts[present].sum())
