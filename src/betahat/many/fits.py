"""The results of many regressions, as arrays with a row for each, and the warning about them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.errors import warn
from betahat.estimators.digits import FEW_DIGITS
from betahat.inference.distributions import f_pvalues, t_pvalue
from betahat.inference.statistics import Statistics
from betahat.numerics.batched import records, scaling
from betahat.numerics.batched.records import Shape
from betahat.numerics.normal_equations import ALIAS_TOLERANCE
from betahat.numerics.tolerances import SWAMPED
from betahat.numerics.unit import Unit
from betahat.sums.precision import Precision

# Each regression's numbers, by their names in a Fit, and those of them that are whole.
STATISTICS = (
    *("nobs", "df_resid", "rank", "rss", "sigma", "r2", "adj_r2", "fstat", "f_pvalue"),
    *("loglik", "aic", "bic", "digits"),
)
COUNTS = ("nobs", "df_resid", "rank", "digits")
LACKS_LEVEL = (
    "a level that a factor's contrasts refer to is absent, so the terms that rest on it are NaN"
)


class _ByTerm:
    """Tests of `coef`, from `se` and `df`. Each is regressions x terms."""

    @property
    @np.errstate(all="ignore")
    def tvalue(self: Any) -> np.ndarray:
        return self.coef / self.se

    @property
    def pvalue(self: Any) -> np.ndarray:
        return t_pvalue(self.tvalue, self.df)


@dataclass(frozen=True, eq=False)
class StackedFits(_ByTerm):
    """One response's regressions, as they were found one by one, or saved."""

    names: list[str]
    coef: np.ndarray
    se: np.ndarray
    df: np.ndarray
    summary: dict[str, np.ndarray]  # the STATISTICS, and with absorbed effects `within_r2`

    @property
    def nobs(self) -> np.ndarray:
        return self.summary["nobs"]

    def column(self, name: str) -> np.ndarray:
        """A result by its name, here or in `summary`."""
        return self.summary[name] if name in self.summary else getattr(self, name)


@dataclass(frozen=True, eq=False)
class BatchedFits(_ByTerm):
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
    def df(self) -> np.ndarray:
        return np.broadcast_to(self.statistics.df_resid[:, None], (len(self.nobs), len(self.names)))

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

    @property
    def summary(self) -> dict[str, np.ndarray]:
        """The STATISTICS."""
        found = self.statistics
        df_model = self.rank - found.centred
        fstat = found.fstat(found.explained_squares, df_model)
        tests = {"fstat": fstat, "f_pvalue": f_pvalues(fstat, df_model, found.df_resid)}
        counts = {name: np.nan_to_num(self.column(name)).astype(np.int64) for name in COUNTS}
        known = tests | counts
        return {name: known[name] if name in known else getattr(found, name) for name in STATISTICS}

    def column(self, name: str) -> np.ndarray:
        """A result by its name, here or in `statistics`."""
        return getattr(self.statistics if hasattr(Statistics, name) else self, name)

    @property
    def _response_unit(self) -> Unit:
        return scaling.column_units(self.exponents, self.shape)[:, self.shape.stop + self.response]

    def _by_term(self, start: int) -> np.ndarray:
        values = self.table[:, start : start + len(self.names)]
        if self.exponents is None:
            return values
        term_units = scaling.column_units(self.exponents, self.shape)[:, self.shape.terms]
        return self._response_unit[:, None] / term_units * values


def doubt_swamped(
    table: np.ndarray,
    exponents: np.ndarray | None,
    shape: Shape,
    nobs: np.ndarray,
    precision: Precision,
) -> None:
    """Lower the digits of fits that seem perfect beside a response far above the typical ones."""
    if table[:, :, records.RSS].all():
        return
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


def in_some(count: int, total: int, noun: str, first: str) -> str:
    return f"In {count:,} of {total:,} {noun} (first {first})"


def warn_of_troubles(
    table: np.ndarray, terms: int, lacks_level: np.ndarray, noun: str, name: Callable[[int], str]
) -> None:
    """One warning for all the regressions and responses. `name` spells a regression's number."""
    aliased = table[:, 0, records.RANK] < terms
    causes: list[tuple[Any, str]] = [
        (aliased, "some terms are aliased, for too few rows or collinear columns, and are NaN"),
        (aliased & (lacks_level > 0), LACKS_LEVEL),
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
        f"{in_some(count, len(having), noun, name(int(having.argmax())))}, {cause}."
        for having, cause in causes
        if (count := int(np.count_nonzero(having)))
    ]
    if sentences:
        warn(" ".join(sentences))
