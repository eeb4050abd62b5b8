"""The results of the specification tests, each put into a plain sentence."""

import math
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from betahat.inference.distributions import chi2_pvalue, f_pvalue
from betahat.inference.model import Model

if TYPE_CHECKING:
    import pandas as pd

BREUSCH_PAGAN, DURBIN_WATSON = "Breusch-Pagan", "Durbin-Watson"
JARQUE_BERA, RESET = "Jarque-Bera", "RESET"
_LEVEL, _NORMAL_QUANTILE = 0.05, 1.96


@dataclass(frozen=True, slots=True)
class Finding:
    """One test. Its statistic is NaN where it cannot be made, and `meaning` then says why."""

    name: str
    statistic: float
    df: tuple[int, ...]  # one number for chi-squared, two for F
    pvalue: float  # NaN for Durbin-Watson
    flagged: bool  # the assumption is rejected at the 5% level
    meaning: str

    def __repr__(self) -> str:
        figures = [] if math.isnan(self.statistic) else [f"{self.statistic:.4g}"]
        if not math.isnan(self.pvalue):
            figures += [f"df = {' and '.join(map(str, self.df))}", f"p = {self.pvalue:.3g}"]
        meaning = textwrap.fill(self.meaning, 80, initial_indent="  ", subsequent_indent="  ")
        return f"{self.name}: {', '.join(figures) or 'not available'}\n{meaning}"


class Diagnosis(Mapping[str, Finding]):
    """The four findings, by name."""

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
    names = (BREUSCH_PAGAN, DURBIN_WATSON, JARQUE_BERA, RESET)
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
        meaning = (
            f"The {spread} changes with the regressors, so the classical standard errors may "
            "mislead: use vcov='HC3'."
        )
    else:
        meaning = (
            f"The {spread} changes with the regressors, which this fit's {kind} standard errors "
            "already allow for."
        )
    return Finding(BREUSCH_PAGAN, statistic, (df,), pvalue, pvalue < _LEVEL, meaning)


def durbin_watson(model: Model, statistic: float) -> Finding:
    """With independent errors, the statistic's mean is within 2 k / (n - k) of 2 on any design."""
    if (
        model.design.roles.time is None
        and not model.fit.variables.data("diagnose()").source.ordered
    ):
        remedy = "Fit with vcov='HAC' and time='column' to give it one."
        return _untested(DURBIN_WATSON, f"A Spark frame has no order. {remedy}")
    correlation, kind = 1 - statistic / 2, model.covariance.vcov.kind
    limit = _NORMAL_QUANTILE / math.sqrt(model.nobs) + model.rank / model.df_resid
    flagged, time = abs(correlation) > limit, model.design.roles.time
    order = "In the order of the rows" if time is None else f"In the order of {time}"
    if not flagged:
        verdict = "which is too little to show dependence"
    elif kind == "HAC":
        verdict = "which this fit's Newey-West standard errors already allow for"
    elif kind == "cluster":
        verdict = "which this fit's standard errors allow for only within clusters"
    else:
        verdict = "so the standard errors may mislead: use vcov='HAC' for a series, or cluster"
    meaning = (
        f"{order}, neighbouring residuals have a correlation of about {correlation:.2g}, {verdict}."
    )
    return Finding(DURBIN_WATSON, statistic, (), math.nan, flagged, meaning)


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
