"""Factors that stay codes beside effects give what their dense columns do, to every digit."""

import numpy as np
import pandas as pd
import pytest
from panels import assert_same_terms, panel, quietly, without_singletons
from rationals import exact_fit

from betahat.estimators.effects.demeaning import Demeaning
from betahat.numerics import tuning


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setattr(tuning, "COMPILED_CELLS", 0)


def event_study(units, periods, never=0.3):
    rng = np.random.default_rng(units)
    unit, period = np.divmod(np.arange(units * periods), periods)
    treated = (rng.random(units) >= never)[unit]
    since = np.where(treated, period - rng.integers(2, periods - 1, units)[unit], -1)
    x, noise = rng.normal(size=(2, len(unit))) + np.sin(unit)
    columns = {"y": x + since.clip(0) + noise, "x": x, "since": since, "dose": 0.3 * treated}
    return pd.DataFrame(columns | {"unit": unit, "period": period, "w": 0.1 + unit % 3})


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + i(since, ref=-1) | unit + period", {"cluster": "unit"}),
        ("y ~ i(period, dose, ref=2) | unit + period", {"cluster": "unit", "weights": "w"}),
        ("y ~ x * C(since, Sum) | unit", {"cluster": ["unit", "period"], "weights": "w"}),
        ("y ~ C(since) + x | unit[period]", {"vcov": "DK", "time": "period"}),
        ("y ~ C(since) | unit + period | x ~ I(x ** 3) + sin(x)", {"cluster": "unit"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("pieces", [1, 3])
def test_no_dense_column_is_made(formula, options, pieces, monkeypatch):
    data = event_study(400, 10).sample(frac=0.9, random_state=0)
    source = [data.iloc[at::pieces] for at in range(pieces)]
    monkeypatch.setattr(tuning, "MOST_PIECES", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Demeaning, "_expanded", None)
        fit = quietly(formula, source, **options)
    monkeypatch.setattr(tuning, "CODED_COLUMNS", np.inf)
    dense = quietly(formula, source, **options)
    assert_same_terms(fit, dense, 1e-10)
    assert fit.digits >= dense.digits
    assert fit.model.covariance.few_clusters == pytest.approx(dense.model.covariance.few_clusters)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_against_exact_rationals(offset, monkeypatch):
    monkeypatch.setattr(tuning, "CODED_COLUMNS", 1)
    data = without_singletons(panel(rows=150, workers=20, plants=5), ("worker", "plant"))
    data = data.assign(x=data.x + offset, y=data.y + offset)
    dummies = [pd.get_dummies(data[name], drop_first=True) for name in ("year", "plant")]
    columns = np.hstack([data[["x"]], *dummies, pd.get_dummies(data.worker)]).astype(float)
    exact = exact_fit(columns, data.y, data.w)
    exact.coef, exact.se = exact.coef[:6], exact.se[:6]
    fit = quietly("y ~ x + C(year) | worker + plant", data, weights="w")
    assert exact.error_of(fit.coef, fit.se) <= min(1e-14, 10.0**-fit.digits)


@pytest.mark.parametrize("weights", [None, "w"])
def test_collinear_and_absorbed_levels_are_aliased(weights, monkeypatch):
    data = event_study(3000, 8, never=0).assign(region=lambda d: d.unit % 4)
    formula = "y ~ x + i(since, ref=-1) + C(region) | unit + period"
    with monkeypatch.context() as patch:
        patch.setattr(Demeaning, "_expanded", None)
        fit = quietly(formula, data, cluster="unit", weights=weights)
    monkeypatch.setattr(tuning, "CODED_COLUMNS", np.inf)
    dense = quietly(formula, data, cluster="unit", weights=weights)
    assert len(fit.aliased) == 4 and fit.aliased == dense.aliased
    assert_same_terms(fit, dense, 1e-10)
