"""Lags in each part of a formula and in each call, against columns made beforehand."""

import json
import pickle
import shutil
import subprocess
import sys
from functools import partial
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from lag_oracle import firms, merged
from numpy.testing import assert_allclose

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

PANEL = {"panel": "firm", "time": "year"}
DATA = firms(1, 14).sample(frac=1, random_state=0)
LAGS = {"lag(x)": "lx", "lag(y)": "ly", "lag(z)": "lz", "lag(g)": "lg", "lag(size)": "lsize"}
BUILT = DATA.assign(**{name: merged(DATA, name[1:], 1) for name in LAGS.values()})
BUILT["dy"] = BUILT.y - BUILT.ly


def plain(text):
    for lag, name in (LAGS | {"diff(y)": "dy"}).items():
        text = text.replace(lag, name)
    return text


def both(call, formula, *arguments, **options):
    others = {key: plain(v) if isinstance(v, str) else v for key, v in options.items()}
    got = call(formula, DATA, *arguments, **PANEL | options)
    return got, call(plain(formula), BUILT, *arguments, **others)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("diff(y) ~ lag(x) * lag(g)", {}),
        ("y ~ lag(y) | firm + year", {"cluster": "firm"}),
        ("y ~ z | lag(g) + firm^lag(g)", {}),
        ("y ~ z | firm | lag(y) ~ lag(x) + lag(z)", {"vcov": "HC1"}),
        ("y ~ z + offset(lag(y))", {}),
        ("y ~ poly(lag(x), 2) + scale(lag(z)) + C(lag(g), Sum)", {}),
        ("y ~ lag(x)", {"subset": "year > 1995 & z > -1"}),
        ("y ~ x", {"subset": "lag(z) > 0", "weights": "lag(size)"}),
        ("y ~ lag(x)", {"frequency": "size"}),
        ("y ~ lag(x)", {"vcov": "DK", "time": "year", "lags": 1}),
        ("y ~ lag(x)", {"vcov": "HAC", "lags": 2, **PANEL}),
    ],
)
def test_in_each_part_and_option(formula, options, tmp_path):
    got, want = both(bh.ols, formula, **options)
    assert [plain(name) for name in got.coef.index] == list(want.coef.index)
    assert_allclose(got.tidy(), want.tidy(), 1e-9)
    got.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert loaded.summary() == got.summary()
    assert_allclose(loaded.predict(DATA), want.predict(BUILT), 1e-8)
    assert_allclose(pickle.loads(pickle.dumps(got)).residuals(), want.residuals(), 1e-8, 1e-12)


def test_terms_are_named_as_written():
    fit = bh.ols("y ~ lag(x, 1) + lag(z, k=2) + diff(log(size)) + lead(g)", DATA, **PANEL)
    names = ["lag(x, 1)", "lag(z, k=2)", "diff(log(size))", "lead(g)[T.q]", "lead(g)[T.r]"]
    assert list(fit.coef.index) == ["Intercept", *names]


def test_a_dot_leaves_out_the_unit_and_the_time():
    fit = bh.ols("y ~ . + lag(y)", DATA[["firm", "year", "y", "z"]], **PANEL)
    assert list(fit.coef.index) == ["Intercept", "z", "lag(y)"]


def test_several_responses_each_have_their_rows():
    got, want = both(bh.ols, "diff(y) + x ~ lag(z)")
    assert_allclose(got["diff(y)"].tidy(), want["dy"].tidy(), 1e-10)
    assert_allclose(got["x"].tidy(), want["x"].tidy(), 1e-10)


@pytest.mark.parametrize(
    "options", [{"vcov": "HC1"}, {"cluster": "g"}, {"vcov": "HAC", "lags": 1}, {"vcov": "DK"}]
)
def test_another_covariance_keeps_the_panel(options):
    first = bh.ols("y ~ lag(x)", DATA, vcov="HAC", **PANEL).with_vcov("iid")
    want = bh.ols("y ~ lag(x)", DATA, **PANEL, **options)
    assert_allclose(first.with_vcov(**options).tidy(), want.tidy(), 1e-10)


def test_a_declared_panel_changes_nothing():
    data = DATA.assign(year=DATA.year.mask(DATA.z > 1) // 2)
    for options in ({}, {"cluster": "g"}):
        declared = bh.ols("y ~ x", data, **PANEL, **options)
        assert declared.summary() == bh.ols("y ~ x", data, **options).summary()


@pytest.mark.parametrize("vcov", ["HAC", "DK"])
def test_a_declared_panel_is_kept_for_another_covariance(vcov, tmp_path):
    declared = bh.ols("y ~ x", DATA, **PANEL)
    want = bh.ols("y ~ x", DATA, vcov=vcov, lags=2, **PANEL)
    assert_allclose(declared.with_vcov("HC1").with_vcov(vcov, lags=2).se, want.se, 1e-10)
    declared.save(tmp_path / "fit.json")
    assert bh.load(tmp_path / "fit.json").update(DATA).nobs == 2 * declared.nobs


@pytest.mark.parametrize("spelling", ["{0}Q{1}", "{0}q{1}", "{0}-Q{1}", "Q{1} {0}"])
def test_quarters_written_as_text_are_periods(spelling, tmp_path):
    data = DATA.dropna(subset="year")
    steps = (data.year - data.year.min()).astype(int)
    data = data.assign(quarter=[spelling.format(1990 + at // 4, at % 4 + 1) for at in steps])
    data.to_csv(tmp_path / "data.csv", index=False)
    starts = pd.to_datetime({"year": 1990 + steps // 4, "month": steps % 4 * 3 + 1, "day": 1})
    want = bh.ols("y ~ lag(x)", data.assign(year=starts), **PANEL)
    for source in (data, tmp_path / "data.csv"):
        got = bh.ols("y ~ lag(x)", source, **PANEL | {"time": "quarter"})
        assert_allclose(got.tidy(), want.tidy(), 1e-10)


def test_a_series_is_diagnosed_in_the_order_of_time():
    series = firms(2, 1, 60)
    fits = [bh.ols("y ~ lag(x)", data, time="year") for data in (series, series.sort_values("z"))]
    first, second = (fit.with_vcov("HC1").diagnose()["Durbin-Watson"].statistic for fit in fits)
    assert first == pytest.approx(second)


def test_groups_windows_and_folds():
    got, want = both(bh.ols_by, "y ~ lag(x)", "g")
    assert_allclose(got.coef, want.coef, 1e-10)
    assert_allclose(got["p"].with_vcov("HC1").se, want["p"].with_vcov("HC1").se, 1e-10)
    assert_allclose(got["q"].predict(DATA), want["q"].predict(BUILT), 1e-10)
    got, want = both(bh.rolling, "y ~ lag(x)", 6, by="firm", time="year")
    assert_allclose(got.coef, want.coef, 1e-9)
    got, want = both(bh.cross_validate, "y ~ lag(x) + lag(y)", 4)
    assert_allclose(got.mse, want.mse, 1e-10)


def test_what_follows_a_fit(tmp_path):
    got, want = both(bh.ols, "diff(y) ~ lag(x) + z + lag(g)")
    assert got.score(DATA).rmse == pytest.approx(want.score(BUILT).rmse)
    assert_allclose(got.predict_interval(DATA), want.predict_interval(BUILT), 1e-10)
    assert_allclose(got.anova(2), want.anova(2), 1e-9)
    assert got.test("lag(x) = 0").pvalue == pytest.approx(want.pvalue["lx"])
    got.report(tmp_path / "fit.html")
    assert "lag(x)" in (tmp_path / "fit.html").read_text()
    residuals = want.augment(BUILT, residuals=True).residual
    DATA.to_csv(tmp_path / "new.csv", index=False)
    for new in (DATA, tmp_path / "new.csv", iter([DATA[:50], DATA[50:]])):
        assert_allclose(got.augment(new, residuals=True).residual, residuals, 1e-9)
    halves = got.augment([DATA[:50], DATA[50:]], residuals=True)
    assert_allclose(pd.concat(halves).residual, residuals, 1e-9)


def test_slopes_and_means():
    got, want = both(bh.ols, "y ~ x + lag(x) * lag(g) + I(lag(z)^2)")
    assert_allclose(got.slopes("lag(x)").se, want.slopes("lx").se, 1e-9)
    assert_allclose(got.slopes("x").coef, want.slopes(["x", "lx"]).coef.sum(), 1e-9)
    for by in ("lag(g)", "g", "firm"):
        assert_allclose(got.slopes("lag(z)", by=by).se, want.slopes("lz", by=plain(by)).se, 1e-9)
    means = got.means("lag(g)", at={"lag(x)": 1})
    assert_allclose(means.coef, want.means("lg", at={"lx": 1}).coef, 1e-9)
    assert_allclose(got.estimate("x + lag(x)").se, want.estimate("x + lx").se, 1e-9)
    fit = bh.ols("y ~ diff(z) + lag(fillna(x, 0))", DATA, **PANEL)
    assert list(fit.slopes().coef.index) == ["z", "x"]
    assert fit.slopes("z").coef.iloc[0] == 0  # a lasting change leaves the difference as it was


def test_periods_may_be_categories():
    data = DATA.assign(year=DATA.year.astype("category"))
    for source in (data, iter([data.sort_values(["firm", "year"])])):
        assert_allclose(bh.ols("y ~ lag(x)", source, **PANEL).coef, bh.ols("y ~ lx", BUILT).coef)


def test_the_estimator_for_pipelines_refuses_lags():
    from betahat.sklearn import FormulaRegressor

    with pytest.raises(bh.BetahatError, match="splits"):
        FormulaRegressor("~ lag(z)").fit(DATA, DATA.y)


def test_a_forecast_finds_its_lags_in_the_new_rows_alone():
    fit = bh.ols("y ~ lag(y)", DATA, **PANEL)
    new = {"firm": [0, 0, 7], "year": [2004, 2003, 2004], "y": [None, 2.0, None]}
    assert_allclose(fit.predict(new), [fit.coef @ [1, 2], np.nan, np.nan])
    with pytest.raises(bh.BetahatError, match="no column 'year'"):
        fit.predict({"firm": [0], "y": [1.0]})


def test_the_command_line(tmp_path):
    def run(*arguments, given=None):
        command = [sys.executable, "-m", "betahat", *map(str, arguments)]
        return subprocess.run(command, input=given, capture_output=True, text=True, check=True)

    text, model = DATA.to_csv(index=False), tmp_path / "fit.json"
    fit = ("fit", "-", "y ~ lag(x)", "--panel", "firm", "--time", "year")
    run(*fit, "--save", model, given=text)
    shown = pd.read_csv(StringIO(run("predict", model, "-", "--keep", "g", given=text).stdout))
    assert_allclose(shown.prediction, bh.ols("y ~ lx", BUILT).predict(BUILT), 1e-10)
    assert list(shown.g) == list(DATA.g)
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        run("merge", model, shutil.copy(model, tmp_path / "other.json"), "-o", tmp_path / "m.json")
    assert "has lags" in refusal.value.stderr
    groups = json.loads(run(*fit, "--by", "g", "--json", given=text).stdout)["groups"]
    want = bh.ols_by("y ~ lx", BUILT, "g").coef.lx
    assert_allclose([group["coef"]["lag(x)"] for group in groups], want, 1e-10)


@pytest.mark.parametrize(
    ("formula", "data", "options", "words"),
    [
        ("y ~ lag(x)", DATA, {}, "lag.x. needs the column of periods.*time="),
        ("y ~ lag(x)", DATA, {"panel": "firm"}, "time="),
        ("y ~ lag(x)", DATA, {"time": "year"}, "More than one row has year.*panel="),
        ("y ~ lag(x)", DATA, {"panel": "year", "time": "year"}, "is the time as well"),
        ("y ~ lag(x)", DATA, {"panel": "firm", "time": "g"}, "not a date"),
        ("y ~ lag(x)", DATA.assign(year=DATA.year / 4), PANEL, "whole numbers"),
        ("y ~ lag(x)", DATA.assign(year=DATA.year * np.inf), PANEL, "whole numbers"),
        ("y ~ lag(x)", DATA.assign(year=DATA.year * 2), PANEL, r"missing lag\(x\).*step by 1"),
        ("y ~ lag(x)", DATA[:0], PANEL, "no rows"),
        ("y ~ lag(x)", DATA.assign(**{"lag(x)": 1}), PANEL, "Rename"),
        ("y ~ lag(xx)", DATA, PANEL, "no column 'xx'"),
        ("y ~ lag(x, 1.5)", DATA, PANEL, "whole number"),
        ("y ~ lag(2, x)", DATA, PANEL, "constant"),
        ("y ~ lag(2)", DATA, PANEL, "takes a column"),
        ("y ~ diff(g)", DATA, PANEL, "needs numbers"),
        ("y ~ lag(scale(x))", DATA, PANEL, r"scale\(lag\(x\)"),
        ("y ~ lag(fillna(g, 'none'))", DATA, PANEL, r"fillna\(lag\(x\)"),
        ("y ~ x | lag(log(size))", DATA, PANEL, "plain column"),
        ("y ~ " + "diff(" * 9 + "x" + ")" * 9, DATA, PANEL, "8 deep"),
        ("y ~ L2.x", DATA, PANEL, r"lag\(x, 2\)"),
        ("y ~ x", DATA, {"time": "year"}, "does not apply"),
        ("y ~ x", DATA, {"panel": "frm", "time": "year"}, "no column 'frm'"),
    ],
)
def test_refusals(formula, data, options, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols(formula, data, **options)


def test_parts_are_not_joined_across_a_seam():
    early, late = DATA[DATA.year < 1996], DATA[DATA.year >= 1996]
    with pytest.raises(bh.BetahatError, match=r"has lags.*all the data"):
        bh.ols("y ~ lag(x)", early, **PANEL).update(late)
    with pytest.raises(bh.BetahatError, match="all the data"):
        bh.moments("y ~ lag(x)", early, **PANEL)


@pytest.mark.parametrize("call", [bh.cross_validate, partial(bh.ols_by, by="g")])
def test_a_time_that_nothing_uses_is_refused(call):
    with pytest.raises(bh.BetahatError, match=r"the formula has none|does not apply to iid"):
        call("y ~ x", DATA, time="year")
