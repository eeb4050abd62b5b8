"""Average slopes are the finite differences of `predict`, without their error."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from answer_oracle import assert_answers, contrast, finite_slope, workers

import betahat as bh
from betahat.formula.calls import FUNCTIONS

DATA = workers()
ROUGH = {"rtol": 2e-6, "atol": 2e-7}
WIDE = "lower_bound=0, upper_bound=9"
OF_X = [
    "x",
    "I(x ** 2)",
    "log(x + z)",
    "I(z / x - x * x * z)",
    "I(x ** z)",
    "I(2 ** -x)",
    "I(x ** -1.5)",
    "I(x % 0.7 + x // 0.9)",
    "I(9 % x)",
    "poly(x, 3)",
    "poly(x * z, 2, raw=True)",
    "scale(x)",
    "I(center(log(x)) ** 2)",
    "bs(x, df=5, extrapolation='extend')",
    f"bs(x, knots=[2, 2, 2.5], degree=2, {WIDE})",
    f"bs(sqrt(x), knots=[1.4], degree=1, {WIDE})",
    "bs(x, df=4, lower_bound=1.2, upper_bound=2.8, extrapolation='clip')",
    "cr(x, df=3, constraints='center')",
    "cr(x, df=3, constraints='center', lower_bound=1.5, upper_bound=2.5)",
    "where(x > 2, sqrt(x - 1.9), z * x)",
    "maximum(x - 2, 0)",
    "minimum(x, 2 * z)",
    "clip(2 * z, x - 1, x)",
    "I((g == 'a') * x)",
    "i(k, x, ref=2)",
]
OTHERS = ["z", "g", "C(h, Sum)", "C(k, Treatment(2))", "flag", "poly(z, 2)", "cut(z, [0, 1, 3])"]


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("seed", range(2 * len(OF_X)))
def test_random_formulas(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.choice(OTHERS[:5]), rng.choice(OTHERS)
    terms = f"{OF_X[seed % len(OF_X)]} {rng.choice(['*', ':', '+'])} {first} + {second}"
    more = rng.choice(["", " + g:h", " + offset(x * z)", " | firm", " | e ~ w", " | firm | e ~ w"])
    options = [{}, {"vcov": "HC1"}, {"cluster": "firm"}, {"weights": "w"}][rng.integers(4)]
    fit = bh.ols(f"y ~ {terms}{more}", DATA, **options)
    if (result := fit.slopes("x")).reasons:
        assert fit.aliased
    else:
        assert_answers(result, finite_slope(fit, DATA, "x"), **ROUGH)
    if "g" in (first, second) and not fit.aliased:
        assert_answers(fit.slopes("g"), [contrast(fit, DATA, "g", to, "a") for to in "bc"], 1e-8)


@pytest.mark.parametrize(
    "name", [name for name, (_, takes) in FUNCTIONS.items() if takes == ("x",)]
)
def test_every_function(name):
    argument = "x" if name in ("arccosh", "ceil", "floor", "round", "trunc") else "x / 4"
    argument = "x - 2" if name in ("abs", "sign") else argument
    fit = bh.ols(f"y ~ I(x * z) + {name}({argument})", DATA)
    assert_answers(fit.slopes("x"), finite_slope(fit, DATA, "x"), **ROUGH)


def test_by_and_at():
    fit = bh.ols("y ~ log(x) * z * g + h", DATA, vcov="HC3")
    result = fit.slopes("x", by=["h", "k"], at={"z": [1, 1.5]})
    assert result.coef.index.names == ["h", "k", "z"]
    groups = [rows.assign(z=z) for _, rows in DATA.groupby(["h", "k"]) for z in (1, 1.5)]
    assert_answers(result, [finite_slope(fit, rows, "x") for rows in groups], **ROUGH)
    at_two = finite_slope(fit, DATA.assign(x=2.0, g="c"), "x")
    assert_answers(fit.slopes("x", at={"x": 2, "g": "c"}), at_two, **ROUGH)
    within = [contrast(fit, rows, "g", to, "a") for to in "bc" for _, rows in DATA.groupby("g")]
    assert_answers(fit.slopes("g", by="g"), within)


def test_every_column_at_once():
    fit = bh.ols("y ~ x * g + flag:log(z) + I(h == 'v')", DATA)
    result = fit.slopes()
    assert set(result.coef.index) == {
        *("x", "z", "g: b - a", "g: c - a", "flag: True - False", "h: v - u")
    }
    assert result.coef["x"] == pytest.approx(fit.slopes("x").coef["x"], rel=1e-13)
    assert_answers(fit.slopes("flag"), contrast(fit, DATA, "flag", True, False))
    assert_answers(fit.slopes("h"), contrast(fit, DATA, "h", "v", "u"))


def test_a_factor_that_is_also_a_number():
    fit = bh.ols("y ~ C(k) + x + k:x", DATA)
    assert_answers(fit.slopes("k"), [contrast(fit, DATA, "k", to, 1) for to in (2, 3)])


def test_only_the_rows_used_count():
    data = DATA.assign(firm=DATA.firm.mask(DATA.index < 5, DATA.index + 100))
    data.loc[5:9, "y"], data.loc[10:14, "w"] = np.nan, 0
    fit = bh.ols("y ~ log(x) * g | firm", data, weights="w", subset="z < 1.8")
    used = data[15:].query("z < 1.8")
    assert_answers(fit.slopes("x"), finite_slope(fit, used, "x"), **ROUGH)


@pytest.mark.parametrize("terms", ["x * z", "x * g", "log(x) * g"])
def test_frequencies_repeat_rows(terms):
    counted = bh.ols(f"y ~ {terms}", DATA, frequency="n")
    repeated = bh.ols(f"y ~ {terms}", DATA.loc[DATA.index.repeat(DATA.n)])
    pd.testing.assert_frame_equal(counted.slopes().tidy(), repeated.slopes().tidy(), rtol=1e-10)


def test_filled_values_and_dates():
    data = DATA.assign(x=DATA.x.mask(DATA.index % 7 == 0), g=DATA.g.mask(DATA.index % 5 == 0))
    fit = bh.ols("y ~ fillna(log(x), 0) + isna(x) + fillna(g, 'none') + days(day):z", data)
    assert_answers(fit.slopes("x"), finite_slope(fit, data, "x"), **ROUGH)
    assert list(fit.slopes("g").coef.index) == ["b - a", "c - a", "none - a"]
    assert fit.slopes("day").coef.iloc[0] == pytest.approx(fit.coef.iloc[-1] * data.z.mean())


@pytest.mark.parametrize(
    "terms", ["x * lag(x) + g + lag(g)", "diff(log(x)) * z + g", "lead(x, 2):g + I(lag(g) == 'b')"]
)
def test_a_change_reaches_a_column_s_lags(terms):
    data = DATA.assign(t=DATA.groupby("firm").cumcount())
    fit = bh.ols(f"y ~ {terms}", data, panel="firm", time="t")
    assert_answers(fit.slopes("x"), finite_slope(fit, data, "x"), **ROUGH)
    assert_answers(fit.slopes("g"), [contrast(fit, data, "g", to, "a") for to in "bc"])
    at_two = finite_slope(fit, data.assign(x=2.0), "x")
    assert_answers(fit.slopes("x", at={"x": 2}), at_two, **ROUGH)
    assert {"x", "g: b - a"} <= {*fit.slopes().coef.index}


def test_one_lag_has_a_slope_of_its_own():
    data = DATA.assign(t=np.arange(len(DATA)))
    fit = bh.ols("y ~ x + lag(x)", data, time="t")
    assert_answers(fit.slopes("lag(x)"), fit.tidy().loc["lag(x)", ["coef", "se"]])


def test_digits_survive_a_cubic_in_calendar_years():
    years = np.arange(1990, 2031)
    data = pd.DataFrame({"t": years, "y": (years - 2010) ** 3 + 5 * years})
    fit = bh.ols("y ~ t + I(t ** 2) + I(t ** 3)", data)
    exact = sum(Fraction(3 * (int(t) - 2010) ** 2 + 5) for t in years) / len(years)
    assert fit.slopes("t").coef.iloc[0] == pytest.approx(float(exact), rel=1e-13)


def test_a_bare_matrix():
    fit = bh.ols(X=DATA[["x", "z"]].to_numpy(), y=DATA.y.to_numpy(), weights=DATA.w.to_numpy())
    np.testing.assert_allclose(fit.slopes().tidy(), fit.tidy()[1:], rtol=1e-12)
    expected = fit.predict([[2, DATA.z.mean()]])
    np.testing.assert_allclose(fit.means("x1", at={"x1": 2}).coef, expected)


@pytest.mark.parametrize(
    ("formula", "column", "reason"),
    [
        ("y ~ floor(x) + cut(x, [0, 2.5, 9])", "x", "only by steps"),
        ("y ~ sqrt(k - 1)", "k", "has no slope there"),
        ("y ~ x + z + I(x + z):g + I(2 * x) + w", "w", None),
        ("y ~ x:k | k", "k", "absorbed effect"),
        ("y ~ I(x ** 2) | firm[x]", "x", "absorbed effect"),
        ("y ~ x + I(firm / 2) | firm", "firm", "absorbed effect"),
        ("y ~ x + twice", "x", "aliased 'twice'"),
        ("y ~ i(k, late, ref=2)", "late", "level with no estimate"),
    ],
)
def test_what_has_no_estimate_says_why(formula, column, reason, recwarn):
    fit = bh.ols(formula, DATA.assign(twice=2 * DATA.x, late=(DATA.k > 1) * DATA.z))
    recwarn.clear()
    result = fit.slopes(column)
    assert result.tidy().isna().all(axis=None) == bool(reason) == bool(recwarn)
    if reason:
        assert reason in result.reasons[column]
        assert reason in str(recwarn[0].message)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_in_many_batches(tmp_path, suffix):
    data, paths = DATA.sort_values("g"), [tmp_path / f"{n}.{suffix}" for n in range(4)]
    for n, path in enumerate(paths):
        getattr(data[60 * n : 60 * n + 60], f"to_{suffix}")(path, index=False)
    ours, expected = (bh.ols("y ~ log(x) * g + z", each) for each in (paths, data))
    for ask in (lambda fit: fit.slopes(by=["k", "g"]), lambda fit: fit.means("g")):
        pd.testing.assert_frame_equal(ask(ours).tidy(), ask(expected).tidy(), rtol=1e-10)


def test_a_loaded_model_answers_what_needs_no_rows(tmp_path):
    fit = bh.ols("y ~ x * g + I(x ** 2) + log(z) * h + w * C(k)", DATA, cluster="firm")
    fit.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert_answers(loaded.slopes("x"), finite_slope(fit, DATA, "x"), **ROUGH)
    assert_answers(
        loaded.slopes("z", at={"z": 1}), finite_slope(fit, DATA.assign(z=1), "z"), **ROUGH
    )
    groups = [finite_slope(fit, rows, "w") for _, rows in DATA.groupby("k")]
    assert_answers(loaded.slopes("w", by="k"), groups, **ROUGH)
    with pytest.raises(bh.BetahatError, match="needs the rows"):
        loaded.slopes("z")


def test_changed_data_is_refused():
    data = {name: DATA[name].to_numpy().copy() for name in "xy"}
    fit = bh.ols("y ~ log(x)", data)
    data["x"] += 1
    with pytest.raises(bh.BetahatError, match="has changed"):
        fit.slopes("x")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"columns": "xx"}, "Did you mean 'x'"),
        ({"columns": "firm"}, "is absorbed"),
        ({"columns": 3}, "not a column's name"),
        ({"columns": "x", "by": "nothing"}, "nothing"),
        ({"columns": "x", "at": {"g": "q"}}, "not a level of 'g'"),
        ({"columns": "x", "at": {"x": "high"}}, "not a finite number"),
        ({"columns": "x", "at": {"x": []}}, "no value"),
        ({"columns": "x", "at": [1]}, "not a dict"),
        ({"columns": "x", "at": {"x": range(200), "z": range(200)}}, "the limit"),
        ({"columns": "month(day)"}, "cannot be set on its own"),
    ],
)
def test_refusals(options, words):
    fit = bh.ols("y ~ x * g + z + month(day) + I(month(day) == 'Jan'):x | firm", DATA)
    with pytest.raises(bh.BetahatError, match=words):
        fit.slopes(**options)
