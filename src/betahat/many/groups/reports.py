"""The results of many regressions as arrays in the user's units, with a row for each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.errors import warn
from betahat.estimators.digits import FEW_DIGITS
from betahat.inference.distributions import t_pvalue
from betahat.inference.statistics import Statistics
from betahat.numerics.batched import records
from betahat.numerics.batched.records import Shape
from betahat.numerics.unit import Unit


@dataclass(frozen=True, eq=False)
class Reports:
    """The properties mean what a Model's do."""

    names: list[str]
    shape: Shape
    response: int
    table: np.ndarray  # the sweep's reports, in working units
    nobs: np.ndarray
    exponents: np.ndarray | None  # as in `numerics.many.scaling`; None where all are zero

    def _scaled(self, values: np.ndarray, response: int, weight: float = 0) -> np.ndarray:
        """Values whose unit is that power of the response's, times that of the weight's."""
        if self.exponents is None:
            return values
        powers = response * self.exponents[:, self.shape.stop + self.response]
        with np.errstate(over="ignore"):
            return np.ldexp(values, powers + (weight * self.exponents[:, 0]).astype(int))

    def _by_term(self, start: int) -> np.ndarray:
        values, (first, stop, _) = self.table[:, start : start + len(self.names)], self.shape
        if self.exponents is None:
            return values
        terms = (self.exponents * (np.arange(self.shape.width) > 0))[:, first:stop]
        with np.errstate(over="ignore"):
            return np.ldexp(values, self.exponents[:, stop + self.response, None] - terms)

    @property
    def coef(self) -> np.ndarray:
        return self._by_term(records.COEFFICIENTS)

    @property
    def se(self) -> np.ndarray:
        return self._by_term(records.COEFFICIENTS + len(self.names))

    @property
    @np.errstate(all="ignore")
    def tvalue(self) -> np.ndarray:
        return self.coef / self.se

    @property
    def pvalue(self) -> np.ndarray:
        return t_pvalue(self.tvalue, self.df_resid[:, None])

    @property
    def prediction(self) -> np.ndarray:
        return self._scaled(self.table[:, records.PREDICTION], 1)

    @property
    def rank(self) -> np.ndarray:
        return self.table[:, records.RANK]

    @property
    def df_resid(self) -> np.ndarray:
        return self.nobs - self.rank

    @property
    def rss(self) -> np.ndarray:
        return self._scaled(self.table[:, records.RSS], 2, 1)

    @property
    @np.errstate(all="ignore")
    def _variance(self) -> np.ndarray:
        return self.table[:, records.RSS] / self.df_resid

    @property
    def _total(self) -> np.ndarray:
        return self.table[:, records.EXPLAINED] + self.table[:, records.RSS]

    @property
    def sigma(self) -> np.ndarray:
        return self._scaled(np.sqrt(self._variance), 1, 0.5)

    @property
    @np.errstate(all="ignore")
    def r2(self) -> np.ndarray:
        return self.table[:, records.EXPLAINED] / self._total

    @property
    @np.errstate(all="ignore")
    def adj_r2(self) -> np.ndarray:
        return 1 - self._variance / self._total * (self.nobs - self.table[:, records.CENTRED])

    @property
    def df_model(self) -> np.ndarray:
        return self.rank - self.table[:, records.CENTRED]

    @property
    @np.errstate(all="ignore")
    def fstat(self) -> np.ndarray:
        return self.table[:, records.EXPLAINED] / self.df_model / self._variance

    def statistics(self, log_weights: np.ndarray | float) -> Statistics:
        unit = Unit()
        if self.exponents is not None:
            unit = Unit(
                self.exponents[:, self.shape.stop + self.response] + self.exponents[:, 0] // 2
            )
        columns = self.table[:, [records.CENTRED, records.RSS, records.EXPLAINED]].T
        return Statistics(
            self.nobs, self.rank, columns[0], columns[1], columns[2], log_weights, unit
        )

    @property
    def digits(self) -> np.ndarray:
        return np.floor(-np.log10(self.table[:, records.ERROR])).clip(0, 15)


def troubles(table: np.ndarray, terms: int, strict: np.ndarray) -> np.ndarray:
    """For each cause that `announce` names, the regressions that have it."""
    aliased = table[:, 0, records.RANK] < terms
    return np.array(
        [
            aliased,
            aliased & (strict > 0),
            table[:, 0, records.DUPLICATES] > 0,
            (table[:, :, records.ERROR] > 10.0**-FEW_DIGITS).any(1),
        ]
    )


_CAUSES = (
    "some terms are aliased, for too few rows or collinear columns, and are NaN",
    "a level that a factor's contrasts refer to is absent, so the terms that rest on it are NaN",
    "a term duplicates others to seven digits, so its coefficient rests on the data's last digits",
    f"the design is so ill-conditioned that fewer than {FEW_DIGITS} digits are certain",
)


def announce(found: np.ndarray, noun: str, name: Callable[[int], str]) -> None:
    """One warning for all the regressions. `name` spells the first one of each cause."""
    sentences = [
        f"In {count:,} of {len(having):,} {noun} (first {name(int(having.argmax()))}), {cause}."
        for having, cause in zip(found, _CAUSES, strict=True)
        if (count := np.count_nonzero(having))
    ]
    if sentences:
        warn(" ".join(sentences))
