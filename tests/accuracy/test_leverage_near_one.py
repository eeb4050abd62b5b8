"""HC2, HC3 and influence beside rows that nearly fit themselves, against exact rationals."""

import numpy as np
import pandas as pd
import pytest
from inference_oracle import in_batches
from numpy.testing import assert_allclose
from rationals import exact_fit, rational, root, scale_rows, to_float

import betahat as bh

ROWS = 60
SOURCES = {"frame": lambda frame: frame, "batches": in_batches}


def table(**planted):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=["x", "z", "y"])
    data = data.assign(w=rng.uniform(0.5, 2, ROWS), g=np.arange(ROWS) % 2 == 0)
    for row, (name, value) in enumerate(planted.items(), 7):
        data.loc[row, name] = value
    return data


def exact_parts(data, intercept):
    """The exact fit of y on g, x and z, and each row's 1 - h."""
    X = np.column_stack([np.ones(ROWS)] * intercept + [data.g] * intercept + [data.x, data.z])
    exact = exact_fit(X, data.y, data.w)
    hat = exact.weighted * exact.inverse * exact.design.transpose()
    return exact, [1 - hat[row, row] for row in range(ROWS)]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("vcov", "power"), [("HC2", 1), ("HC3", 2)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "planted", [{"x": 999}, {"x": 999999}, {"z": -999999999}, {"x": 9999999, "z": 1e5}, {"w": 1e13}]
)
def test_robust_errors_and_their_f_test(planted, intercept, vcov, power, source):
    data = table(**planted)
    exact, rests = exact_parts(data, intercept)
    factors = [e**2 / rest**power for e, rest in zip(exact.residuals.entries(), rests, strict=True)]
    cov = exact.weighted.transpose() * scale_rows(exact.weighted, factors)
    cov = exact.inverse * cov * exact.inverse
    formula = "y ~ g + x + z" if intercept else "y ~ 0 + x + z"
    fit = bh.ols(formula, SOURCES[source](data), weights="w", vcov=vcov)
    assert_allclose(fit.se, [root(cov[j, j]) for j in range(cov.nrows())], rtol=1e-8)

    slopes = range(intercept, cov.nrows())
    inverse = type(cov)([[cov[i, j] for j in slopes] for i in slopes]).inv()
    coef = type(cov)([exact.coef[intercept:]])
    want = to_float((coef * inverse * coef.transpose())[0, 0]) / len(slopes)
    assert_allclose(fit.fstat, want, rtol=1e-7)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("sentinel", [999999, 99999999999])
def test_influence(sentinel, source):
    data = table(x=sentinel)
    exact, rests = exact_parts(data, True)
    fit = bh.ols("y ~ g + x + z", SOURCES[source](data), weights="w")
    squared = exact.residuals[7, 0] ** 2 * rational(data.w[7]) / rests[7]
    want = to_float(squared * (1 - rests[7]) / rests[7]) / fit.sigma**2 / 4
    assert_allclose(fit.influence().cooks_distance[7], want, rtol=1e-8)


def test_a_sentinel_beside_a_row_that_is_alone_survives_saving(tmp_path):
    data = table(x=999999999).assign(alone=np.arange(ROWS) == 20)
    fit = bh.ols("y ~ x + alone", data, vcov="HC3")
    assert_allclose(fit.se[:2], bh.ols("y ~ x", data.drop(20), vcov="HC3").se, rtol=1e-7)
    assert np.isnan(fit.se.iloc[2])
    with pytest.warns(bh.BetahatWarning, match="the only row of 'alone'"):
        fit.save(tmp_path / "fit.json")
    assert bh.load(tmp_path / "fit.json").se.equals(fit.se)
