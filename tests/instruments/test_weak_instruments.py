"""Anderson-Rubin's set and LIML, against their definitions."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import eigh
from textbook import Textbook, panel, residuals_of

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


@pytest.mark.parametrize(
    "options", [{}, {"vcov": "HC1"}, {"cluster": "unit"}, {"vcov": "DK", "time": "wave", "lags": 1}]
)
@pytest.mark.parametrize("instruments", ["z1", "z1 + judge", "lat", "lat + lon", "z1 + e"])
def test_the_set_holds_the_values_that_the_test_accepts(instruments, options):
    fit = bh.ols(f"y ~ a | period | x ~ {instruments}", panel(2), weights="w", **options)
    book = Textbook(panel(2), "a", "x", instruments, ("period",), "w")
    result = fit.anderson_rubin(0.9)

    def pvalue(b):
        fstat = book.wald(book.y - b * book.E.x.values, book.W, book.Z, **options)
        return stats.f.sf(fstat, result.df, result.df_resid)

    assert result.df == book.Z.shape[1] and result.pvalue == pytest.approx(pvalue(0), rel=1e-7)
    ends = [end for interval in result.intervals for end in interval if np.isfinite(end)]
    assert ends == sorted(ends) and list(map(pvalue, ends)) == pytest.approx([0.1] * len(ends))
    for b in [-1e4, -20, -2, 0.5, fit.coef["x"], 1.5, 3, 20, 1e4]:
        assert (pvalue(b) > 0.1) == any(lower < b < upper for lower, upper in result.intervals)


@pytest.mark.parametrize("scale", [1e-150, 1e120])
def test_the_set_follows_the_units(scale):
    plain = bh.ols("y ~ a | x ~ z1 + z2", panel(0), vcov="HC1").anderson_rubin()
    data = panel(0).assign(x=lambda d: (d.x + 1e5) * scale)
    scaled = bh.ols("y ~ a | x ~ z1 + z2", data, vcov="HC1").anderson_rubin()
    assert_allclose(np.array(scaled.intervals) * scale, plain.intervals, 1e-9)


def test_several_endogenous_terms_have_a_test_and_no_intervals():
    result = bh.ols("y ~ a | x + q ~ z1 + z2 + z3", panel(0)).anderson_rubin()
    assert result.pvalue == pytest.approx(
        bh.ols("y ~ a + z1 + z2 + z3", panel(0)).test("z1, z2, z3").pvalue
    )
    with pytest.raises(bh.BetahatError, match="one endogenous term"):
        _ = result.intervals
    with pytest.raises(bh.BetahatError, match="no instruments"):
        bh.ols("y ~ a", panel(0)).anderson_rubin()


@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}, {"cluster": "state"}], ids=str)
@pytest.mark.parametrize(("endogenous", "effects"), [("x", ()), ("x + q", ("unit", "period"))])
def test_liml_is_the_k_class_at_the_least_eigenvalue(endogenous, effects, options, tmp_path):
    instruments = "z1 + z3 + lat + lon + judge"
    parts = ["u + y ~ a", " + ".join(effects), f"{endogenous} ~ {instruments}"]
    data = panel(3).dropna()
    fits = bh.ols(" | ".join(filter(None, parts)), data, weights="w", method="liml", **options)
    book = Textbook(data, "a", endogenous, instruments, effects, "w")
    Y, Z = np.column_stack([book.y, book.E]), np.hstack([book.W, book.Z])
    k = eigh(Y.T @ residuals_of(Y, book.W), Y.T @ residuals_of(Y, Z))[0][0]
    weighted = book.X - k * residuals_of(book.X, Z)
    bread = np.linalg.inv(weighted.T @ book.X)
    beta = bread @ weighted.T @ book.y
    covariance = book.covariance(book.projected, book.y - book.X @ beta, bread, **options)[0]
    fits.save(tmp_path / "fits.json")
    for fit in (fits["y"], bh.load(tmp_path / "fits.json")["y"]):
        assert_allclose(fit.coef[book.names], beta, 1e-9)
        assert_allclose(fit.se[book.names], np.sqrt(covariance.diagonal()), 1e-9)
        assert str(fit).startswith("Limited-information")


def test_liml_takes_more_rows_and_needs_instruments():
    formula, data = "y ~ a | x ~ z1 + z2 + judge", panel(0)
    updated = bh.ols(formula, data[:80], method="liml").update(data[80:])
    assert_allclose(updated.tidy(), bh.ols(formula, data, method="liml").tidy(), 1e-10)
    exact = "y ~ a | x ~ z1"
    assert_allclose(bh.ols(exact, data, method="liml").tidy(), bh.ols(exact, data).tidy())
    with pytest.raises(bh.BetahatError, match="needs instruments"):
        bh.ols("y ~ a", data, method="liml")


@pytest.mark.parametrize(
    ("right", "options", "said"),
    [
        ("x ~ lat + lon", {}, "the first-stage F is under 10 .* The interval of"),
        ("x ~ lat + lon", {"vcov": "HC1"}, "the effective F is under 10"),
        ("x + q ~ z2 + lat", {}, "the conditional F is under 10 .* The test of"),
        ("x ~ lat + lon", {"vcov": "Conley", "coords": ("lat", "lon"), "cutoff": 9e3}, "be judged"),
        ("x ~ z1 + z2", {"method": "liml", "cluster": "judge"}, "'CR2', under method='2sls'"),
    ],
)
def test_the_summary_names_the_deciding_f_and_a_remedy_that_works(right, options, said):
    assert re.search(said, " ".join(str(bh.ols(f"y ~ a | {right}", panel(0), **options)).split()))


def test_anderson_rubin_says_why_it_has_no_answer(tmp_path):
    fit = bh.ols("y ~ a | x ~ z1 + z2 + z3", panel(0), cluster="g")
    with pytest.warns(bh.BetahatWarning, match="too few rows, clusters or periods"):
        assert np.isnan(fit.anderson_rubin().pvalue)
    fit.save(tmp_path / "fit.json")
    with pytest.raises(bh.BetahatError, match=r"anderson_rubin\(\) needs the rows"):
        bh.load(tmp_path / "fit.json").anderson_rubin()


@pytest.mark.filterwarnings("error")
def test_a_perfect_first_stage_has_a_bounded_set():
    data = panel(0).assign(x=lambda d: d.z1)
    fit = bh.ols("y ~ a | x ~ z1 + z2", data.assign(y=data.x + data.e), vcov="HC1")
    ((lower, upper),) = fit.anderson_rubin().intervals
    assert 0 < lower < fit.coef["x"] < upper < 2
