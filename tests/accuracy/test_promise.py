"""Against exact rationals: the promise holds, and `digits` never overstates."""

import numpy as np
import pytest
from random_designs import hard_problem, with_ones
from rationals import exact_fit

import betahat as bh

pytestmark = pytest.mark.filterwarnings("error", "ignore::betahat.BetahatWarning")


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_digits_never_overstate(kernel, first):
    for seed in range(first, first + 100):
        X, y, weights, intercept = hard_problem(seed)
        fit = bh.ols(X=X, y=y, weights=weights, intercept=intercept)
        error = exact_fit(with_ones(X, intercept), y, weights).error_of(fit.coef, fit.se)
        assert error <= 10.0**-fit.digits, seed


@pytest.mark.parametrize("condition", range(10))
@pytest.mark.parametrize("offset", [0, 1e3])
@pytest.mark.parametrize("scale", [1, 1e160, 1e-170])
def test_promise_holds_up_to_a_condition_of_1e9(kernel, condition, offset, scale):
    rng = np.random.default_rng(condition)
    rotation = np.linalg.qr(rng.standard_normal((4, 4)))[0]
    X = (rng.standard_normal((300, 4)) * np.logspace(0, -condition, 4)) @ rotation
    y = (X.sum(1) + rng.standard_normal(300) + 1e6 * offset) * scale
    X = (X + offset) * scale
    fit = bh.ols(X=X, y=y)
    assert exact_fit(with_ones(X), y).error_of(fit.coef, fit.se) <= 1e-12
    assert fit.digits >= 12


@pytest.mark.parametrize("layout", ["repeat", "tile"])
def test_rounding_errors_of_repeated_values_do_not_pile_up(kernel, layout):
    for seed in (23, 52, 82, 257):
        X, y, _, intercept = hard_problem(seed, rows=16)
        rows = np.arange(16).repeat(20_000) if layout == "repeat" else np.tile(range(16), 20_000)
        fit = bh.ols(X=X[rows], y=y[rows], intercept=intercept)
        exact = exact_fit(with_ones(X, intercept), y, repeats=20_000)
        assert exact.error_of(fit.coef, fit.se) <= 10.0**-fit.digits, seed


def test_any_split_into_batches_gives_the_same_fit(kernel):
    for seed in range(40):
        X, y, weights, intercept = hard_problem(seed, rows=60, most_condition=7)
        columns = {f"x{j}": column for j, column in enumerate(X.T)}
        formula = f"y ~ {int(intercept)} + {' + '.join(columns)}"
        columns |= {"y": y, "w": np.ones(60) if weights is None else weights}
        cuts = [0, *np.sort(np.random.default_rng(seed).integers(0, 61, 6)), 60]
        pieces = [
            {name: column[start:stop] for name, column in columns.items()}
            for start, stop in zip(cuts, cuts[1:], strict=False)  # noqa: RUF007
        ]
        fit = sum(bh.moments(formula, piece, weights="w") for piece in pieces).fit()
        error = exact_fit(with_ones(X, intercept), y, weights).error_of(fit.coef, fit.se)
        assert error <= 10.0**-fit.digits <= 1e-9, seed


@pytest.mark.parametrize("correlation", [0, 1e4])
def test_any_thread_count_gives_the_same_bits(kernel, correlation):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((700_000, 3)) + correlation * rng.standard_normal((700_000, 1))
    y = X.sum(1) + rng.standard_normal(len(X))
    fits = [bh.ols(X=X, y=y, vcov="HC1", threads=threads) for threads in (1, 2, 5)]
    assert len({fit.coef.values.tobytes() + fit.se.values.tobytes() for fit in fits}) == 1


@pytest.mark.parametrize("columns", [70, 130])
def test_wide_designs_keep_the_promise(kernel, columns):
    rng = np.random.default_rng(columns)
    X = rng.integers(-9, 9, (400, columns)).astype(float)
    if columns == 70:
        X[:, 40] = X[:, 3] * 1e7 + rng.integers(0, 2, 400)
    y = X[:, :30].sum(1) * 20 + rng.integers(-2, 3, 400)
    fit = bh.ols(X=X, y=y)
    assert exact_fit(with_ones(X), y).error_of(fit.coef, fit.se) <= 10.0**-fit.digits <= 1e-12


def test_a_column_of_ones_keeps_the_digits_of_an_intercept(kernel):
    rng = np.random.default_rng(0)
    X = with_ones(1.7e9 + np.arange(50.0))
    y = 1e13 + 0.3 * np.arange(50) + rng.standard_normal(50)
    fit = bh.ols(X=X * [0.1, 1], y=y, intercept=False)
    assert exact_fit(X * [0.1, 1], y).error_of(fit.coef, fit.se) <= 1e-14
    assert fit.r2 == pytest.approx(bh.ols(X=X[:, 1], y=y).r2, rel=1e-13)


def test_digits_and_a_warning_tell_of_a_design_past_the_promise():
    rng = np.random.default_rng(0)
    a = rng.standard_normal(40)
    X, y = np.column_stack([a, a + 3e-13 * rng.standard_normal(40)]), rng.standard_normal(40)
    with pytest.warns(bh.BetahatWarning, match="digits of the fit are certain"):
        fit = bh.ols(X=X, y=y)
    assert exact_fit(with_ones(X), y).error_of(fit.coef, fit.se) <= 10.0**-fit.digits
    assert 2 < fit.digits < 8


def test_a_product_that_underflows_is_refused_but_a_stored_column_is_not():
    x, y = np.arange(1.0, 9), np.sin(np.arange(8)) * 1e-158
    with pytest.raises(bh.BetahatError, match=r"'I\(x \*\* 2\)' is below 1e-290"):
        bh.ols("y ~ I(x^2)", {"x": x * 1e-158, "y": y})
    fit = bh.ols(X=x * 1e-300, y=y)
    assert exact_fit(with_ones(x * 1e-300), y).error_of(fit.coef, fit.se) < 1e-12
