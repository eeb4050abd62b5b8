"""Linear functions of the coefficients, R beta + c, with their errors, tests and intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from betahat.errors import BetahatError, listing
from betahat.estimators.contrasts import Contrasts
from betahat.inference.answers.multiplicity import Adjustment
from betahat.inference.model import Model
from betahat.numerics.double import Double
from betahat.numerics.tolerances import BROKEN_RELATION

MOST_ANSWERS, _MOST_CELLS = 10_000, 20_000_000


class Key(NamedTuple):
    """One thing that tells the answers apart, such as a factor, with each answer's label."""

    name: str
    labels: list[Any]
    numeric: bool = False  # the labels are points on a scale


@dataclass(frozen=True, eq=False)
class Answer:
    """Every array has an entry for each row of R."""

    model: Model
    kind: str  # "estimate", "slope", "mean" or "difference"
    title: str
    keys: tuple[Key, ...]
    rows: Double  # [R c], in the user's units
    compared: tuple[int, ...]  # the keys across which pairs are formed, within the others
    notes: Mapping[str, str] = field(default_factory=dict)  # by topic
    undefined: Mapping[int, str] = field(default_factory=dict)  # rows that are no numbers, and why
    # The share of absorbed effects in every value. It has no variance, and cancels in differences.
    absorbed: float | None = None
    adjustment: Adjustment = field(default_factory=Adjustment)

    @cached_property
    def reasons(self) -> dict[int, str]:
        """By row, why there is no estimate."""
        found = {} if self.kind == "estimate" else _inestimable(self.model, self.rows.high[:, :-1])
        if self.absorbed is not None and np.isnan(self.absorbed):
            why = "the absorbed effects have no single mean to add, though pairs() needs none"
            found = dict.fromkeys(range(len(self.rows)), why)
        return dict(sorted((found | dict(self.undefined)).items()))

    @cached_property
    def _combined(self) -> Contrasts:
        matrix = self.rows[:, :-1].copy()
        matrix[list(self.reasons)] = 0.0
        return self.model.fit.combine(matrix)

    def _blanked(self, values: np.ndarray) -> np.ndarray:
        values[list(self.reasons)] = np.nan
        return values

    @cached_property
    @np.errstate(all="ignore")
    def coef(self) -> np.ndarray:
        fit, combined = self.model.fit, self._combined
        values = (combined.unit * combined.values + self.rows[:, -1] + (self.absorbed or 0.0)).high
        if not fit.residual_squares:  # with no error beside it, rounding would pass for an effect
            values[np.abs(values) <= combined.unit * fit.rounding_of(combined)] = 0.0
        return self._blanked(values)

    @cached_property
    def se(self) -> np.ndarray:
        if self.absorbed is not None:
            return np.full(len(self.rows), np.nan)
        variances = self.model.covariance.variances(self._combined.directions.high)
        return self._blanked(self._combined.unit * np.sqrt(variances))

    @cached_property
    @np.errstate(all="ignore")
    def df(self) -> np.ndarray:
        return self._blanked(self.model.covariance.df_of(self._combined.directions.high))

    @property
    @np.errstate(all="ignore")
    def tvalue(self) -> np.ndarray:
        return self.coef / self.se

    @cached_property
    def pvalue(self) -> np.ndarray:
        return self.adjustment.pvalues(self.tvalue, self.df)

    def confint(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        reach = self.adjustment.multipliers(level, self.tvalue, self.df) * self.se
        return self.coef - reach, self.coef + reach

    def labels(self, keys: tuple[int, ...] | None = None) -> list[str]:
        """Each answer's name, by all of its keys or some."""
        chosen = self.keys if keys is None else [self.keys[at] for at in keys]
        return [
            ", ".join(spell_label(key.labels[row]) for key in chosen)
            for row in range(len(self.rows))
        ]

    @property
    def causes(self) -> list[str]:
        """A sentence for each reason, which names the answers that it leaves without a value."""
        labels, named = self.labels(), dict[str, list[str]]()
        for row, reason in self.reasons.items():
            named.setdefault(reason, []).append(labels[row])
        return [f"{listing(names, 4)}: {reason}." for reason, names in named.items()]


def spell_label(label: object) -> str:
    return f"{label:.10g}" if isinstance(label, float) else str(label)


def check_size(answers: int, terms: int) -> None:
    most = min(MOST_ANSWERS, _MOST_CELLS // max(terms, 1))
    if answers > most:
        raise BetahatError(
            f"That is {answers:,} answers or more, and the limit for this model is {most:,}. "
            "Ask for fewer levels or groups, or choose some values with at=."
        )


def _inestimable(model: Model, rows: np.ndarray) -> dict[int, str]:
    """The rows that would change with the choice of which aliased term to leave out."""
    relations, broken = model.fit.relations().T, dict[int, list[str]]()
    marked = np.abs(rows @ relations) > BROKEN_RELATION * (np.abs(rows) @ np.abs(relations))
    for row, at in np.argwhere(marked).tolist():
        broken.setdefault(row, []).append(model.names[model.fit.solution.aliased[at].column])
    return {
        row: f"it depends on the aliased {listing(names, 3)}, for an empty cell or collinear terms"
        for row, names in broken.items()
    }
