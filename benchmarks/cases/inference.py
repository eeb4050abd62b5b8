"""Tests, ANOVA and diagnostics on a fit that is already made, beside statsmodels."""

from copy import copy
from functools import cache, partial

import numpy as np
import pandas as pd

import betahat as bh
from benchmarks.harness import Case, Race

SMALLER, FORMULA = "y ~ g + a", "y ~ g + a + b + c + a:b"
HYPOTHESIS = "a = b, c = 0"


def table(rows):
    rng = np.random.default_rng(rows)
    data = pd.DataFrame(rng.standard_normal((rows, 4)), columns=list("abcy"))
    return data.assign(y=data.y + data.a + data.b, g=pd.Categorical(rng.choice(list("pqrs"), rows)))


def peer_test(fit, _smaller, _data):
    return fit.f_test(HYPOTHESIS).fvalue


def peer_anova(type, fit, _smaller, _data):
    from statsmodels.stats.anova import anova_lm

    return anova_lm(fit, typ=type).sum_sq[["g", "a", "b"]]


def peer_compare(fit, smaller, _data):
    from statsmodels.stats.anova import anova_lm

    return anova_lm(smaller, fit).F


def peer_vif(fit, _smaller, _data):
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    return [variance_inflation_factor(fit.model.exog, j) for j in range(1, 5)]


def peer_influence(fit, _smaller, _data):
    """statsmodels refits once for each studentised residual, so it is spared them on many rows."""
    influence = fit.get_influence()
    studentised = influence.resid_studentized_external if fit.nobs <= 100 else []
    return influence.hat_matrix_diag, influence.cooks_distance[0], studentised


def peer_diagnose(fit, _smaller, _data):
    """statsmodels has no HC4, so RESET's covariance is formed here."""
    from statsmodels.api import OLS
    from statsmodels.stats import diagnostic, stattools

    powers = np.asarray(fit.fittedvalues)[:, None] ** [2, 3]
    wider = OLS(fit.model.endog, np.hstack([fit.model.exog, powers])).fit()
    leverage, spread = wider.get_influence().hat_matrix_diag, wider.model.pinv_wexog
    hc4 = wider.resid**2 / (1 - leverage) ** np.minimum(4, leverage / leverage.mean())
    return [
        diagnostic.het_breuschpagan(fit.resid, fit.model.exog)[0],
        stattools.durbin_watson(fit.resid),
        stattools.jarque_bera(fit.resid)[0],
        wider.f_test(np.eye(len(spread))[-2:], cov_p=(spread * hc4) @ spread.T).fvalue,
        fit.get_influence().cooks_distance[0].max(),
    ]


def peer_intervals(fit, _smaller, data):
    return fit.get_prediction(data).summary_frame().mean_ci_lower


def influence(fit):
    frame = fit.influence()
    return frame.leverage, frame.cooks_distance, frame.studentised


CALLS = {
    "test": (lambda fit, *_: fit.test(HYPOTHESIS).fstat, peer_test),
    "anova I": (lambda fit, *_: fit.anova(1).sum_sq, partial(peer_anova, 1)),
    "anova II": (lambda fit, *_: fit.anova(2).sum_sq, partial(peer_anova, 2)),
    "compare": (lambda fit, smaller, _: bh.compare(smaller, fit).fstat, peer_compare),
    "vif": (lambda fit, *_: fit.vif(), peer_vif),
    "influence": (lambda fit, *_: influence(fit), peer_influence),
    "diagnose": (
        lambda fit, *_: [each.statistic for each in fit.diagnose().values()],
        peer_diagnose,
    ),
    "predict_interval": (lambda fit, _, data: fit.predict_interval(data).lower, peer_intervals),
}


def fresh(results):
    """statsmodels keeps what it has computed, so a second call would time only a look-up."""
    twin = copy(results._results)
    twin._cache = {}
    return type(results)(twin)


def race(call, rows, _folder):
    data, (ours, theirs) = table(rows), CALLS[call]
    fit, smaller = bh.ols(FORMULA, data), bh.ols(SMALLER, data)

    @cache
    def peer_fits():
        from statsmodels.formula.api import ols

        return ols(FORMULA, data).fit(), ols(SMALLER, data).fit()

    return Race(
        lambda: ours(fit, smaller, data),
        {"statsmodels": lambda: theirs(*map(fresh, peer_fits()), data)},
    )


CASES = [
    Case(f"Inference {call}, {name} rows", partial(race, call, rows), {"statsmodels": 1})
    for call in CALLS
    for name, rows in (("100", 100), ("10k", 10_000), ("1M", 1_000_000))
]
