"""Arrays of any layout and type give the fit of their values, and bad ones a clear refusal."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import betahat as bh
from betahat.numerics import tuning

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def problem(rows=1301, columns=7):
    rng = np.random.default_rng(rows)
    X = rng.integers(0, 100, (rows, columns))
    return X, X @ rng.standard_normal(columns) + 50 * rng.standard_normal(rows)


def assert_matches_statsmodels(fit, X, y, weights=1.0):
    expected = sm.WLS(y, sm.add_constant(np.asarray(X, float)), weights).fit()
    assert_allclose(fit.coef, expected.params, rtol=1e-9)
    assert_allclose(fit.se, expected.bse, rtol=1e-10)


LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda X: X.repeat(2, 0).repeat(3, 1)[::2, ::3],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [*"dfegqihbQIHB?O", ">f8"])
def test_any_layout_and_type(kernel, layout, dtype):
    X, y = problem()
    X = LAYOUTS[layout]((X % 2 if dtype == "?" else X).astype(dtype))
    X.flags.writeable = y.flags.writeable = False
    fit = bh.ols(X=X, y=y)
    assert_matches_statsmodels(fit, X, y)
    assert_allclose(fit.predict(X), fit.coef.iloc[0] + X.astype(float) @ fit.coef.values[1:])


@pytest.mark.parametrize("columns", [1, 2, 3, 4, 5, 97, 200])
def test_any_width_with_weights(kernel, columns):
    X, y = problem(columns=columns)
    weights = np.arange(len(y)) % 7 + 0.5
    assert_matches_statsmodels(bh.ols(X=X * 1.0, y=y, weights=weights), X, y, weights)


def test_incomplete_rows_are_dropped_and_counted(kernel):
    X, y = problem()
    X = X.astype(float)
    X[[5, 1300], 2], y[[5, 700]], X[700, 0] = np.nan, np.nan, np.inf
    fit, kept = bh.ols(X=X, y=y), np.delete(np.arange(len(y)), [5, 700, 1300])
    assert fit.dropped == {"missing x3": 2, "missing y": 1}
    assert_matches_statsmodels(fit, X[kept], y[kept])
    assert_array_equal(np.flatnonzero(np.isfinite(fit.residuals())), kept)


def test_an_infinite_value_is_refused_by_column_and_row(kernel):
    X, y = problem()
    X = X.astype(float)
    X[1299, 4] = -np.inf
    with pytest.raises(bh.BetahatError, match=r"'x5' is infinite.*row 1,299"):
        bh.ols(X=X, y=y)


def test_a_tiny_column_that_starts_with_zeros_is_not_lost(kernel):
    X, y = problem(columns=2)
    X = X * [1.0, 0.0]
    X[[1, 2], 1] = 1, 2
    tiny = bh.ols(X=X * [1, 1e-200], y=y)
    assert_allclose(tiny.coef * [1, 1, 1e-200], bh.ols(X=X, y=y).coef, rtol=1e-12)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_frames_name_their_terms(frame):
    X, y = problem(columns=2)
    fit = bh.ols(X=frame({"unit price": X[:, 0], "y": X[:, 1]}), y=y)
    assert list(fit.coef.index) == ["Intercept", "unit price", "y"]
    assert_matches_statsmodels(fit, X, y)


def test_several_responses_share_one_pass(kernel):
    X, y = problem()
    fits = bh.ols(X=X, y=np.column_stack([y, y**2]))
    assert list(fits) == ["y1", "y2"]
    assert_matches_statsmodels(fits["y2"], X, y**2)
    assert_allclose(fits["y2"].fitted() + fits["y2"].residuals(), y**2, atol=1e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": np.ones(4)}, "X has 5 rows, but y has 4"),
        ({"weights": np.ones(6)}, "X has 5 rows, but weights has 6"),
        ({"weights": "w"}, "weights is an array"),
        ({"X": np.ones((5, 2, 2))}, "rows x columns"),
        ({"X": [["a"]] * 5}, "real numbers"),
        ({"X": np.ones((5, 1)) * 1j}, "real numbers"),
        ({"X": np.ones((0, 2)), "y": []}, "no rows"),
        ({"X": np.full(5, np.nan)}, "5 for missing x1"),
        ({"X": np.ones((5, 10_001))}, "limit is 10,000"),
        ({"X": pd.DataFrame({"a": range(5)}), "y": pd.Series(1, range(1, 6))}, "different index"),
        ({"weight": np.ones(5)}, "Did you mean 'weights'"),
        ({"singular": "pinv"}, "'min_norm'"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(**{"X": np.arange(5.0), "y": np.arange(5.0) ** 2} | options)


def test_a_tall_array_is_not_copied():
    X, y = problem(2_000_000)
    X = X.astype(np.int32)
    bh.ols(X=X, y=y)
    tracemalloc.start()
    bh.ols(X=X, y=y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 10


def test_concurrent_fits_agree(kernel):
    X, y = problem(100_000)
    with ThreadPoolExecutor(4) as pool:
        fits = pool.map(lambda _: bh.ols(X=X, y=y).coef.values.tobytes(), range(8))
    assert set(fits) == {bh.ols(X=X, y=y).coef.values.tobytes()}


def run_python(code, **environment):
    start = "import sys, numpy as np, betahat as bh\nrng = np.random.default_rng(0)\n"
    command = [sys.executable, "-c", start + code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )


def test_a_small_fit_imports_no_numba():
    result = run_python(
        "X = rng.normal(size=(5_000, 5))\n"
        "fit = bh.ols(X=X, y=X[:, 0] ** 2, vcov='HC3')\n"
        "print(len(fit.tidy()), 'numba' in sys.modules)"
    )
    assert result.stdout == "6 False\n", result.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_fit():
    result = run_python(
        "import multiprocessing\n"
        "X = rng.normal(size=(2_000_000, 5))\n"
        "def slope(_): return bh.ols(X=X, y=X[:, 0] ** 3).coef['x1']\n"
        "first = slope(0)\n"
        "with multiprocessing.get_context('fork').Pool(2) as pool:\n"
        "    print(pool.map(slope, range(3)) == [first] * 3)"
    )
    assert result.stdout == "True\n", result.stderr


@pytest.mark.parametrize(("features", "lanes"), [("+avx2", 4), ("+avx512f", 8)])
def test_the_vector_kernel_at_either_width(tmp_path, features, lanes):
    """LLVM splits a vector that is too wide for the processor, so both run anywhere."""
    result = run_python(
        f"sys.path.insert(0, {str(Path(__file__).parents[1] / 'helpers')!r})\n"
        "from random_designs import hard_problem, with_ones\n"
        "from rationals import exact_fit\n"
        "from betahat.numerics import tuning\n"
        "from unittest.mock import patch\n"
        f"with patch('numba.core.codegen.get_host_cpu_features', lambda: {features!r}):\n"
        "    from betahat.numerics.kernels import vectors\n"
        "tuning.COMPILED_CELLS = 0\n"
        "for seed in range(150):\n"
        "    X, y, w, intercept = hard_problem(seed)\n"
        "    fit = bh.ols(X=X, y=y, weights=w, intercept=intercept)\n"
        "    exact = exact_fit(with_ones(X, intercept), y, w)\n"
        "    assert exact.error_of(fit.coef, fit.se) <= 10.0**-fit.digits, seed\n"
        "for width in (*range(1, 10), *range(92, 100), 201):\n"
        "    X, y = rng.normal(3, size=(701, width)), rng.normal(size=701)\n"
        "    expected = np.linalg.lstsq(with_ones(X, True), y)[0]\n"
        "    for fit in bh.ols(X=X, y=y), bh.moments(X=X, y=y).fit():\n"
        "        assert np.allclose(fit.coef, expected, 1e-9, 1e-12), width\n"
        "print(vectors.LANES)",
        NUMBA_CACHE_DIR=str(tmp_path),
    )
    assert result.stdout == f"{lanes}\n", result.stderr[-2000:]


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_series_is_one_column_in_fitting_and_prediction(series):
    fit = bh.ols(X=series([0, 1, 2]), y=[1, 3, 5])
    assert_allclose(fit.predict(series([10, 20])), [21, 41])
    with pytest.raises(bh.BetahatError, match="kind=None is not known"):
        fit.predict_interval(series([10]), kind=None)


@pytest.mark.parametrize("way", ["table", "stream", "moments", "update"])
@pytest.mark.filterwarnings("ignore:To seven digits")
def test_the_compiled_kernel_costs_a_nearly_singular_design_no_digit(monkeypatch, way):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-9, -3, 12_000), "y": rng.normal(size=12_000)})
    formula = "y ~ " + " + ".join(f"I(x ** {power})" for power in range(1, 13))
    fit = {
        "table": lambda: bh.ols(formula, data),
        "stream": lambda: bh.ols(formula, iter([data])),
        "moments": lambda: bh.moments(formula, data).fit(),
        "update": lambda: bh.ols(formula, data[:50]).update(data[50:]),
    }[way]
    compiled = fit()
    monkeypatch.setattr(tuning, "COMPILED_CELLS", 1e18)
    plain = fit()
    assert 8 <= compiled.digits == plain.digits < 12
    assert_allclose(compiled.coef, plain.coef, 1e-8)
