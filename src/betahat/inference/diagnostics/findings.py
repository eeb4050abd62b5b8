"""The results of the specification tests, each put into a plain sentence."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from betahat.errors import Advice, InPython, Option
from betahat.inference.distributions import chi2_pvalue, f_pvalue, p_equals
from betahat.inference.model import Model

if TYPE_CHECKING:
    import pandas as pd

BREUSCH_PAGAN, DURBIN_WATSON = "Breusch-Pagan", "Durbin-Watson"
JARQUE_BERA, RESET, INFLUENCE = "Jarque-Bera", "RESET", "Influence"
FAR = 1.0  # a larger Cook's distance is flagged
_LEVEL = 0.05
_SERIAL = {"HAC": "Newey-West", "DK": "Driscoll-Kraay"}


@dataclass(frozen=True, slots=True)
class Finding:
    """One test. Its statistic is NaN where it cannot be made, and `meaning` then says why."""

    name: str
    statistic: float
    df: tuple[int, ...]  # one number for chi-squared, two for F
    pvalue: float  # NaN for Influence, which is a rule of thumb
    flagged: bool  # the assumption is rejected at the 5% level
    meaning: str

    def __repr__(self) -> str:
        figures = [] if math.isnan(self.statistic) else [f"{self.statistic:.4g}"]
        if self.df:
            figures.append(f"df = {' and '.join(map(str, self.df))}")
        if not math.isnan(self.pvalue):
            figures.append(p_equals(self.pvalue))
        meaning = textwrap.fill(self.meaning, 80, initial_indent="  ", subsequent_indent="  ")
        return f"{self.name}: {', '.join(figures) or 'not available'}\n{meaning}"


class Diagnosis(Mapping[str, Finding]):
    """The findings, by name."""

    def __init__(self, *findings: Finding) -> None:
        self._findings = {finding.name: finding for finding in findings}

    def __getitem__(self, name: str) -> Finding:
        return self._findings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._findings)

    def __len__(self) -> int:
        return len(self._findings)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.values()))

    def tidy(self) -> "pd.DataFrame":
        """A row for each test."""
        import pandas as pd

        columns = ["statistic", "df", "pvalue", "flagged", "meaning"]
        rows = [[getattr(finding, column) for column in columns] for finding in self.values()]
        return pd.DataFrame(rows, list(self), columns)


def _untested(name: str, reason: str) -> Finding:
    return Finding(name, math.nan, (), math.nan, False, reason)


def without_residuals() -> Diagnosis:
    reason = "The fit is perfect, so there are no residuals to test."
    names = (BREUSCH_PAGAN, DURBIN_WATSON, JARQUE_BERA, RESET, INFLUENCE)
    return Diagnosis(*(_untested(name, reason) for name in names))


def breusch_pagan(model: Model, statistic: float, df: int) -> Finding:
    if df < 1:
        return _untested(BREUSCH_PAGAN, "There is no regressor for the spread to change with.")
    if math.isnan(statistic):
        return _untested(BREUSCH_PAGAN, "Every residual has the same size.")
    pvalue, kind = chi2_pvalue(statistic, df), model.covariance.vcov.kind
    spread = f"spread of the {'weighted ' * bool(model.design.roles.weights)}residuals"
    if pvalue >= _LEVEL:
        meaning = f"There is no sign that the {spread} changes with the regressors."
    elif kind == "iid":
        meaning = Advice(
            f"The {spread} changes with the regressors, so the classical standard errors may "
            "mislead: use ",
            Option("vcov", "HC3"),
            ".",
        )
    else:
        meaning = (
            f"The {spread} changes with the regressors, which this fit's {kind} standard errors "
            "already allow for."
        )
    return Finding(BREUSCH_PAGAN, statistic, (df,), pvalue, pvalue < _LEVEL, meaning)


def without_order(time: str) -> Finding:
    reason = f"Several rows have the same {time}, as in a panel, so the rows have no one order."
    return _untested(DURBIN_WATSON, reason)


def durbin_watson(model: Model, statistic: float, mean: float, pvalue: float) -> Finding:
    """`mean` is the statistic's on this design, where the errors are independent."""
    if (
        model.design.roles.time is None
        and not model.fit.variables.data("diagnose()").source.ordered
    ):
        remedy = "Fit with vcov='HAC' and time='column' to give it one."
        return _untested(DURBIN_WATSON, f"A Spark frame has no order. {remedy}")
    if model.absorbed:
        meaning = (
            f"Neighbouring residuals have a correlation of about {1 - statistic / 2:.2g}. Absorbed "
            "effects make some of that, so there is no test."
        ) + " In a panel, cluster by unit." * (not model.covariance.clusters)
        return Finding(DURBIN_WATSON, statistic, (), math.nan, False, meaning)
    if math.isnan(pvalue):
        return _untested(DURBIN_WATSON, "The terms leave too few rows to show dependence.")
    flagged, kind, time = pvalue < _LEVEL, model.covariance.vcov.kind, model.design.roles.time
    order = "In the order of the rows" if time is None else f"In the order of {time}"
    verdict: tuple[str | Option, ...]
    if not flagged:
        verdict = ("so there is no sign of dependence",)
    elif kind in _SERIAL:
        verdict = (f"which this fit's {_SERIAL[kind]} standard errors already allow for",)
    elif model.covariance.clusters:
        verdict = ("which this fit's standard errors allow for only within clusters",)
    else:
        choices = Option("vcov", "HAC"), " for a series, or cluster"
        verdict = ("so the standard errors may mislead: use ", *choices)
    meaning = Advice(
        f"{order}, neighbouring residuals have a correlation of about {1 - statistic / 2:.2g} "
        f"(independent errors would give {round(1 - mean / 2, 2) + 0.0:g}), ",
        *verdict,
        ".",
    )
    return Finding(DURBIN_WATSON, statistic, (), pvalue, flagged, meaning)


def jarque_bera(statistic: float, skew: float, kurtosis: float) -> Finding:
    if math.isnan(statistic):
        return _untested(JARQUE_BERA, "Every residual is the same.")
    pvalue = chi2_pvalue(statistic, 2)
    shape = f"(skew {skew:.2f} and kurtosis {kurtosis:.2f}, against 0 and 3)"
    if pvalue >= _LEVEL:
        meaning = f"The residuals are consistent with a normal distribution {shape}."
    else:
        meaning = (
            f"The residuals are not normal {shape}, which matters for prediction intervals, and "
            "for p-values only where the rows are few."
        )
    return Finding(JARQUE_BERA, statistic, (2,), pvalue, pvalue < _LEVEL, meaning)


def reset(statistic: float, added: int, left: int) -> Finding:
    if added < 1:
        return _untested(RESET, "The terms already span the powers of the fitted values.")
    if left < 1:
        return _untested(RESET, "There are too few rows to add powers of the fitted values.")
    pvalue = f_pvalue(statistic, added, left)
    if pvalue >= _LEVEL:
        meaning = "Powers of the fitted values add nothing, so there is no sign of a missed curve."
    else:
        meaning = (
            "Powers of the fitted values improve the fit, so the formula misses a curve or an "
            "interaction: try log(), poly() or a product of terms."
        )
    return Finding(RESET, statistic, (added, left), pvalue, pvalue < _LEVEL, meaning)


def influence(distance: float, row: str, alone: int, first_alone: str) -> Finding:
    """The statistic is the largest Cook's distance, and infinite where some leverage is one."""
    said: list[str] = []
    if alone:
        more = (
            f", and so are {alone - 1:,} more"
            if alone > 2
            else ", and so is one more" * (alone - 1)
        )
        said.append(
            f"The fit passes through {first_alone} whatever its response, so a coefficient rests "
            f"on that row alone. It is of leverage one{more}."
        )
    if distance > FAR:
        said += [
            f"{' ' * len(said)}Leaving out {row} would move the coefficients far: its Cook's "
            f"distance is {distance:.3g}. Check that row",
            InPython(", and see influence() for the others"),
            ".",
        ]
    meaning = (
        Advice(*said) or f"No single row decides the fit: no Cook's distance is above {FAR:g}."
    )
    return Finding(INFLUENCE, math.inf if alone else distance, (), math.nan, bool(said), meaning)
