"""ANOVA and the comparison of fits, against exact differences of nested regressions."""

import numpy as np
import pandas as pd
import pytest
from inference_oracle import SCENARIOS, ExactFit, Scenario, close, every_scenario, in_batches, table
from rationals import to_float

import betahat as bh

COVARIANCES = pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}], ids=str)


def exact_table(exact, type, **options):
    rows, everything = [], list(range(exact.all_columns.ncols()))
    variables = {term: {str(factor) for factor in term.factors} for term in exact.terms}
    for term, own in exact.terms.items():
        if str(term) in ("1", "ones"):
            continue
        above = [
            j for other, at in exact.terms.items() if variables[term] < variables[other] for j in at
        ]
        larger = (
            everything[: own[-1] + 1] if type == 1 else [j for j in everything if j not in above]
        )
        rows.append(exact.gain([j for j in larger if j not in own], larger, **options))
    return np.array([*rows, (exact.n - exact.k, to_float(exact.rss), np.nan)])


def numbers(frame):
    return frame[["df", "sum_sq", "fstat"]].to_numpy()


@COVARIANCES
@pytest.mark.parametrize("type", [1, 2])
@pytest.mark.parametrize(
    "scenario",
    [s for name, s in SCENARIOS.items() if name != "huge"]
    + [Scenario(f"y ~ {terms}") for terms in ("g * h * x", "g + g:h", "g:h", "0 + x + g * cell")]
    + [Scenario("steep ~ z * h + x"), Scenario("vast ~ huge + g"), Scenario("y ~ C(g) + x + g")],
    ids=lambda scenario: scenario.formula,
)
def test_sums_of_squares_are_exact(scenario, type, options):
    want = exact_table(scenario.exact, type, **options)
    assert numbers(scenario.fit(**options).anova(type)) == close(want)
    if scenario.exact.k < scenario.exact.all_columns.ncols():
        assert numbers(scenario.fit(singular="min_norm", **options).anova(type)) == close(want)


@COVARIANCES
@pytest.mark.parametrize("type", [1, 2])
@pytest.mark.parametrize(
    "terms", ["x + h + C(level) + z", "0 + C(level) + x", "C(pair) + C(level) + x"]
)
def test_a_large_factor_among_other_terms(terms, type, options):
    rng, level = np.random.default_rng(5), np.arange(150) % 70
    x, y, z = rng.integers(-20, 20, (3, 150))
    data = pd.DataFrame({"x": x, "y": y, "z": z, "level": level, "pair": level // 35})
    data["h"] = rng.choice(list("uv"), 150)
    scenario = Scenario(f"y ~ {terms}")
    want = exact_table(ExactFit(scenario.formula, data), type, **options)
    assert numbers(scenario.fit(data, **options).anova(type)) == close(want)


def test_the_table_is_labelled_and_needs_no_rows(tmp_path):
    fit = bh.ols("y ~ g * x", table())
    fit.save(tmp_path / "fit.json")
    result = bh.load(tmp_path / "fit.json").anova("II")
    pd.testing.assert_frame_equal(result, fit.anova(2))
    assert list(result.index) == ["g", "x", "g:x", "Residuals"]
    assert list(result.columns) == ["df", "sum_sq", "mean_sq", "fstat", "pvalue"]
    assert result.mean_sq["Residuals"] == close(fit.sigma**2)
    with pytest.raises(bh.BetahatError, match="type=4 is not known"):
        fit.anova(4)


@COVARIANCES
@pytest.mark.parametrize("type", [1, 2])
def test_degenerate_fits(type, options):
    perfect = bh.ols("total ~ x + z + year", table(), **options).anova(type)
    assert perfect.fstat.to_numpy() == close([np.inf, np.inf, np.nan, np.nan])
    assert bh.ols("y ~ x + z", table()[:3], **options).anova(type).fstat.isna().all()
    assert list(bh.ols("y ~ 1", table(), **options).anova(type).index) == ["Residuals"]
    assert list(bh.ols("y ~ C(ones) + x", table(), **options).anova(type).df) == [0, 1, 46]
    arrays = bh.ols(X=table()[["x", "z"]].to_numpy(), y=table().y, **options).anova(type)
    named = bh.ols("late + y ~ x + z", table(), **options)["y"].anova(type)
    assert numbers(arrays) == close(numbers(named))


@COVARIANCES
@every_scenario
def test_compare_with_the_last_term_left_out(scenario, options):
    exact = scenario.exact
    term = next(term for term in reversed(exact.terms) if str(term) not in ("holed", "1"))
    smaller = Scenario(f"{scenario.formula} - {term}", scenario.options)
    result = bh.compare(smaller.fit(**options), scenario.fit(**options))
    everything = list(range(exact.all_columns.ncols()))
    rest = [j for j in everything if j not in exact.terms[term]]
    assert numbers(result)[1] == close(exact.gain(rest, everything, **options))


@COVARIANCES
@pytest.mark.parametrize("weights", [None, "some", "heavy"])
@pytest.mark.parametrize(
    ("smaller", "larger", "same"),
    [
        ("y ~ x", "y ~ poly(x, 2)", "y ~ x + I(x**2)"),
        ("y ~ year + I(year**2)", "y ~ poly(year, 3)", "y ~ year + I(year**2) + I(year**3)"),
        ("y ~ poly(year, 2)", "y ~ year + I(year**2) + I(year**3)", "y ~ poly(year, 3)"),
        ("y ~ total", "y ~ x + z", "y ~ total + x"),
        ("y ~ 1", "y ~ 0 + g", "y ~ g"),
        ("y ~ 0 + x", "y ~ center(x)", "y ~ x"),
        ("y ~ C(g, contr.sum)", "y ~ g * h", "y ~ C(g, contr.sum) * h"),
        ("y ~ z + offset(x)", "y ~ z + x", "y ~ z + x + offset(x)"),
        ("vast ~ huge", "vast ~ x + z", "vast ~ huge + z"),
    ],
)
def test_compare_decides_by_the_data_where_names_differ(smaller, larger, same, weights, options):
    options = options | {"weights": weights}
    small = bh.ols(smaller, in_batches(table()), **options)
    result = bh.compare(small, bh.ols(larger, table(), **options))
    want = bh.compare(small, bh.ols(same, table(), **options))
    assert result.to_numpy() == close(want.to_numpy())


def test_compare_takes_arrays_and_loaded_fits_in_any_order(tmp_path):
    X, y = table()[["x", "z", "year"]].to_numpy(), table().y.to_numpy()
    larger = bh.ols(X=X, y=y)
    assert bh.compare(larger, bh.ols(X=X[:, 1:], y=y)).fstat.iloc[1] == close(
        larger.tvalue["x1"] ** 2
    )
    bh.ols(X=X[::-1, :2], y=y[::-1]).save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert bh.compare(loaded, larger).pvalue.iloc[1] == close(larger.pvalue["x3"])
    with pytest.raises(bh.BetahatError, match="needs the rows"):
        bh.compare(loaded, bh.ols(X=X[:, ::-1], y=y))


def test_compare_of_one_model_in_two_forms_tests_nothing():
    result = bh.compare(bh.ols("y ~ g", table()), bh.ols("y ~ 0 + g", table()))
    assert numbers(result)[1] == close([0, 0, np.nan])


def changed(column, value):
    return table().assign(**{column: table()[column].where(table().index != 4, value)})


@pytest.mark.parametrize(
    ("smaller", "larger", "message"),
    [
        (("y ~ x", table()), ("y ~ x + holed", table()), "different rows: 48 and 41"),
        (("y ~ x", table()[1:]), ("y ~ x + z", table()[:-1]), "both have 47"),
        (("y ~ x", table()), ("y ~ x + z", changed("y", table().y[4] + 1e-6)), "other values"),
        (("y ~ x", table()), ("y ~ x + z", changed("x", table().x[4] + 1e-4)), "other values"),
        (
            ("y ~ x", table()),
            ("y ~ x + z", table().assign(y=table().y.to_numpy()[::-1])),
            "responses",
        ),
        (("y ~ x", table()), ("late ~ x + z", table()), "different responses"),
        (("y ~ x + year", table()), ("y ~ x + z + g", table()), "Look at 'year'"),
        (("y ~ x", table()), ("y ~ 0 + x + z + year", table()), "Look at 'Intercept'"),
        (("y ~ log(year)", table()), ("y ~ poly(year, 2)", table()), "do not span"),
        (("y ~ x + offset(year)", table()), ("y ~ x + z", table()), "offsets differ"),
    ],
)
def test_compare_refuses(smaller, larger, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.compare(bh.ols(*smaller), bh.ols(*larger))


def test_compare_refuses_other_weights_and_other_objects():
    fit = bh.ols("y ~ x", table(), weights="w")
    with pytest.raises(bh.BetahatError, match="different weights"):
        bh.compare(fit, bh.ols("y ~ x + z", table()))
    shuffled = table().assign(w=table().w.to_numpy()[::-1])
    with pytest.raises(bh.BetahatError, match="different rows"):
        bh.compare(fit, bh.ols("y ~ x + z", shuffled, weights="w"))
    for fits in ([fit], [fit, "y ~ x + z"]):
        with pytest.raises(bh.BetahatError, match="two or more fits"):
            bh.compare(*fits)
