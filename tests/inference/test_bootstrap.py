"""The wild bootstrap, against refitting every draw with dense matrices."""

import math
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from textbook import Textbook, panel

import betahat as bh
from betahat.numerics import tuning

DATA = panel(2).assign(region=lambda d: "r" + (d.unit % 8).astype(str), fourth=lambda d: d.unit % 4)
RADEMACHER, WEBB = [-1, 1], [s * math.sqrt(v) for s in (-1, 1) for v in (0.5, 1, 1.5)]


def refitted(book, clusters, contrast, null, points=RADEMACHER):
    """The p-value over every vector of signs."""
    members = np.equal.outer(np.unique(clusters), clusters)
    u = book.X @ np.linalg.solve(book.X.T @ book.X, contrast)
    maker, gap = book.residual_maker(book.X), u @ book.y - null
    restricted = book.residuals + u * gap / (u @ u)
    drawn = np.array(list(product(points, repeat=len(members)))) @ members * restricted
    samples = np.vstack([restricted, drawn])
    t = np.abs(samples @ u) / np.linalg.norm((samples @ maker * u) @ members.T, axis=1)
    return np.mean(t[1:] >= t[0] * (1 - 1e-9))


def check(result, p_at, null):
    assert result.enumerated and result.pvalue == p_at(null)
    step = 1e-6 * (result.interval[1] - result.interval[0])
    for end, inwards in zip(result.interval, (step, -step), strict=True):
        assert p_at(end - inwards) <= 1 - result.level < p_at(end + inwards)


@pytest.mark.parametrize(
    "effects", [(), ("unit",), ("period",), ("unit", "period"), ("wave", "region", "period")]
)
@pytest.mark.parametrize(("cluster", "signs"), [("region", "rademacher"), ("fourth", "webb")])
def test_every_draw_is_a_refit(effects, cluster, signs, monkeypatch):
    monkeypatch.setattr(tuning, "BLOCK_CELLS", 150)
    formula = " | ".join(filter(None, ["y ~ a + b", " + ".join(effects)]))
    fit = bh.ols(formula, DATA, cluster=cluster, weights="w", frequency="n")
    book = Textbook(DATA, "a + b", "", "", effects, "w", "n")
    contrast, clusters = [0] * (not effects) + [1, -2], book.data[cluster].to_numpy(str)
    points = WEBB if signs == "webb" else RADEMACHER
    result = fit.bootstrap("a - 2 * b = 0.5", level=0.9, signs=signs)
    check(result, lambda null: refitted(book, clusters, contrast, null, points), 0.5)
    assert result.tvalue**2 == pytest.approx(fit.test("a - 2 * b = 0.5").fstat)


@pytest.mark.parametrize("effects", [(), ("unit", "period")])
def test_without_clusters_each_observation_is_its_own(effects):
    data = DATA[DATA.unit.isin([2, 3, 4]) & DATA.period.isin([4, 5, 6])]
    data = data.assign(n=1 + (np.arange(9) == 4))
    formula = " | ".join(filter(None, ["y ~ a", " + ".join(effects)]))
    fit = bh.ols(formula, data, weights="w", frequency="n", vcov="HC1")
    book, contrast = Textbook(data, "a", "", "", effects, "w", "n"), [0] * (not effects) + [1]
    result = fit.bootstrap("a = 0", level=0.8)
    check(result, lambda null: refitted(book, np.arange(10), contrast, null), 0)
    assert result.tvalue == pytest.approx(fit.tvalue.a)


def test_with_many_clusters_it_agrees_with_the_t_test():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=3000), "y": rng.normal(size=3000), "t": np.arange(3000) % 7}
    fit = bh.ols("y ~ x | t", data | {"g": np.arange(3000) // 2}, cluster="g")
    result = fit.bootstrap("x = 0", reps=1999)
    assert result.pvalue == pytest.approx(fit.pvalue.x, abs=0.035)
    assert_allclose(result.interval, fit.confint().loc["x"], atol=0.2 * fit.se.x)


@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ a | unit + period"])
def test_a_seed_repeats_from_any_source(formula, tmp_path):
    import dask.dataframe as dd

    def run(data, seed=5):
        return bh.ols(formula, data, cluster="state").bootstrap("a = 1", reps=999, seed=seed)

    DATA.to_csv(tmp_path / "data.csv", index=False)
    want, backwards = run(DATA), DATA[::-1]
    parts = [backwards[:3], backwards[3:3], backwards[3:90], backwards[90:]]
    for data in (iter(parts), tmp_path / "data.csv", dd.from_pandas(DATA, npartitions=3)):
        got = run(data)
        assert got.pvalue == want.pvalue and got.interval == pytest.approx(want.interval, rel=1e-9)
    assert run(DATA, 6).interval != pytest.approx(want.interval, rel=1e-4)


def test_too_few_clusters_to_reject_give_an_endless_interval():
    result = bh.ols("y ~ x", DATA, cluster="fourth").bootstrap("x = 1e300")
    assert (result.pvalue, result.interval) == (2 / 16, (-math.inf, math.inf))
    assert "no p under 0.125" in repr(result)


@pytest.mark.parametrize(
    ("formula", "options", "asked", "words"),
    [
        ("y ~ a | x ~ z1", {}, {}, "Anderson-Rubin"),
        ("y ~ a", {"cluster": ["state", "wave"]}, {}, "one column"),
        ("y ~ a", {"vcov": "HAC"}, {}, "would lose dependence"),
        ("y ~ a + b", {}, {"hypothesis": "a, b"}, "one restriction"),
        ("y ~ b + I(-b) + a", {}, {"hypothesis": "I(-b)"}, "aliased"),
        ("y ~ a * region", {"cluster": "region"}, {}, "fit it exactly"),
        ("y ~ a", {}, {"reps": 0}, "reps=0"),
        ("y ~ a", {}, {"seed": -1}, "seed=-1"),
        ("y ~ a", {}, {"level": 95}, "0.95"),
        ("y ~ a", {}, {"signs": "normal"}, "'webb'"),
    ],
)
@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_refusals_name_the_cause(formula, options, asked, words):
    fit = bh.ols(formula, DATA, **options)
    with pytest.raises(bh.BetahatError, match=words):
        fit.bootstrap(**{"hypothesis": "a = 0"} | asked)
