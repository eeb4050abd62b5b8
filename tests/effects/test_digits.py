"""The accuracy promise holds with effects, and `digits` never overstates it."""

import numpy as np
import pandas as pd
import pytest
from panels import assert_same_terms, panel, quietly, with_outcomes, without_singletons
from rationals import exact_fit
from scipy import sparse
from scipy.sparse.linalg import splu

import betahat as bh
from betahat.estimators.effects import equations as absorption
from betahat.numerics import tuning

DATA = without_singletons(panel(rows=150, workers=20, plants=5), ("worker", "plant"))
HARD = {
    "ordinary": {},
    "epoch seconds": {"x": 1.7e9 + DATA.x, "y": 1.7e9 + DATA.y},
    "huge effects": {"x": DATA.x + 1e11 * np.sin(DATA.worker), "y": DATA.y + 1e9 * DATA.plant},
    "extreme scales": {"x": DATA.x * 1e160, "p": DATA.p * 1e-120, "y": DATA.y * 1e30},
    "tiny": {"x": DATA.x * 1e-170, "p": DATA.p * 1e-170, "y": DATA.y * 1e-170},
    "collinear": {"p": DATA.x + 1e-8 * DATA.p + DATA.plant},
    "nearly perfect": {"y": DATA.x + DATA.worker + 1e-8 * DATA.y},
    "calendar powers": {"x": (DATA.year + 0.0) ** 2, "p": (DATA.year + 0.0) ** 3},
    "unequal weights": {"w": 10.0 ** (4 * DATA.z1.clip(-1.5, 1.5))},
    "huge weights": {"w": 1e200 * DATA.w},
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("cells", [tuning.COMPILED_CELLS, -1], ids=["plain", "compiled"])
def test_against_exact_rationals(name, cells, monkeypatch):
    monkeypatch.setattr(tuning, "COMPILED_CELLS", cells)
    data = DATA.assign(**HARD[name])
    dummies = [pd.get_dummies(data.worker), pd.get_dummies(data.plant, drop_first=True)]
    exact = exact_fit(np.hstack([data[["x", "p"]], *dummies]).astype(float), data.y, data.w)
    robust = exact.robust_se()[:2]
    exact.coef, exact.se = exact.coef[:2], exact.se[:2]
    fit = quietly("y ~ x + p | worker + plant", data, weights="w")
    assert exact.error_of(fit.coef, fit.se) <= min(1e-12, 10.0**-fit.digits)
    assert fit.digits >= 11
    np.testing.assert_allclose(fit.with_vcov("HC0").se, robust, rtol=1e-9)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_sum_of_effects_is_aliased(offset):
    data = panel(rows=900).assign(age=lambda d: offset + d.year - 0.1 * d.worker)
    with pytest.warns(bh.BetahatWarning, match="age = a sum of the absorbed effects"):
        fit = bh.ols("y ~ age + x | worker + year", data, cluster="worker")
    oracle = bh.ols("y ~ x | worker + year", data, cluster="worker")
    assert np.isnan(fit.coef["age"]) and fit.df_resid == oracle.df_resid
    assert_same_terms(oracle, fit)
    with pytest.raises(bh.BetahatError, match="absorbed effects"):
        bh.ols("y ~ age + x | worker + year", data, singular="error")


def test_a_term_that_duplicates_another_up_to_the_effects():
    data = DATA.assign(p=2 * DATA.x + DATA.plant)
    fit = quietly("y ~ x + p | worker + plant", data)
    assert fit.aliased == {"p": "2 * x, up to the absorbed effects"}
    shortest = bh.ols("y ~ x + p | worker + plant", data, singular="min_norm")
    np.testing.assert_allclose(shortest.coef, fit.coef["x"] * np.array([1, 2]) / 5)
    np.testing.assert_allclose(shortest.predict(data), fit.predict(data), atol=1e-10)


def test_exact_fits_have_no_residual():
    fit = bh.ols("y ~ x | worker + plant", DATA.assign(y=3 * DATA.x + DATA.worker - DATA.plant))
    assert (fit.rss, fit.r2, fit.within_r2) == (0, 1, 1) and fit.coef["x"] == pytest.approx(3)
    fit = bh.ols("y ~ x | worker + plant", DATA.assign(y=DATA.worker - DATA.plant), vcov="HC1")
    assert (fit.rss, fit.r2, fit.coef["x"]) == (0, 1, 0) and np.isnan(fit.within_r2)
    assert np.isnan(bh.ols("y ~ x | worker + plant", DATA.assign(y=0.1)).r2)


def chain(rng, rows):
    worker = np.arange(rows) // 4
    return {"worker": worker, "plant": worker + np.arange(rows) % 2}


def few_movers(rng, rows):
    worker = rng.integers(0, rows // 10, rows)
    moves = rng.integers(-2, 3, rows) * (rng.random(rows) < 0.03)
    return {"worker": worker, "plant": (worker // 4 + moves).clip(0)}


def two_cities(rng, rows):
    """Two well-mixed halves, which one worker joins."""
    half = np.arange(rows) % 2
    worker, plant = (2 * rng.integers(0, rows // n, rows) + half for n in (20, 100))
    worker[1] = worker[0]
    return {"worker": worker, "plant": plant}


@pytest.mark.parametrize("levels", [chain, few_movers, two_cities])
@pytest.mark.parametrize("years", [0, 3, 100])
def test_poorly_connected_panels_agree_with_a_direct_solver(levels, years, monkeypatch):
    monkeypatch.setattr(tuning, "COMPILED_CELLS", 0)
    rng, rows = np.random.default_rng(years), 12_000
    data = pd.DataFrame(levels(rng, rows)).assign(w=rng.lognormal(size=rows))
    effects = ["worker", "plant"] + (["year"] if years else [])
    data["year"] = rng.integers(0, years or 1, rows)
    data = with_outcomes(without_singletons(data, effects), effects, rng)
    data["age"] = np.sin(data.worker) + data.plant
    fit = quietly(f"y ~ x + age | {' + '.join(effects)}", data, weights="w")

    root, at = np.sqrt(data.w.to_numpy()), np.arange(len(data))
    dummies = sparse.hstack([sparse.csr_array((root, (at, data[name]))) for name in effects])
    normal = dummies.T @ dummies + 1e-11 * sparse.eye(dummies.shape[1])
    factor, columns = (
        splu(normal.tocsc(), "MMD_AT_PLUS_A", 0),
        data[["x", "y"]].to_numpy() * root[:, None],
    )
    for _ in range(4):
        columns = columns - dummies @ factor.solve(dummies.T @ columns)
    x, y = columns.T
    assert fit.coef["x"] == pytest.approx(x @ y / (x @ x), rel=1e-12) and "age" in fit.aliased
    np.testing.assert_allclose(fit.residuals() * root, y - x * fit.coef["x"], atol=1e-8)
    assert fit.model.absorbed.iterations < 400 and fit.digits >= 12


@pytest.mark.parametrize("levels", [chain, few_movers])
def test_nested_effects_under_wild_weights(levels):
    rng, rows = np.random.default_rng(1), 20_000
    data = pd.DataFrame(levels(rng, rows)).assign(w=rng.lognormal(0, 3, rows))
    data = data.assign(region=data.plant // 7, year=rng.integers(0, 12, rows), x=rng.random(rows))
    data = without_singletons(data.assign(y=data.x + rng.random(rows)), ("worker", "plant"))
    shifted = data.assign(x=data.x + data.region % 5 + data.year, y=data.y - data.plant % 3)
    fit = bh.ols("y ~ x | worker + plant + region + year", shifted, weights="w")
    assert_same_terms(fit, bh.ols("y ~ x | worker + plant + year", data, weights="w"))
    assert not np.isnan(fit.predict(shifted)).any()
    with pytest.warns(bh.BetahatWarning, match="no fitted rows connect"):
        assert np.isnan(fit.predict(shifted[:1].assign(region=shifted.region.iloc[0] ^ 1))).all()


def test_no_convergence_is_an_error(monkeypatch):
    monkeypatch.setattr(absorption, "MOST_ITERATIONS", 2)
    with pytest.raises(bh.BetahatError, match="did not converge in 2 iterations"):
        bh.ols("y ~ x | worker + plant + year", panel())
