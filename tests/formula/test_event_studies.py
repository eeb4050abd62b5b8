"""i(t, d, ref=) equals dummies made by hand, and its terms can be tested and plotted as one."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh

pytestmark = pytest.mark.filterwarnings("error::betahat.BetahatWarning")


def panel(units=24, years=6):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(units * years, 2)), columns=["y", "x"])
    data["unit"], data["year"] = np.divmod(np.arange(len(data)), years)
    data["treated"], data["region"] = data.unit < 10, rng.choice(list("nesw"), len(data))
    data["since"] = data.year - 3.0
    data["coded"] = data.since.where(data.treated, -1000)
    return data.assign(**{f"d{t}": 1.0 * data.treated * (data.year == t) for t in range(years)})


DATA = panel()
FIT = bh.ols(
    "y ~ i(since, treated, ref=-1) + region * x + I(x^2) | unit + year", DATA, cluster="unit"
)


@pytest.mark.parametrize(
    ("term", "dummies"),
    [
        ("i(since, treated, ref=-1)", "d0 + d1 + d3 + d4 + d5"),
        ("i(since, d=treated, ref=[-3, -1])", "d1 + d3 + d4 + d5"),
        ("i(coded, treated, ref=-1)", "d0 + d1 + d3 + d4 + d5"),
        ("i(coded, treated, ref=[-1, -1000])", "d0 + d1 + d3 + d4 + d5"),
        ("i(coded, ref=[-1, -1000])", "d0 + d1 + d3 + d4 + d5"),
        ("i(clip(since, -2, 1), unit < 10, ref=-1)", "I(d0 + d1) + d3 + I(d4 + d5)"),
        ("i(since, treated, ref=-1):x", "d0:x + d1:x + d3:x + d4:x + d5:x"),
    ],
)
@pytest.mark.parametrize("rest", ["| unit + year", "+ 0 + C(year)"])
def test_it_equals_dummies_from_any_batches_and_when_saved(term, dummies, rest, tmp_path):
    want = bh.ols(f"y ~ {dummies} {rest}", DATA, cluster="unit")
    batches = [DATA[::-1][at : at + 40] for at in range(0, len(DATA), 40)]
    bh.ols(f"y ~ {term} {rest}", iter(batches), cluster="unit").save(tmp_path / "fit.json")
    got = bh.load(tmp_path / "fit.json")
    assert_allclose(got.tidy(), want.tidy(), rtol=1e-8)
    assert_allclose(got.predict(DATA), want.fitted(), rtol=1e-8)
    assert_allclose(got.predict(DATA.loc[4].to_dict()), want.fitted()[4], rtol=1e-8)


def test_names_are_short_and_in_order():
    assert list(FIT.coef.index[:5]) == [f"since[{t}]:treated" for t in (-3, -2, 0, 1, 2)]
    assert list(bh.ols("y ~ i(region)", DATA).coef.index[1:]) == [f"region[{r}]" for r in "nsw"]
    assert_allclose(bh.ols("y ~ i(region, x)", DATA).coef, bh.ols("y ~ region:x", DATA).coef)


def test_it_works_wherever_terms_do(tmp_path):
    formula = "y ~ treated + i(coded, treated, ref=-1)"
    want = bh.ols("y ~ treated + d0 + d1 + d3 + d4 + d5", DATA)
    assert_allclose(bh.moments(f"{formula} + x", DATA).fit(formula).coef, want.coef)
    assert_allclose(bh.cross_validate(formula, DATA).mse, bh.cross_validate(want.formula, DATA).mse)
    fit = bh.ols(formula, DATA)
    assert_allclose(fit.anova().fstat.iloc[1], want.test("d*").fstat)
    fit.report(tmp_path / "report.html")
    assert "coded[-3]:treated" in (tmp_path / "report.html").read_text()
    groups = bh.ols_by("y ~ i(since, x, ref=[-1, 0])", DATA, "treated")
    assert_allclose(groups.coef.loc[True], bh.ols(groups[True].formula, DATA[DATA.treated]).coef)


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("i(since, treated, ref=9)", "reference level 9"),
        ("i(since, region)", "holds text"),
        ("log(i(since))", "several columns"),
        ("i(since, ref=0) + i(since, ref=1)", "Two terms both have"),
    ],
)
def test_refusals(terms, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols(f"y ~ {terms}", DATA)


BEFORE = "since[-3]:treated, since[-2]:treated"
REGIONS = "region[T.n], region[T.s], region[T.w]"


@pytest.mark.parametrize(
    ("asked", "spelled"),
    [
        ("region", REGIONS),
        ("x:region", REGIONS.replace("]", "]:x")),
        (["region", "x = 1"], f"{REGIONS}, x = 1"),
        (FIT.coef.index[:2], BEFORE),
        ("since[-*", BEFORE),
        (r"^since\[-", BEFORE),
        (re.compile("-"), BEFORE),
        ("since", ", ".join(FIT.coef.index[:5])),
        ("i(since,treated,ref=-1)", ", ".join(FIT.coef.index[:5])),
        ("treated:since[0] = x:region[T.n]", "since[0]:treated = region[T.n]:x"),
    ],
    ids=str,
)
def test_a_term_a_list_or_a_pattern_is_tested(asked, spelled):
    assert FIT.test(asked) == FIT.test(spelled)


@pytest.mark.parametrize("asked", ["regio", "region*x", "nothing*", [], re.compile("zz"), "^(", 3])
def test_what_names_no_coefficient_is_refused(asked):
    with pytest.raises(bh.BetahatError):
        FIT.test(asked)


def test_the_plot_has_the_periods_the_intervals_and_the_reference():
    pytest.importorskip("matplotlib")
    fit = bh.ols("y ~ i(coded, treated, ref=-1) | unit + year", DATA)
    (axes,) = fit.plot("event", level=0.9).axes
    assert [tick.get_text() for tick in axes.get_xticklabels()] == list(map(str, range(-3, 3)))
    estimates, reference = (dots.get_offsets() for dots in axes.collections)
    assert_allclose(estimates, np.column_stack([[-3, -2, 0, 1, 2], fit.coef]))
    assert_allclose(reference, [[-1, 0]])
    assert_allclose(axes.lines[-1].get_ydata().reshape(-1, 3)[:, :2], fit.confint(0.9))
    assert len(FIT.plot("event", term="region").axes[0].get_xticks()) == 4
    with pytest.raises(bh.BetahatError, match=r"i\(t, treated"):
        bh.ols("y ~ x", DATA).plot("event")
