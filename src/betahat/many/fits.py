"""The results of many regressions, as arrays with a row for each, and the warning about them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.errors import warn
from betahat.estimators.digits import FEW_DIGITS
from betahat.inference.distributions import t_pvalue
from betahat.inference.statistics import Statistics
from betahat.numerics.batched import records, scaling
from betahat.numerics.batched.records import Shape
from betahat.numerics.normal_equations import ALIAS_TOLERANCE
from betahat.numerics.tolerances import SWAMPED
from betahat.numerics.unit import Unit
from betahat.sums.precision import Precision


@dataclass(frozen=True, eq=False)
class BatchedFits:
    """One response's regressions. The properties are in the user's units, and NaN if undefined."""

    names: list[str]
    shape: Shape
    response: int
    table: np.ndarray  # what the sweep reported, in working units
    exponents: np.ndarray | None  # of those units
    nobs: np.ndarray
    log_weights: np.ndarray | float = 0.0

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
        return t_pvalue(self.tvalue, self.statistics.df_resid[:, None])

    @property
    def prediction(self) -> np.ndarray:
        return self._response_unit * self.table[:, records.PREDICTION]

    @property
    def rank(self) -> np.ndarray:
        return self.table[:, records.RANK]

    @property
    def error(self) -> np.ndarray:
        """A bound on the relative error of the coefficients and their standard errors."""
        return self.table[:, records.ERROR]

    @property
    def digits(self) -> np.ndarray:
        return np.floor(-np.log10(self.error)).clip(0, 15)

    @property
    def statistics(self) -> Statistics:
        return Statistics(
            self.nobs,
            self.rank,
            self.table[:, records.CENTRED],
            self.table[:, records.RSS],
            self.table[:, records.EXPLAINED],
            self.log_weights,
            self._response_unit.times(scaling.root_weight_unit(self.exponents)),
        )

    def column(self, name: str) -> np.ndarray:
        """A result by its name, here or in `statistics`."""
        return getattr(self.statistics if hasattr(Statistics, name) else self, name)

    @property
    def _response_unit(self) -> Unit:
        return scaling.column_units(self.exponents, self.shape)[:, self.shape.stop + self.response]

    def _by_term(self, start: int) -> np.ndarray:
        term_units = scaling.column_units(self.exponents, self.shape)[:, self.shape.terms]
        unit = self._response_unit[:, None] / term_units
        return unit * self.table[:, start : start + len(self.names)]


def doubt_swamped(
    table: np.ndarray,
    exponents: np.ndarray | None,
    shape: Shape,
    nobs: np.ndarray,
    precision: Precision,
) -> None:
    """Lower the digits of fits that seem perfect beside a response far above the typical ones."""
    for response, log_size in enumerate(precision.log_sizes[-table.shape[1] :]):
        report = table[:, response]
        at = np.flatnonzero(report[:, records.RSS] == 0)
        at = at[report[at, records.RANK] < nobs[at]]
        units = scaling.column_units(None if exponents is None else exponents[at], shape)
        with np.errstate(over="ignore"):
            ratios = units[:, shape.stop + response] * report[at, records.SPREAD] / np.exp(log_size)
        report[at, records.ERROR] += np.where(
            ratios > SWAMPED, 2 * ALIAS_TOLERANCE * ratios, 0
        ).clip(0, 1)


def warn_of_troubles(
    table: np.ndarray, terms: int, lacks_level: np.ndarray, noun: str, name: Callable[[int], str]
) -> None:
    """One warning for all the regressions and responses. `name` spells a regression's number."""
    aliased = table[:, 0, records.RANK] < terms
    causes: list[tuple[Any, str]] = [
        (aliased, "some terms are aliased, for too few rows or collinear columns, and are NaN"),
        (
            aliased & (lacks_level > 0),
            "a level that a factor's contrasts refer to is absent, so the terms that rest on it "
            "are NaN",
        ),
        (
            table[:, 0, records.DUPLICATES] > 0,
            "a term duplicates others to seven digits, so its coefficient rests on the data's last "
            "digits",
        ),
        (
            (table[:, :, records.ERROR] > 10.0**-FEW_DIGITS).any(1),
            f"the design is so ill-conditioned that fewer than {FEW_DIGITS} digits are certain, or "
            "a few huge values make it so",
        ),
    ]
    sentences = [
        f"In {count:,} of {len(having):,} {noun} (first {name(int(having.argmax()))}), {cause}."
        for having, cause in causes
        if (count := np.count_nonzero(having))
    ]
    if sentences:
        warn(" ".join(sentences))
