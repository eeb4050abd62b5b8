"""Adjusted means are predictions on a grid, and their pairs hold as a family."""

import numpy as np
import pandas as pd
import pytest
from answer_oracle import assert_answers, grid_mean, workers
from scipy import stats
from statsmodels.stats.multitest import multipletests

import betahat as bh
from betahat.inference.answers.multiplicity import range_tail

DATA = workers()
LEVELS = {"h": ["u", "v"], "k": [1, 2, 3], "flag": [False, True]}
GRID = LEVELS | {name: DATA[name].mean() for name in ("x", "z", "e", "day")}


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "firm", "vcov": "CR2"}])
@pytest.mark.parametrize(
    "terms",
    [
        "g * h + x",
        "0 + C(g, Sum) * C(k) + log(x) * flag",
        "g / x + bs(z, df=4) + offset(x * z)",
        "I(g == 'a') + I(g == 'b'):x + I(h == 'u') + days(day)",
        "g + C(k) + k:x | e ~ w",
    ],
)
def test_means_are_predictions_on_a_grid(terms, options):
    fit = bh.ols(f"y ~ {terms}", DATA, **({} if "|" in terms and "vcov" in options else options))
    assert_answers(fit.means("g"), [grid_mean(fit, **GRID, g=level) for level in "abc"], 1e-9)


def test_by_at_and_numeric_columns():
    fit = bh.ols("y ~ g * h * x + k", DATA)
    result = fit.means("g", by="h", at={"x": [1, 2]})
    expected = [grid_mean(fit, k=DATA.k.mean(), h=h, x=x, g=g) for h, x, g in result.coef.index]
    assert list(result.coef.index[:4]) == [
        ("u", 1, "a"),
        ("u", 1, "b"),
        ("u", 1, "c"),
        ("u", 2, "a"),
    ]
    assert_answers(result, expected)
    cells = result.coef
    assert result.pairs().coef["v", 2, "a - c"] == pytest.approx(cells.iloc[-3] - cells.iloc[-1])
    assert list(fit.means("k").coef.index) == [1, 2, 3]
    with pytest.raises(bh.BetahatError, match="too many to take as levels"):
        fit.means("x")


def test_computed_factors_have_levels_until_their_column_is_set():
    fit = bh.ols("y ~ g + quarter(day)", DATA)
    days = np.array(["2020-01-05", "2020-04-05", "2020-07-05", "2020-10-05"], "M8[s]")
    assert_answers(fit.means("g"), [grid_mean(fit, g=g, day=days) for g in "abc"])
    assert_answers(fit.means("quarter(day)"), [grid_mean(fit, g=[*"abc"], day=d) for d in days])
    in_july = [grid_mean(fit, g=g, day=days[2]) for g in "abc"]
    assert_answers(fit.means("g", at={"day": "2021-07-30"}), in_july)


def test_absorbed_effects_give_the_means_and_pairs_of_dummies():
    absorbed = bh.ols("y ~ g * x | firm + k", DATA, vcov="HC1").means("g")
    dummies = bh.ols("y ~ g * x + C(firm) + C(k)", DATA, vcov="HC1").means("g")
    np.testing.assert_allclose(absorbed.coef, dummies.coef, rtol=1e-9)
    assert absorbed.se.isna().all()
    pd.testing.assert_frame_equal(absorbed.pairs().tidy(), dummies.pairs().tidy(), rtol=1e-8)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_an_empty_cell_costs_only_its_own_means():
    fit = bh.ols("y ~ g * h", DATA.query("g != 'a' or h != 'v'"))
    with pytest.warns(bh.BetahatWarning, match="no estimate for 'a'.*empty cell"):
        result = fit.means("g")
    assert result.coef.isna().tolist() == [True, False, False]
    assert result.pairs().pvalue.isna().tolist() == [True, True, False]
    cells = DATA.groupby(["g", "h"]).y.mean()
    assert result.coef["c"] == pytest.approx(cells["c"].mean())


def test_a_value_where_a_term_is_undefined():
    fit = bh.ols("y ~ log(x) + bs(z, df=4)", DATA)
    with pytest.warns(bh.BetahatWarning):
        result = fit.means(["x", "z"], at={"x": [-1, 2], "z": [1, 50]})
    assert result.coef.notna().tolist() == [False, False, True, False]
    assert result.reasons[-1, 1].startswith("log(x) has no value")


def test_tukey_is_scipy_s_for_one_factor():
    result = bh.ols("y ~ C(k)", DATA).means("k").pairs()
    expected = stats.tukey_hsd(*(rows.y for _, rows in DATA.groupby("k")))
    above = np.triu_indices(3, 1)
    np.testing.assert_allclose(result.pvalue, expected.pvalue[above], rtol=1e-7)
    lower = expected.confidence_interval(0.9).low[above]
    np.testing.assert_allclose(result.confint(0.9).lower, lower, rtol=1e-7)


@pytest.mark.parametrize("df", [1, 2.5, 30, 5_000])
def test_the_range_keeps_its_digits_in_the_tail(df):
    for q in (0.1, 3, 9, 30):
        assert range_tail(q, 2, df) == pytest.approx(2 * stats.t.sf(q / 2**0.5, df), 1e-9, 0)
    for means in (3, 100):
        assert range_tail(5, means, df) == pytest.approx(
            stats.studentized_range.sf(5, means, df), 1e-7
        )


def test_holm_and_no_adjustment():
    fit = bh.ols("y ~ g + x", DATA, vcov="HC1")
    plain, holm = (fit.means("g").pairs(adjust) for adjust in ("none", "holm"))
    assert plain.pvalue["a - b"] == pytest.approx(fit.pvalue["g[T.b]"])
    np.testing.assert_allclose(holm.pvalue, multipletests(plain.pvalue, method="holm")[1])
    pd.testing.assert_frame_equal(holm.confint(0.85), plain.confint(0.95))


def test_pairs_of_slopes_are_the_interactions():
    fit = bh.ols("y ~ g * x", DATA)
    result = fit.slopes("x", by="g").pairs("none")
    assert result.tvalue["a - c"] == pytest.approx(-fit.tvalue["g[T.c]:x"])
    with pytest.raises(bh.BetahatError, match="two or more"):
        fit.slopes("x").pairs()


def test_a_loaded_model_has_means(tmp_path):
    fit = bh.ols("y ~ g * h + x + I(x ** 2)", DATA)
    fit.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert_answers(loaded.means("g"), [grid_mean(fit, **GRID, g=level) for level in "abc"])


def test_rounding_is_no_difference_in_a_perfect_fit():
    fit = bh.ols("y ~ x + g", DATA.assign(y=2 * DATA.x + (DATA.g == "a")))
    result = fit.means("g", at={"x": [1, 1]}).pairs()
    assert result.coef.tolist() == [pytest.approx(1), pytest.approx(1), 0]
    assert result.pvalue.isna().tolist() == [False, False, True]
