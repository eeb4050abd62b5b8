"""Corners that the random models reach only rarely, each with its right value."""

import flint
import numpy as np
import pytest
from random_model_oracle import Truth
from random_models import random_case
from rationals import exact_fit, scale_rows

import betahat as bh
from betahat.formula import design
from betahat.numerics import tuning

pytestmark = pytest.mark.filterwarnings("error", "ignore::betahat.BetahatWarning")


def table(rows=40, seed=0):
    rng = np.random.default_rng(seed)
    columns = {name: rng.standard_normal(rows) for name in ("y", "x", "z")}
    labels = {name: rng.integers(0, 4, rows) for name in ("firm", "state")}
    return columns | labels | {"w": rng.uniform(0.5, 2, rows)}


def in_parts(data, size):
    starts = range(0, len(data["y"]), size)
    return [{name: column[at : at + size] for name, column in data.items()} for at in starts]


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("value", [0.1, 1e9, 1 / 3, 7e-150])
def test_a_constant_in_several_batches_spoils_no_other_column(monkeypatch, weights, value):
    monkeypatch.setattr(tuning, "MOST_PIECES", 1)
    for seed in range(8):
        data = table(seed=seed) | {"same": np.full(40, value)}
        fit = bh.ols("y ~ x + same", in_parts(data, 3 + seed), weights=weights)
        exact = exact_fit(np.c_[np.ones(40), data["x"]], data["y"], weights and data["w"])
        assert list(fit.aliased) == ["same"] and fit.digits >= 12
        assert exact.error_of(fit.coef.iloc[:2], fit.se.iloc[:2]) < 1e-12


@pytest.mark.parametrize(
    ("y", "x", "order"), [(1e-170, 1e160, "1e-33"), (1e160, 1e-170, "1e3[23]")]
)
def test_a_coefficient_out_of_range_is_neither_zero_nor_infinite(y, x, order):
    data = table()
    with pytest.raises(bh.BetahatError, match=f"of 'x' is of the order of {order}"):
        bh.ols("y ~ z + x", data | {"y": data["y"] * y, "x": data["x"] * x})


def test_digits_allow_for_a_constant_that_is_aliased_only_up_to_rounding():
    data = table()
    data |= {"near": 1 + 2e-15 * data["z"], "one": np.ones(40), "x": data["x"] + 1e9}
    fit = bh.ols("y ~ 0 + near + one + x", data)
    exact = exact_fit(np.c_[data["near"], data["x"]], data["y"])
    assert list(fit.aliased) == ["one"]
    assert exact.error_of(fit.coef.dropna(), fit.se.dropna()) <= 10.0**-fit.digits


def test_fast_sums_by_level_agree_with_the_dense_ones_beside_a_heavy_row():
    for seed in range(60):
        data = table(300, seed)
        data["w"][np.flatnonzero(data["firm"] == 1)[0]] = 10.0 ** (3 + seed / 40)
        fit = bh.ols("y ~ C(firm)", data, weights="w")
        X = np.c_[np.ones(300), data["firm"][:, None] == [1, 2, 3]]
        error = exact_fit(X, data["y"], data["w"]).error_of(fit.coef, fit.se)
        assert error <= 10.0**-fit.digits <= 1e-12, seed


@pytest.mark.parametrize("scale", [1e-30, 1e-157, 1e-250, 1e30, 1e200])
def test_two_way_errors_are_repaired_alike_at_any_scale(scale):
    data, errors = table(seed=0), []
    for factor in (1, scale):
        with pytest.warns(bh.BetahatWarning, match="negative eigenvalues"):
            fit = bh.ols("y ~ x + z", data | {"x": data["x"] * factor}, cluster=["firm", "state"])
        errors.append(fit.se.values * [1, factor, 1])
    assert errors[1] == pytest.approx(errors[0], rel=1e-9, nan_ok=True)


@pytest.mark.parametrize("seed", [635, 846, 1418, 2131, 2235, 2252, 2301])
def test_repaired_errors_match_those_in_thousands_of_bits(monkeypatch, seed):
    monkeypatch.setattr(flint.ctx, "prec", 6000)
    case = random_case(seed)
    with pytest.warns(bh.BetahatWarning):
        fit = bh.ols(case.formula, case.table, **case.options)
    truth, kept = Truth(case), np.flatnonzero(fit.coef.notna()).tolist()
    truth.solve(kept)
    size, units = len(kept), truth.coef_units
    # With V the covariance and B the bread, the repair sets the negative eigenvalues of V / B to 0.
    raw, bread = (
        flint.acb_mat(scale_rows(scale_rows(matrix, units).transpose(), units))
        for matrix in (truth.robust_covariance()[0], truth.bread)
    )
    values, vectors = (raw * bread.inv()).eig(right=True, algorithm="approx")
    positive = flint.acb_mat(size, size)
    for j, value in enumerate(values):
        positive[j, j] = value if value.real > 0 else 0
    repaired = vectors * positive * vectors.inv() * bread
    errors = np.array([float(abs(repaired[j, j]).sqrt()) for j in range(size)])
    errors[[raw[j, j].real < 0 for j in range(size)]] = np.nan
    classical = fit.with_vcov("iid").se.values[kept]
    np.testing.assert_allclose(fit.se.values[kept] / classical, errors / classical, 1e-7, 1e-7)


@pytest.mark.parametrize(("rows", "lags"), [(99, 3), (100, 4), (51_199, 15), (51_200, 16)])
def test_default_lags_where_the_formula_gives_a_whole_number(rows, lags):
    assert bh.ols("y ~ x", table(rows), vcov="HAC").model.covariance.vcov.lags == lags


def test_a_spent_stream_is_refused_in_words_that_fit_any_caller():
    fit = bh.ols("y ~ x", iter(in_parts(table(), 10)))
    for call in (fit.residuals, fit.diagnose):
        with pytest.raises(bh.BetahatError, match="Residuals, diagnostics and comparisons"):
            call()


@pytest.mark.parametrize(
    ("rows", "cause"), [("", "no rows"), ("1,\n2,\n", "missing in every"), ("1,5\n", "numbers")]
)
def test_a_date_column_with_no_dates_is_refused_for_its_cause(tmp_path, rows, cause):
    (path := tmp_path / "data.csv").write_text("y,day\n" + rows)
    with pytest.raises(bh.BetahatError, match=cause):
        bh.ols("y ~ days(day)", path)


@pytest.mark.parametrize("stream", [False, True])
def test_batches_that_are_cut_for_many_products_change_nothing(monkeypatch, stream):
    data = table(5000)
    data["x"][7] = np.nan
    formula = "y ~ C(state) + poly(x, 3, raw=True) * poly(z, 3, raw=True)"
    monkeypatch.setattr(design, "_COMPUTED_CELLS", 0)
    cut = bh.ols(formula, iter([data]) if stream else data, cluster="firm")
    assert cut.model.design.request.most_rows == 2048
    monkeypatch.undo()
    whole = bh.ols(formula + " ", data, cluster="firm")
    assert whole.model.design.request.most_rows > 5000
    assert cut.tidy().values == pytest.approx(whole.tidy().values, rel=1e-9)
    assert cut.residuals() == pytest.approx(whole.residuals(), abs=1e-11, nan_ok=True)
    data["z"][4321] = np.inf
    monkeypatch.setattr(design, "_COMPUTED_CELLS", 0)
    with pytest.raises(bh.BetahatError, match="row 4,321"):
        bh.ols(formula, data)
