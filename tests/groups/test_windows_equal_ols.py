"""Each window's results are those of `ols` on its rows, and no other row has a part in them."""

import numpy as np
import pandas as pd
import pytest
from group_helpers import FORMULAS, assert_promise, quietly, sample

import betahat as bh
from betahat.numerics import tuning
from betahat.numerics.batched.records import BatchedMoments

pytestmark = pytest.mark.usefixtures("kernels")


def check_row(windows, formula, data, row, held, **options):
    fit = quietly(bh.ols, formula, data[held], **options)
    assert_promise(windows.coef.iloc[row], windows.se.iloc[row], fit)
    assert windows.nobs.iloc[row] == fit.nobs
    assert windows.r2.iloc[row] == pytest.approx(fit.r2, rel=1e-11, nan_ok=True)
    assert windows.sigma.iloc[row] == pytest.approx(fit.sigma, rel=1e-11, abs=0, nan_ok=True)
    return fit


def check_rows(formula, data, window, rows, **options):
    windows = quietly(bh.rolling, formula, data, window, **options)
    for row in rows:
        held = slice(max(row + 1 - (window or len(data)), 0), row + 1)
        fit = check_row(windows, formula, data, row, held, **options)
        wanted = quietly(fit.predict, data[row + 1 : row + 2])[0]
        assert windows.prediction[row + 1] == pytest.approx(wanted, rel=1e-9, abs=0, nan_ok=True)
    return windows


@pytest.mark.parametrize("formula", [*FORMULAS, "y ~ a * f"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "frequency": "n"}])
@pytest.mark.parametrize("window", [40, None])
def test_every_kind_of_design(formula, options, window):
    check_rows(formula, sample(130, gaps=bool(options)), window, [39, 40, 78, 79, 128], **options)


@pytest.mark.parametrize("outlier", [1e9, 1e150, -1e300])
@pytest.mark.parametrize("row", [19, 20, 27])
def test_an_outlier_leaves_no_trace(outlier, row):
    data = sample(70)
    clean = bh.rolling("y ~ a + b", data, 10)
    data.loc[row, "a"], data.loc[row + 1, "y"] = outlier, 1e9
    windows = check_rows("y ~ a + b", data, 10, [row, row + 5, row + 9, row + 10])
    free = np.r_[:row, row + 11 : 70]
    for name in ("coef", "se", "r2"):
        after, before = (getattr(each, name).iloc[free] for each in (windows, clean))
        np.testing.assert_allclose(after, before, rtol=4e-16)


def test_a_steep_trend_needs_no_distant_shift():
    data = sample(400).eval("a = a + index // 50 * 1e14").eval("y = y + 2 * a")
    check_rows("y ~ a + b", data, 20, [19, 49, 149, 398])


def test_later_rows_change_nothing_earlier():
    data = sample(200, gaps=True)
    whole, start = (bh.rolling("y ~ a + epoch", rows, 30) for rows in (data, data[:120]))
    pd.testing.assert_frame_equal(whole.coef[:120], start.coef, check_exact=True)
    data.loc[119, "y"] = np.nan
    unknown = bh.rolling("y ~ a + epoch", data, 30)
    assert unknown.prediction[119] == whole.prediction[119]


def test_a_row_that_breaks_an_alias_has_no_prediction():
    data = sample(60).assign(b=np.where(np.arange(60) < 30, 2.5, 4.0))
    windows = check_rows("y ~ a + b", data, 10, [15, 29, 30, 38, 39])
    assert np.flatnonzero(windows.prediction.isna()).tolist() == [*range(10), 30]


def test_a_window_without_the_reference_level():
    data = sample(90)
    data.loc[30:69, "f"] = ["q", "r"] * 20
    data.loc[70, "f"] = "p"
    with pytest.warns(bh.BetahatWarning, match="level"):
        windows = bh.rolling("y ~ f + a", data, 20)
    fit = bh.ols("y ~ f + a", data[41:61])
    assert windows.coef.loc[60].dropna().to_dict() == pytest.approx({"a": fit.coef["a"]})
    assert windows.prediction[61] == pytest.approx(fit.predict(data[61:62])[0])
    assert np.isnan(windows.prediction[70])


@pytest.mark.parametrize("window", [12, "9d", "200h", None])
@pytest.mark.parametrize("by", [None, ["g", "k"]])
def test_shuffled_rows_with_tied_times(window, by):
    data, rng = sample(160, groups=2, gaps=True), np.random.default_rng(1)
    data["k"] = rng.choice(["left", "right"], 160)
    data["t"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(0, 45, 160), "D")
    data.loc[[5, 90], "t"], data.loc[7, "k"] = pd.NaT, None
    windows = quietly(bh.rolling, "y ~ a + b", data, window, time="t", by=by, min_rows=4)

    def held(row):
        peers = data[(data[by or []] == data.loc[row, by or []]).all(axis=1) & data.t.notna()]
        peers = peers.sort_values("t", kind="stable")
        if isinstance(window, int):
            return peers, peers.loc[:row].tail(window)
        age = data.t[row] - peers.t
        return peers, peers[(age >= "0s") & (age < (window or "999d").replace("d", "D"))]

    for row in range(0, 160, 7):
        if by and row == 7:
            continue
        peers, rows = held(row)
        if len(rows.dropna(subset=["y", "a"])) >= 4:
            check_row(windows, "y ~ a + b", rows, row, slice(None))
        else:
            assert windows.coef.loc[row].isna().all()
        earlier = peers.index[peers.t < data.t[row]]
        coef = windows.coef.loc[earlier[-1]] if len(earlier) else np.full(3, np.nan)
        wanted = np.dot(coef, [1, data.a[row], data.b[row]])
        assert windows.prediction[row] == pytest.approx(wanted, nan_ok=True)
    unplaced = [5, 90, 7] if by else [5, 90]
    assert windows.coef.loc[unplaced].isna().all(axis=None) and not windows.nobs[unplaced].any()


def test_several_responses():
    data = sample(60)
    for name, windows in bh.rolling("y + b ~ a + offset(count)", data, 20).items():
        fit = check_row(windows, f"{name} ~ a + offset(count)", data, 40, slice(21, 41))
        assert windows.prediction[41] == pytest.approx(fit.predict(data[41:42])[0])


def test_a_weightless_outlier_is_fitted_or_owned_up_to():
    data = sample(40)
    data.loc[19, ["y", "w"]] = 1e20, 1e-60
    with pytest.warns(bh.BetahatWarning, match="digits are certain"):
        windows = bh.rolling("y ~ a", data, 10, weights="w")
    assert np.flatnonzero(windows.digits < 12).tolist() == list(range(19, 29))


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x", "y ~ x + I(x^2)"])
def test_the_kernel_writes_nothing_past_its_sums(monkeypatch, formula):
    zeros, margins = BatchedMoments.zeros, []

    def with_a_margin(count, width):
        sums = zeros(count + 8, width)
        sums.products.high[count:] = 7
        margins.append(sums.products.high[count:])
        return sums.take(slice(count))

    monkeypatch.setattr(tuning, "COMPILED_CELLS_OF_MANY", 0)
    monkeypatch.setattr(BatchedMoments, "zeros", staticmethod(with_a_margin))
    x, y = np.random.default_rng(0).normal(size=(2, 3000))
    bh.rolling(formula, {"x": x, "y": y}, 40)
    assert margins and all((margin == 7).all() for margin in margins)
