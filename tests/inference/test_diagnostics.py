"""vif, influence and diagnose against their definitions, in exact rationals."""

import math
from functools import partial

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from flint import fmpq, fmpq_mat
from inference_oracle import (
    SCENARIOS,
    close,
    columns_of,
    every_scenario,
    floats,
    in_batches,
    independent,
    rss_of,
    table,
)
from rationals import rational, root, scale_rows, to_float
from scipy import integrate, signal, stats

import betahat as bh
from betahat.inference.diagnostics import Influence, Specification
from betahat.numerics import tuning


def beside(design, *columns):
    return fmpq_mat([[*row, *more] for row, *more in zip(design.tolist(), *columns, strict=True)])


def column(values):
    return fmpq_mat(len(values), 1, values)


def scaled_residuals(exact):
    pairs = zip(exact.squares, exact.errors, strict=True)
    return np.array([root(s / exact.variance) * (1 if e > 0 else -1) for s, e in pairs])


@every_scenario
def test_vif(scenario):
    exact, factors = scenario.exact, scenario.fit().vif()
    constant = [j for j, name in enumerate(exact.names) if name in ("Intercept", "ones")]
    want = {}
    for j in sorted(set(range(exact.k)) - set(constant)):
        total, _ = rss_of(columns_of(exact.X, constant), columns_of(exact.X, [j]), exact.w)
        want[exact.names[j]] = to_float(total * exact.bread[j, j])
    assert factors.dropna().to_dict() == close(want)
    assert scenario.fit(singular="min_norm").vif().to_numpy() == close(factors.to_numpy())


@every_scenario
def test_influence(scenario, data):
    exact, result = scenario.exact, scenario.fit(data).influence()
    assert len(result) == len(table())
    assert result.drop(exact.rows).isna().all(axis=None)
    result, df = result.loc[exact.rows], exact.n - exact.k
    leverage, rest = floats(exact.leverage), floats([1 - h for h in exact.leverage])
    standardised = scaled_residuals(exact) / np.sqrt(rest)
    assert result.leverage.to_numpy() == close(leverage)
    assert result.standardised.to_numpy() == close(standardised)
    assert result.studentised.to_numpy() == close(
        standardised * np.sqrt((df - 1) / (df - standardised**2))
    )
    assert result.cooks_distance.to_numpy() == close(standardised**2 * leverage / rest / exact.k)


def test_influence_of_a_row_of_leverage_one_and_of_an_outlier():
    data = table().assign(alone=table().index == 5, y=table().y.where(table().index != 9, 1e4))
    result = bh.ols("y ~ year + I(year^2) + I(year^3) + alone", data).influence()
    assert result.loc[5].to_numpy() == close([1, np.nan, np.nan, np.nan], 0)
    marked = bh.ols("y ~ year + I(year^2) + I(year^3) + alone + I(row == 9)", data)
    assert result.studentised[9] == close(marked.tvalue.iloc[-1], 1e-8)


@every_scenario
def test_diagnose(scenario, data):
    exact, result = scenario.exact, scenario.fit(data).diagnose()
    n, ones = exact.n, [fmpq(1)] * exact.n
    left, rank = rss_of(beside(exact.X, ones), column(exact.squares), ones)
    total, _ = rss_of(column(ones), column(exact.squares), ones)
    assert result["Breusch-Pagan"].statistic == close(to_float(n * (1 - left / total)))
    assert result["Breusch-Pagan"].df == (rank - 1,)

    residuals = scaled_residuals(exact)
    steps = np.diff(residuals)
    assert result["Durbin-Watson"].statistic == close(steps @ steps / (residuals @ residuals))
    z = (residuals - residuals.mean()) / residuals.std()
    want = n / 6 * ((z**3).mean() ** 2 + ((z**4).mean() - 3) ** 2 / 4)
    assert result["Jarque-Bera"].statistic == close(want)

    fitted = (exact.X * exact.coef).entries()
    wider = beside(exact.X, [f**2 for f in fitted], [f**3 for f in fitted])
    wider = columns_of(wider, independent(wider))
    assert result["RESET"].df == (wider.ncols() - exact.k, n - wider.ncols())
    assert result["RESET"].statistic == close(hc4_wald(wider, exact), 1e-8)

    assert result["Durbin-Watson"].pvalue == close(
        beta_pvalue(result["Durbin-Watson"].statistic, annihilator(exact)), 1e-7
    )
    distances = scenario.fit().influence().cooks_distance
    assert result["Influence"].statistic == close(distances.max())


def hc4_wald(wider, exact):
    """F for the columns of `wider` that the fit lacks."""
    weighted, n, k = scale_rows(wider, exact.w), exact.n, wider.ncols()
    spread = (weighted.transpose() * wider).solve(weighted.transpose())
    hat = wider * spread
    leverage = floats([hat[i, i] for i in range(n)])
    factors = (1 - leverage) ** -np.minimum(4, leverage * n / k)
    errors = (exact.y - hat * exact.y).entries()
    added = columns_of(spread.transpose(), range(exact.k, k))
    variances = [e * e * rational(factor) for e, factor in zip(errors, factors, strict=True)]
    coef, cov = added.transpose() * exact.y, added.transpose() * scale_rows(added, variances)
    return to_float((coef.transpose() * cov.solve(coef))[0, 0]) / (k - exact.k)


def annihilator(exact):
    """I less the hat matrix of the weighted rows."""
    hat = floats((exact.X * exact.bread * exact.weighted.transpose()).entries())
    roots = np.sqrt(floats(exact.w))
    return np.eye(exact.n) - hat.reshape(exact.n, -1) * roots[:, None] / roots


def null_eigenvalues(residual_maker):
    """With independent errors, d is a mean of these, weighted by squared normal variables."""
    steps = np.diff(residual_maker, axis=0)
    return np.linalg.eigvalsh(steps.T @ steps)[-round(np.trace(residual_maker)) :]


def beta_pvalue(statistic, residual_maker):
    values = null_eigenvalues(residual_maker) / 4
    mean, variance = values.mean(), 2 * values.var() / (len(values) + 2)
    size = mean * (1 - mean) / variance - 1
    law = stats.beta(size * mean, size * (1 - mean))
    return 2 * min(law.cdf(statistic / 4), law.sf(statistic / 4))


@pytest.mark.parametrize(("rows", "terms"), [(20, 2), (60, 13), (150, 40)])
def test_durbin_watson_is_near_the_exact_test(rows, terms):
    """The exact p-value is Imhof's integral. Smooth regressors move the mean most."""
    rng = np.random.default_rng(rows)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, terms)).cumsum(0)])
    values = null_eigenvalues(np.eye(rows) - X @ np.linalg.pinv(X))
    for y in signal.lfilter([1], [1, -0.3], rng.normal(size=(5, rows))):
        found = bh.ols(X=X[:, 1:], y=y).diagnose()["Durbin-Watson"]

        def imhof(u, gaps=values - found.statistic):
            return (
                np.sin(np.arctan(gaps * u).sum() / 2) / u * ((1 + (gaps * u) ** 2) ** -0.25).prod()
            )

        want = 1 - 2 * abs(integrate.quad(imhof, 0, np.inf)[0]) / np.pi
        assert found.pvalue == close(want, 0.05, 0.003)


def test_many_levels_are_diagnosed_as_their_dummies_are():
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"g": np.arange(560) // 2 % 140, "w": rng.uniform(1, 2, 560)})
    data = data.assign(x=rng.normal(size=560), y=rng.normal(size=560), t=rng.permutation(560))
    X = np.column_stack([data.x, pd.get_dummies(data.g, drop_first=True)])
    for order, options in ((data.index, {}), (data.t.argsort(), {"vcov": "HAC", "time": "t"})):
        got = bh.ols("y ~ x + C(g)", in_batches(data), weights="w", **options).diagnose().tidy()
        want = bh.ols(X=X[order], y=data.y[order].values, weights=data.w[order].values).diagnose()
        assert got.pvalue.to_numpy() == close(want.tidy().pvalue.to_numpy(), 1e-7)


@pytest.mark.parametrize("spread", [lambda x: x**2, lambda x: 1 / x], ids=["rising", "falling"])
def test_reset_does_not_take_unequal_variances_for_a_curve(spread):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 0.5, 300)
    fits = [bh.ols(X=x, y=x + spread(x) * e) for e in rng.normal(size=(60, 300))]
    assert np.mean([fit.diagnose()["RESET"].flagged for fit in fits]) < 0.15


X_OF_ANSCOMBE = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5]


@pytest.mark.parametrize(
    ("x", "y", "flagged", "words"),
    [
        (
            X_OF_ANSCOMBE,
            [804, 695, 758, 881, 833, 996, 724, 426, 1084, 482, 568],
            set(),
            "No single",
        ),
        (
            X_OF_ANSCOMBE,
            [914, 814, 874, 877, 926, 810, 613, 310, 913, 726, 474],
            {"RESET"},
            "No single",
        ),
        (
            X_OF_ANSCOMBE,
            [746, 677, 1274, 711, 781, 884, 608, 539, 815, 642, 573],
            {"Influence"},
            "row 2 ",
        ),
        (
            [8] * 7 + [19] + [8] * 3,
            [658, 576, 771, 884, 847, 704, 525, 1250, 556, 791, 689],
            {"Influence"},
            "row 7 ",
        ),
    ],
)
def test_the_quartet_of_anscombe(x, y, flagged, words):
    """From Anscombe (1973), with y in hundredths."""
    result = bh.ols("y ~ x", {"x": x, "y": y}).diagnose()
    assert {name for name in ("RESET", "Influence") if result[name].flagged} == flagged
    assert words in result["Influence"].meaning


def test_durbin_watson_honours_time():
    result = SCENARIOS["dropped rows"].fit(in_batches(table()), vcov="HAC", time="when").diagnose()
    ordered = SCENARIOS["dropped rows"].fit(table().sort_values("when")).diagnose()
    assert result.tidy().statistic.to_numpy() == close(ordered.tidy().statistic.to_numpy())
    assert "order of when" in result["Durbin-Watson"].meaning


def test_arrays_and_several_responses_are_diagnosed_alike():
    X, Y = table()[["x", "z"]].to_numpy(), table()[["late", "y"]].to_numpy()
    want = SCENARIOS["no intercept"].fit().diagnose().tidy().statistic.to_numpy()
    result = bh.ols(X=X, y=Y, intercept=False)["y2"].diagnose()
    assert result.tidy().statistic.to_numpy() == close(want)


@pytest.mark.parametrize(
    ("formula", "rows", "untested"),
    [
        (
            "total ~ x + z",
            48,
            {"Breusch-Pagan", "Durbin-Watson", "Jarque-Bera", "RESET", "Influence"},
        ),
        ("y ~ x + z", 3, {"Breusch-Pagan", "Durbin-Watson", "Jarque-Bera", "RESET", "Influence"}),
        ("y ~ 1", 48, {"Breusch-Pagan", "RESET"}),
        ("late ~ g * h", 48, {"RESET"}),
        ("y ~ 0 + g", 48, {"RESET"}),
        ("y ~ x", 4, {"RESET"}),
    ],
)
def test_what_cannot_be_tested_is_nan(formula, rows, untested):
    result = bh.ols(formula, table()[:rows]).diagnose()
    assert {name for name in result if math.isnan(result[name].statistic)} == untested
    assert repr(result).count("not available") == len(untested)


def test_reset_counts_only_the_powers_that_are_new():
    data = table().assign(three=table().firm % 3)
    assert bh.ols("y ~ three", data).diagnose()["RESET"].df == (1, 45)


def test_each_planted_fault_is_flagged_and_explained():
    rng = np.random.default_rng(2)
    x, noise = rng.uniform(0, 2, 500), rng.normal(size=500)
    faults = {
        None: noise,
        "Breusch-Pagan": noise * (1 + x / 5),
        "Durbin-Watson": noise + np.roll(noise, 1),
        "Jarque-Bera": rng.uniform(size=500),
        "RESET": noise + x**2,
    }
    for name, errors in faults.items():
        result = bh.ols(X=x, y=x + errors).diagnose()
        assert {test for test in result if result[test].flagged} == {name} - {None}
    for vcov, words in (("iid", "use vcov='HC3'"), ("HC1", "already allow for")):
        fit = bh.ols(X=x, y=x + faults["Breusch-Pagan"], vcov=vcov)
        assert words in fit.diagnose()["Breusch-Pagan"].meaning


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ a + b + c", "y ~ 0 + a + b + c", "y ~ d + e + d:e"])
def test_float64_sums_and_a_second_pass_give_the_same_findings(formula, weights, monkeypatch):
    """The last design spans every power of its fitted values, which only exact sums can show."""
    rng = np.random.default_rng(3)
    data = dict(zip("abcy", rng.normal(size=(4, 3000)), strict=True), w=rng.uniform(1, 3, 3000))
    data |= {"d": 1.0 * (data["a"] > 0), "e": 1.0 * (data["b"] > 0), "y": data["y"] + data["a"]}
    wanted = bh.ols(formula, data, weights=weights).diagnose().tidy()
    monkeypatch.setattr(tuning, "THREADED_CELLS", 0)
    found = bh.ols(formula, data, weights=weights).diagnose().tidy()
    np.testing.assert_allclose(found.statistic, wanted.statistic, rtol=1e-10)
    assert found.df.equals(wanted.df) and np.isnan(found.statistic["RESET"]) == ("d:e" in formula)


@pytest.mark.parametrize("rows", [257, 1025, 70_001])
@pytest.mark.parametrize(
    ("formula", "weights"),
    [("y ~ a + I(a * b)", None), ("y ~ g * a + b", "w"), ("y ~ 0 + g", None)],
)
def test_the_kernels_give_the_findings_of_numpy(formula, weights, rows, monkeypatch):
    """The first two sizes leave one row for a last panel. In the third, leverages are tiny."""
    rng = np.random.default_rng(rows)
    data = dict(zip("aby", rng.normal(size=(3, rows + 1)), strict=True))
    data |= {"w": rng.uniform(1, 3, rows + 1), "g": rng.choice(["p", "q", "r"], rows + 1)}
    data["y"][5] = np.nan
    monkeypatch.setattr(tuning, "COMPILED_CELLS", 1e18)
    wanted = bh.ols(formula, data, weights=weights).diagnose().tidy()
    monkeypatch.setattr(tuning, "COMPILED_CELLS", 0)
    monkeypatch.setattr(tuning, "THREADED_CELLS", 0 if rows > 2000 else 1e18)
    found = bh.ols(formula, data, weights=weights).diagnose().tidy()
    for name in ("statistic", "pvalue"):
        np.testing.assert_allclose(found[name], wanted[name], rtol=1e-9)


def test_reset_on_many_rows_is_the_wald_test_under_hc4():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 100_000))
    powers = x[:, None] ** np.arange(4)
    spread = np.linalg.pinv(powers)
    leverage, beta = np.vecdot(powers, spread.T), spread @ y
    variances = (y - powers @ beta) ** 2 / (1 - leverage) ** np.minimum(4, leverage * len(x) / 4)
    wanted = beta[2:] @ np.linalg.solve((spread[2:] * variances) @ spread[2:].T, beta[2:]) / 2
    assert bh.ols(X=x, y=y).diagnose()["RESET"].statistic == pytest.approx(wanted, rel=1e-11)


def test_the_folds_travel_without_the_rows(monkeypatch):
    monkeypatch.setattr(tuning, "THREADED_CELLS", 0)  # a lone batch in memory is held
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    model = bh.ols(X=x[:, 0], y=x[:, 1]).model
    fold = Specification(model)
    state = model.fit.sample("a test").fold(fold.visit, fold.merge)
    influence = model.fit.with_deletions("a test", partial(Influence, model.fit))
    assert len(cloudpickle.dumps((fold.visit, fold.merge, state, influence))) < 20_000


def test_a_loaded_fit_has_vif_but_no_rows(tmp_path):
    fit = SCENARIOS["plain"].fit()
    fit.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert loaded.vif().equals(fit.vif())
    for call in (loaded.influence, loaded.diagnose):
        with pytest.raises(bh.BetahatError, match="needs the rows"):
            call()
