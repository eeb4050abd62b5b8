"""Collinearity up to the rounding of stored values, and values that float64 strains to hold."""

import numpy as np
import pandas as pd
import pytest
from flint import fmpq_mat
from group_helpers import kernels  # noqa: F401
from inference_oracle import in_batches
from numpy.testing import assert_allclose
from rationals import exact_fit

import betahat as bh
from betahat.numerics import tuning

ROWS = 120
SOURCES = {"frame": lambda frame: frame, "batches": in_batches}
every_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def printed(values, digits):
    return np.array([float(f"{value:.{digits}g}") for value in values])


SINGLES = {
    "float32": lambda values: np.float32(values),
    "in float64": lambda values: np.float32(values).astype(float),
    "in 15 digits": lambda values: printed(np.float32(values), 15),
}


def panel(stored):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=["x", "z", "y"])
    data["unit"], data["year"] = np.divmod(np.arange(ROWS), 6)
    born, (net, tax) = rng.uniform(6, 10, ROWS)[data.unit], rng.lognormal(3, 1, (2, ROWS))
    exact = {"born": born, "age": born + data.year, "net": net, "tax": tax, "total": net + tax}
    exact |= {"lpay": np.log(net + 1e4 * tax), "big": 1e9 * net, "bigger": 3e9 * net}
    rounded = {name: stored(np.asarray(values)) for name, values in exact.items()}
    return data.assign(pay=net + 1e4 * tax, x=data.x + data.z, **rounded)


IDENTITIES = [
    ("y ~ x{} | unit + year", "age"),
    ("y ~ I(age^2){} | unit + year", "age"),
    ("y ~ 1{} | unit + year | x ~ z", "age"),
    ("y ~ age + born{}", "year"),
    ("y ~ net + I(net^2) + tax{} + x", "total"),
    ("y ~ net + tax{} + C(unit)", "total"),
    ("y ~ 0 + net + tax{} | x ~ z", "total"),
    ("y ~ log(pay){}", "lpay"),
    ("y ~ lpay{}", "log(pay)"),
    ("y ~ big{}", "bigger"),
]


@every_source
@pytest.mark.parametrize("stored", SINGLES.values(), ids=SINGLES)
@pytest.mark.parametrize(("formula", "term"), IDENTITIES)
def test_an_identity_up_to_float32_is_aliased(formula, term, stored, source):
    data = panel(stored)
    with pytest.warns(bh.BetahatWarning, match="Aliased"):
        fit = bh.ols(formula.format(f" + {term}"), source(data))
    assert list(fit.aliased) == [term]
    assert_allclose(fit.coef.dropna(), bh.ols(formula.format(""), data).coef, rtol=1e-9)


@pytest.mark.filterwarnings("ignore:Aliased")
def test_it_stays_aliased_in_added_moments_and_in_what_follows(tmp_path):
    data, formula = panel(np.float32), "y ~ net + tax + total"
    bh.moments(formula, data[:50]).save(tmp_path / "first.json")
    added = (bh.load(tmp_path / "first.json") + bh.moments(formula, data[50:])).fit()
    assert list(added.aliased) == ["total"]
    fit, short = bh.ols(formula, data), bh.ols("y ~ net + tax", data)
    assert_allclose(fit.predict(data), short.fitted())
    assert_allclose(fit.diagnose().tidy().statistic, short.diagnose().tidy().statistic)


@pytest.mark.filterwarnings("ignore:To seven")
@every_source
def test_one_longer_value_shows_that_a_column_was_not_float32(source):
    data = panel(SINGLES["in float64"])
    data = pd.concat([data] * 5, ignore_index=True)  # too many rows for a sample to hold
    data.loc[len(data) - 1, ["net", "tax", "total"]] *= 1 + 1e-10
    assert not bh.ols("y ~ net + tax + total", source(data)).aliased


MANY = {
    "groups": lambda formula, data: bh.ols_by(formula, data.assign(g=STEPS % 2), by="g"),
    "windows": lambda formula, data: bh.rolling(formula, data, window=40),
}


@pytest.mark.parametrize("fit_many", MANY.values(), ids=MANY)
def test_groups_and_windows_follow_the_same_rules(kernels, fit_many):  # noqa: F811
    data = panel(np.float32)
    with pytest.warns(bh.BetahatWarning, match="aliased"):
        fits = fit_many("y ~ net + tax + total", data)
    assert fits.coef["total"].isna().all()
    assert_allclose(fits.coef["net"], fit_many("y ~ net + tax", data).coef["net"], rtol=1e-9)
    with pytest.warns(bh.BetahatWarning, match="seven digits"):
        fit_many("y ~ log(pay) + lpay", panel(lambda values: printed(values, 7)))
    with pytest.warns(bh.BetahatWarning, match="huge values"):
        fit_many("y ~ x", filled(1e20))


STEPS = np.arange(ROWS) % 30


@pytest.mark.parametrize(
    ("x", "terms"),
    [
        (1995.0 + STEPS, "x + square + cube"),
        (1995 + STEPS / 2, "x + square + I(x^3)"),
        (86400.0 * (19700 + STEPS), "x + square"),
        (np.float32(16_000_001 + STEPS % 3), "x"),
        (np.float32(1995 + STEPS * 0.83), "x + I(x^2) + I(x^3)"),
        (np.float32(40.7 + STEPS / 1e4), "I(x^2) + x"),
        (1.7e9 + STEPS / 7, "x"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_exact_data_and_raw_powers_fit_without_a_word(x, terms):
    data = {"x": x, "square": x**2, "cube": x**3, "y": np.sin(np.arange(ROWS))}
    assert bh.ols(f"y ~ {terms}", data).coef.notna().all()


@every_source
@pytest.mark.parametrize(("formula", "term"), IDENTITIES[:-1])
def test_an_identity_up_to_seven_digits_is_named(formula, term, source):
    with pytest.warns(bh.BetahatWarning, match="To seven digits") as caught:
        fit = bh.ols(formula.format(f" + {term}"), source(panel(lambda values: printed(values, 7))))
    assert term in str(caught[0].message)
    assert not fit.aliased


def with_gaps(data):
    if np.finfo(np.longdouble).nmant < 63:
        pytest.skip("This platform's long double is float64.")
    return data.assign(sent=data.sent.astype("Int64").mask(data.index % 50 == 7))


def clocks(dtype=np.int64, start=1_700_000_000 * 10**9):
    rng = np.random.default_rng(1)
    sent = np.sort(rng.integers(0, 10**9, ROWS))
    small = pd.DataFrame({"sent": sent, "received": sent + 5000 + rng.integers(-35, 35, ROWS)})
    return small.assign(g=STEPS % 2), (small.astype(dtype) + dtype(start)).assign(g=STEPS % 2)


@pytest.mark.parametrize(
    ("dtype", "start"), [(np.int64, 17 * 10**17), (np.int64, -(2**63)), (np.uint64, 2**64 - 2**31)]
)
def test_integers_past_2_to_the_53(kernel, dtype, start):
    small, large = clocks(dtype, start)
    exact = exact_fit(fmpq_mat([[1, int(sent)] for sent in large.sent]), small.received)
    for fit in (
        bh.ols("received ~ sent", large),
        bh.ols(X=large[["sent"]].to_numpy(), y=large.received.to_numpy()),
    ):
        assert_allclose(fit.se, exact.se, rtol=1e-11)


@pytest.mark.parametrize(
    "call",
    [
        lambda data: bh.ols("received ~ sent | g", data).se,
        lambda data: bh.ols("I(received - sent) ~ g", data).coef,
        lambda data: bh.ols("received ~ sent", in_batches(data), vcov="HC3").se["sent"],
        lambda data: bh.ols("received ~ sent", with_gaps(data)).sigma,
        lambda data: bh.ols("received ~ sent", iter(in_batches(with_gaps(data))), vcov="HC1").sigma,
        lambda data: bh.ols_by("received ~ sent", data, by="g").se["sent"],
        lambda data: bh.rolling("received ~ sent", data, window=20).se["sent"],
    ],
)
def test_such_integers_in_other_fits(call):
    assert_allclose(*map(call, clocks()), rtol=1e-9)


def filled(value, rows=(5,)):
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.normal(280, 10, ROWS), "g": STEPS % 3})
    data["y"] = data.x + rng.normal(size=ROWS)
    data.loc[list(rows), ["x", "y"]] = value
    return data


@pytest.mark.filterwarnings("ignore:A few values")
@every_source
@pytest.mark.parametrize("rows", [(5,), (0, 1, 40, 41)])
@pytest.mark.parametrize("value", [1e17, 1e20, -1e22])
def test_a_fill_value_hides_no_residuals(value, rows, source):
    data = filled(value, rows)
    fit = bh.ols("y ~ x", source(data))
    error = exact_fit(np.column_stack([np.ones(ROWS), data.x]), data.y).error_of(fit.coef, fit.se)
    assert error < 10.0**-fit.digits <= 1e-5


@pytest.mark.parametrize(
    "call",
    [
        lambda: bh.moments("y ~ x", filled(1e20)).fit(),
        lambda: bh.ols("y ~ x", filled(9.96921e36)),
        lambda: bh.ols("y ~ 1 | x ~ I(2 * x)", filled(1e20)),
    ],
)
def test_where_they_cannot_be_recovered_no_digit_is_claimed(call):
    with pytest.warns(bh.BetahatWarning, match="missing value"):
        assert call().digits == 0


def test_a_fill_value_beside_effects():
    want = bh.ols("y ~ x + C(g)", filled(1e20))
    fit = bh.ols("y ~ x | g", filled(1e20))
    assert_allclose(fit.sigma, want.sigma, rtol=10.0**-fit.digits)


def test_a_perfect_fit_over_many_magnitudes_stays_perfect():
    x = 10.0 ** (STEPS / 2)
    fit = bh.ols("y ~ x", {"x": x, "y": 2 * x})
    assert fit.rss == 0
    assert fit.digits >= 12


@pytest.mark.parametrize("spread", [1.5, 4, 8])
def test_digits_under_skewed_weights(kernel, spread):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, y, w = rng.normal(size=(20_000, 2)), *rng.normal(size=(2, 20_000))
        w = np.exp(spread * w)
        fit, exact = bh.ols(X=X, y=y, weights=w), bh.moments(X=X, y=y, weights=w).fit()
        assert (abs(fit.coef - exact.coef) / (abs(exact.coef) + exact.se)).max() < 10.0**-fit.digits


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "late", [1.0, 0.5, 2.0**23 + 1, float(np.float32(0.1)), 0.1, -(2.0**40) - 1]
)
def test_one_late_value_among_integers_marks_its_column_on_both_routes(monkeypatch, late, order):
    rng = np.random.default_rng(0)
    X, y = np.array(rng.integers(-3, 9, (1001, 6)), float, order=order), rng.normal(size=1001)
    X[:, 0], X[-2, 3], marks = rng.normal(size=1001), late, []
    for cells in 0, 1e18:
        monkeypatch.setattr(tuning, "COMPILED_CELLS", cells)
        marks.append(bh.moments(X=X, y=y).measured.moments.precision.marks)
    assert (marks[0] == marks[1]).all()
    assert list(marks[0].any(0)[2:7]) == [False, False, late != 1, False, False]
