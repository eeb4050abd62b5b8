"""Each group's results are those of `ols` on its rows."""

import numpy as np
import pandas as pd
import pytest
from group_helpers import FORMULAS, assert_promise, quietly, sample

import betahat as bh

pytestmark = pytest.mark.usefixtures("kernels")


def check(formula, data, source=None, **options):
    groups = quietly(bh.ols_by, formula, data if source is None else source, by="g", **options)
    assert list(groups) == sorted(data.g.unique())
    coef, se, stats = groups.coef, groups.se, groups.stats
    for label, rows in data.groupby("g"):
        fit, own = quietly(bh.ols, formula, rows, **options), quietly(groups.get, label)
        assert_promise(coef.loc[label], se.loc[label], fit)
        assert_promise(own.coef, own.se, fit)
        assert (own.dropped, own.aliased.keys()) == (fit.dropped, fit.aliased.keys())
        np.testing.assert_allclose(groups.pvalue.loc[label, fit.coef.index], fit.pvalue, rtol=1e-8)
        assert own.digits == stats.digits[label] or (own.digits < 12 and "f" in formula)
        for name in stats.columns.drop("digits"):
            wanted = pytest.approx(getattr(fit, name), rel=1e-9, abs=1e-14, nan_ok=True)
            assert stats.loc[label, name] == wanted, name
            assert getattr(own, name) == wanted, name
    return groups


@pytest.mark.parametrize("formula", [*FORMULAS, "y ~ a * f", "y ~ 0 + f + a:C(f, Sum) + epoch"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "frequency": "n"}])
def test_every_kind_of_design(formula, options):
    check(formula, sample(300, groups=3, gaps=bool(options)), **options)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("pieces", [1, 5])
def test_groups_keep_their_own_offsets_and_scales(weights, pieces):
    data = sample(900)
    data["a"] = (data.a + np.array([0, 1.7e9, 0, 0, 1e13, 5])[data.g]) * np.array(
        [1, 1, 1e160, 1e-170, 1e-3, 1e300]
    )[data.g]
    data["y"] *= np.array([1, 1e-9, 1e150, 1e-150, 1, 1e100])[data.g]
    data["w"] *= np.array([1, 1e100, 1e-200, 1e200, 1e-100, 1])[data.g]
    data.loc[data.index[700:], "b"] *= 1e40
    data.loc[data.index[:200], "b"] = 0
    frames = [data.iloc[rows] for rows in np.array_split(np.arange(900), pieces)]
    check("y ~ a + b", data, frames, weights=weights)


def test_a_light_outlier_is_not_the_shift():
    data = sample(120, groups=2)
    data.loc[:5, ["a", "y", "w"]] = 1e14, 3e14, 1e-40
    check("y ~ a + b", data, weights="w")


def test_small_and_collinear_groups_spoil_no_other():
    data = sample(200, groups=3)
    data.loc[:5, "g"] = [10, 11, 11, 12, 12, 12]
    data.loc[data.g == 1, "b"] = 3 * data.a
    with pytest.warns(bh.BetahatWarning, match=r"In 3 of 6 groups \(first '1'\)") as caught:
        bh.ols_by("y ~ a + b", data, by="g")
    assert len(caught) == 1
    groups = check("y ~ a + b", data)
    assert groups.coef.notna().sum(axis=1).tolist() == [3, 2, 3, 1, 2, 3]
    assert groups.se.notna().sum(axis=1).tolist() == [3, 2, 3, 0, 0, 0]


@pytest.mark.parametrize(
    ("term", "absent", "undefined"),
    [
        ("f", "q", ["f[T.q]"]),
        ("f", "p", ["Intercept", "f[T.q]", "f[T.r]"]),
        ("C(f, Sum)", "q", ["Intercept", "C(f, Sum)[S.p]", "C(f, Sum)[S.q]"]),
    ],
)
def test_terms_that_rest_on_an_absent_level_are_nan(term, absent, undefined):
    data = sample(300, groups=2).query("g == 0 or f != @absent")
    formula = f"y ~ a + {term} + C(n)"
    with pytest.warns(bh.BetahatWarning) as caught:
        groups = bh.ols_by(formula, data, by="g")
    assert ("level" in str(caught[0].message)) == (len(undefined) > 1)
    coef, fit = groups.coef.loc[1], bh.ols(formula, data[data.g == 1])
    assert coef.index[coef.isna()].tolist() == undefined
    np.testing.assert_allclose(coef.dropna(), fit.coef[coef.dropna().index], rtol=1e-11)
    pd.testing.assert_series_equal(groups[1].coef, fit.coef, rtol=1e-11)
    assert groups.r2[1] == pytest.approx(fit.r2, rel=1e-12)


def test_transforms_learn_from_the_whole_data():
    data = sample(200, groups=2)
    groups = bh.ols_by("y ~ center(a)", data, by="g")
    fit = bh.ols("y ~ c", data.assign(c=data.a - data.a.mean())[data.g == 1], cluster="year")
    for coef in (groups.coef.loc[1], groups[1].coef, groups[1].with_vcov(cluster="year").coef):
        np.testing.assert_allclose(coef, fit.coef, rtol=1e-11)


def test_several_responses():
    data = sample(200, groups=2)
    both = bh.ols_by("y + b ~ a + epoch", data, by="g")
    for name, groups in both.items():
        fit = bh.ols(f"{name} ~ a + epoch", data[data.g == 1])
        assert_promise(groups.coef.loc[1], groups.se.loc[1], fit)
        assert_promise(groups[1].coef, groups[1].se, fit)
    assert list(both) == ["y", "b"]
