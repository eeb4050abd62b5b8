"""Wald tests against exact rationals, and what they do with awkward restrictions."""

import dataclasses

import numpy as np
import pytest
from inference_oracle import SCENARIOS, close, every_scenario, floats, roots_of_diagonal, table
from rationals import matrix

import betahat as bh


def spelled(restrictions, targets, names):
    return ", ".join(
        " + ".join(f"{float(weight)!r} * `{name}`" for weight, name in zip(row, names, strict=True))
        + f" = {float(target)!r}"
        for row, target in zip(restrictions, targets, strict=True)
    )


def check(scenario, restrictions, targets, **options):
    exact, exact_rows = scenario.exact, matrix(restrictions)
    result = scenario.fit(**options).test(spelled(restrictions, targets, exact.names))
    assert result.df == len(restrictions)
    assert result.fstat == close(exact.wald(exact_rows, targets, **options))
    errors = roots_of_diagonal(exact_rows * exact.cov(**options) * exact_rows.transpose())
    assert result.se == close(errors)
    assert result.estimates == close(floats((exact_rows * exact.coef).entries()))


@every_scenario
@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}, {"cluster": ["firm"]}], ids=str)
def test_random_restrictions(scenario, options):
    rng, exact = np.random.default_rng(1), scenario.exact
    for count in (1, 2, exact.k):
        check(scenario, np.eye(exact.k)[-count:], np.zeros(count), **options)
        check(scenario, rng.normal(size=(count, exact.k)), rng.normal(size=count), **options)


@pytest.mark.parametrize("options", [{}, {"vcov": "HC3"}], ids=str)
@pytest.mark.parametrize("years", [[2010], [2010, 2011], [2009, 2010, 2011, 2012]], ids=str)
def test_a_raw_cubics_value_in_some_years(years, options):
    powers = np.array(years, float)[:, None] ** np.arange(4)
    check(SCENARIOS["cubic"], powers, np.full(len(years), -0.5), **options)


@every_scenario
def test_one_term_gives_its_t_test(scenario):
    fit = scenario.fit(cluster="firm")
    for name in scenario.exact.names:
        result = fit.test(f"`{name}`")
        assert (result.fstat, result.pvalue) == close((fit.tvalue[name] ** 2, fit.pvalue[name]))
        assert result.df_resid == scenario.exact.data.firm.nunique() - 1


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("x = 0, x = 0", "x"),
        ("x = z, z = 1, x = 1", "x = z = 1"),
        ("0.1*x + 0.2*z = 0.3, 0.3*x + 0.6*z = 0.9", "x + 2*z = 3"),
        ("x = 0, x + 1e-30*z = 0", "x, z"),
        ("x/3 = z, x = 3*z, Intercept = 2", "x = 3*z, Intercept = 2"),
    ],
)
def test_redundant_restrictions_count_once(text, same):
    fit = SCENARIOS["plain"].fit()
    result, want = fit.test(text), fit.test(same)
    assert (result.df, result.fstat) == close((want.df, want.fstat))


def test_terms_far_apart_in_scale_stay_two_restrictions():
    fit = bh.ols("y ~ huge + tiny", table())
    result = fit.test("huge + tiny = 0, huge = tiny")
    assert (result.df, result.fstat) == close((2, fit.fstat))


@pytest.mark.parametrize("text", ["x = 0, x = 1", "x = z, z = 1, x = 1.000001"])
def test_contradictions_are_refused(text):
    with pytest.raises(bh.BetahatError, match="contradicts"):
        SCENARIOS["plain"].fit().test(text)


def test_an_aliased_term_is_refused():
    with pytest.raises(bh.BetahatError, match=r"'total' has no coefficient.*x \+ z"):
        SCENARIOS["aliased"].fit().test("x + total = 0")


def test_the_least_norm_is_a_restriction_already():
    shortest = SCENARIOS["aliased"].fit(singular="min_norm")
    result, want = shortest.test("x, z, total"), SCENARIOS["aliased"].fit().test("x, z")
    assert (result.df, result.fstat) == close((2, want.fstat))
    assert shortest.test("total").fstat == close(shortest.tvalue["total"] ** 2)
    with pytest.raises(bh.BetahatError, match="follows from the choice of the least norm"):
        shortest.test("x + z = total")
    with pytest.raises(bh.BetahatError, match="contradicts the choice of the least norm"):
        shortest.test("x + z = total + 1")


def test_more_restrictions_than_the_clusters_can_test():
    fit = bh.ols("y ~ x + z + year", table(), cluster="g")
    assert fit.test("x, z").fstat > 0
    with pytest.warns(bh.BetahatWarning, match="no inverse"):
        assert np.isnan(fit.test("x, z, year").pvalue)


def test_degenerate_fits():
    perfect = bh.ols("total ~ x + z + year", table())
    assert np.isnan(perfect.test("x = z = 1, year = 0").fstat)
    assert perfect.test("x = 1.0001").pvalue == 0
    assert np.isnan(bh.ols("y ~ x + z", table()[:3]).test("x").fstat)
    assert bh.ols("y ~ huge", table()).test("huge = 1e300").pvalue == 0
    assert bh.ols("y ~ x + z", table()).test("x = 1e300, z = 0").pvalue == 0


def test_the_result_reads_well_and_cannot_change():
    result = SCENARIOS["plain"].fit(vcov="HC1").test("x = z + 1, 2*x = 2*z + 2")
    lines = repr(result).splitlines()
    assert lines[0].startswith("F(1, 45) = ")
    assert lines[4].startswith("x - z = 1 ")
    assert lines[-2:] == [
        "Restrictions: only 1 of the 2 are independent.",
        "Covariance: heteroskedasticity-robust (HC1, times n / (n - K)).",
    ]
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.fstat = 0
