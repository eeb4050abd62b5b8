"""Adding moments, and updating a fit, equal one fit on all the rows, or are refused."""

import numpy as np
import pandas as pd
import pytest
from rationals import exact_fit
from saved_models import MODELS, table

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
DATA = table()
MERGEABLE = ["plain", "mean", "factors", "labels", "weights", "cubic", "scales", "no intercept"]
MERGEABLE += ["aliased", "min_norm", "exact"]


def assert_same(fit, whole):
    assert list(fit.coef.index) == list(whole.coef.index)
    assert (fit.nobs, fit.dropped, fit.aliased) == (whole.nobs, whole.dropped, whole.aliased)
    error = (fit.coef - whole.coef).abs() - 2e-12 * (whole.coef.abs() + whole.se)
    assert not (error > 0).any()
    np.testing.assert_allclose(fit.se, whole.se, rtol=2e-12)
    np.testing.assert_allclose([fit.r2, fit.loglik], [whole.r2, whole.loglik], 1e-11, 1e-15)


def assert_parts_equal_whole(formula, parts, whole, singular="drop", **options):
    whole = bh.ols(formula, whole, singular=singular, **options)
    total = sum(bh.moments(formula, part, **options) for part in parts)
    assert (total.nobs, total.dropped) == (whole.nobs, whole.dropped)
    assert_same(total.fit(singular=singular), whole)
    fit = bh.ols(formula, parts[0], singular=singular, **options)
    for part in parts[1:]:
        fit = fit.update(part)
    assert_same(fit, whole)


@pytest.mark.parametrize("name", MERGEABLE)
@pytest.mark.parametrize("first", [1, 7, 50])
def test_levels_arrive_late_and_the_reference_last(name, first):
    formula, options = MODELS[name]
    data = DATA.sort_values(["g", "n", "size", "code"], ascending=False)
    parts = [data[:first], data[first:first], data[first:100], data[100:]]
    assert_parts_equal_whole(formula, parts, data, **options)


def test_parts_of_any_scale_and_offset():
    parts = [DATA[:40].assign(x=DATA.x * 1e-170), DATA[40:80].assign(x=0.0, z=DATA.z + 1e9)]
    parts.append(DATA[80:].assign(x=DATA.x * 1e160))
    assert_parts_equal_whole("y ~ x + z + g", parts, pd.concat(parts))


@pytest.mark.parametrize("blank", [np.nan, None])
@pytest.mark.parametrize("column", ["x", "g", "y"])
def test_a_part_in_which_a_column_has_no_value(column, blank):
    formula, empty = "y ~ x + g", DATA[10:15].assign(**{column: blank})
    whole = bh.ols(formula, DATA)
    some, none = bh.moments(formula, DATA), bh.moments(formula, empty)
    for fit in ((some + none).fit(), (none + some).fit(), whole.update(empty)):
        assert fit.dropped[f"missing {column}"] == 5 + (column == "y")
        np.testing.assert_allclose(fit.tidy(), whole.tidy(), rtol=1e-9)
    with pytest.raises(bh.BetahatError, match="No row is left"):
        none.fit()


@pytest.mark.parametrize("order", [1, -1])
def test_text_in_one_part_and_a_category_in_the_next(order):
    parts = [DATA[DATA.g < "c"], DATA[DATA.g >= "c"].astype({"g": "category"})][::order]
    assert_parts_equal_whole("y ~ x * g", parts, DATA)


def test_a_reference_level_that_the_first_part_lacks():
    formula = "y ~ x + C(g, Treatment('c'))"
    total = bh.moments(formula, DATA[DATA.g < "c"]) + bh.moments(formula, DATA[DATA.g >= "c"])
    assert_same(total.fit(), bh.ols(formula, DATA))


def test_transforms_with_a_given_state():
    formula = (
        "y ~ scale(x, center=1, scale=2) + poly(z, 3, raw=True)"
        " + bs(w, knots=[1], lower_bound=0, upper_bound=2)"
    )
    assert_parts_equal_whole(formula, [DATA[:50], DATA[50:]], DATA)


def test_several_responses_and_a_narrower_formula():
    total = sum(bh.moments("y + y2 ~ x + z + g", part) for part in (DATA[:50], DATA[50:]))
    whole = bh.ols("y + y2 ~ x + z + g", DATA)
    assert_same(total.fit()["y"], whole["y"])
    assert total.fit()["y2"].nobs == whole["y"].nobs < whole["y2"].nobs
    assert_same(bh.ols("y + y2 ~ x + z + g", DATA[:50])["y2"].update(DATA[50:]), whole["y2"])
    assert_same(total.fit("y ~ z + g"), bh.ols("y ~ z + g", DATA))


@pytest.mark.parametrize("intercept", [True, False])
def test_arrays(intercept, tmp_path):
    X, y, w = DATA[["x", "z"]].to_numpy(), DATA.y.to_numpy(), DATA.w.to_numpy()
    early, late = ({"X": X[s], "y": y[s], "weights": w[s]} for s in (slice(50), slice(50, None)))
    whole = bh.ols(X=X, y=y, weights=w, intercept=intercept)
    total = bh.moments(**early, intercept=intercept) + bh.moments(**late, intercept=intercept)
    assert_same(total.fit(), whole)
    np.testing.assert_allclose(total.fit().predict(X), whole.predict(X), rtol=1e-10)
    bh.ols(**early, intercept=intercept).save(tmp_path / "model.json")
    assert_same(bh.load(tmp_path / "model.json").update(**late), whole)


@pytest.mark.parametrize("reach", [1, 1e2, 1e4, 1e6, 1e8, 1e10, 1e13])
@pytest.mark.parametrize("on_the_plane", [True, False])
def test_digits_stay_honest_when_new_rows_swamp_fast_products(reach, on_the_plane):
    rng = np.random.default_rng(5)
    X = rng.normal(size=(300, 3))
    X[290:, :2] += reach * rng.normal(size=(10, 1))
    y = X @ [1, 2, 3] + rng.normal(size=300)
    y[290:] = X[290:] @ [1, 2, 3] if on_the_plane else y[290:] + reach * rng.normal(size=10)
    old, new = {"X": X[:290], "y": y[:290]}, {"X": X[290:], "y": y[290:]}
    exact, first = exact_fit(np.column_stack([np.ones(300), X]), y), bh.ols(**old)
    assert first.model.moments.relative_rounding > 1e-20
    added = (bh.moments(**old) + bh.moments(**new)).fit()
    assert exact.error_of(added.coef, added.se) <= 10.0**-added.digits
    try:
        updated = first.update(**new)
    except bh.BetahatError as error:
        assert reach > 1e6 and "always exact" in str(error)
    else:
        assert exact.error_of(updated.coef, updated.se) <= 10.0**-updated.digits
        assert updated.digits >= 12 or reach > 1


def test_adding_changes_neither_side():
    first = bh.moments("y ~ x + g", DATA[:50])
    before = first.fit().tidy()
    first + bh.moments("y ~ x + g", DATA[50:])
    first.dropped.clear()
    assert first.fit().tidy().equals(before) and first.dropped == {"missing y": 1}
    assert "'y ~ x + g' on 49 rows" in repr(first)
    with pytest.raises(AttributeError):
        first.nobs = 3


def added(first, second, data=DATA, **options):
    return lambda: bh.moments(first, DATA) + bh.moments(second, data, **options)


@pytest.mark.parametrize(
    "call, reason",
    [
        (added("y ~ x", "y ~ z"), "formulas differ: 'y ~ x' and 'y ~ z'"),
        (added("y ~ x + z", "y ~ z + x"), "same order"),
        (added("y ~ x", "y ~ x", weights="w"), "weights=None, and the other weights='w'"),
        (added("y ~ g", "y ~ g", DATA.assign(g=1.5)), "'g' is of the kind 'text'.*'number'"),
        (added("y ~ scale(x)", "y ~ scale(x)"), r"'scale\(x\)' was learnt.*fix the state"),
        (lambda: bh.moments("y ~ .", DATA[["y", "x"]]) + bh.moments("y ~ .", DATA[["y", "z"]]),
         "'.' stands for 'x' in one part"),
        (lambda: bh.moments("y ~ x", DATA) + bh.ols("y ~ x", DATA), "not to a Fit"),
        (lambda: bh.moments("y ~ x | firm", DATA), r"Absorbed effects.*C\(firm\)"),
        (lambda: bh.moments("y ~ x", DATA, vcov="HC1"), "classical covariance only"),
        (lambda: bh.moments("y ~ x", DATA, weight="w"), "Did you mean 'weights'"),
        (lambda: bh.moments("y ~ x", DATA).fit(singular="qr"), "singular='qr' is not known"),
        (lambda: bh.ols("y ~ x", DATA, vcov="HC1").update(DATA), "HC1 covariance.*one call"),
        (lambda: bh.ols("y ~ poly(x, 2)", DATA).update(DATA), "was learnt"),
        (lambda: bh.ols("y ~ x", DATA).update(DATA[["y", "z"]]), "'x'"),
        (lambda: bh.ols("y ~ x", DATA).update(DATA.assign(x="a")), "'x' holds text"),
        (lambda: bh.ols("y ~ x", DATA).update(), r"Call update\(more\)"),
        (lambda: bh.ols("y ~ x", DATA).update(DATA, vcov="HC1"), "no option 'vcov'"),
        (lambda: bh.ols(X=DATA.x, y=DATA.y, weights=DATA.w).update(X=DATA.x, y=DATA.y), "weights="),
    ],
)  # fmt: skip
def test_what_cannot_be_exact_is_refused(call, reason):
    with pytest.raises(bh.BetahatError, match=reason):
        call()
