"""Wide designs that are solved in float64 and refined equal those eliminated in double-double."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.numerics import exact_solution, tuning

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def problem(seed):
    """Levels of unlike frequency, numbers in unlike units, and exact or rounded relations."""
    rng = np.random.default_rng(seed)
    rows, sizes = int(rng.choice([150, 900])), rng.integers(12, 30, rng.integers(2, 4))
    levels = [np.eye(size)[(size * rng.random(rows) ** 3).astype(int)] for size in sizes]
    numbers = (rng.normal(size=(rows, 6)) + rng.choice([0, 1e3])) * 10.0 ** rng.integers(-1, 2, 6)
    numbers[:, 3] = numbers[:, 0] - 0.1 * numbers[:, 2]
    numbers[:, 4] = rng.choice([0, 7])
    X = np.hstack([*levels, numbers])
    X = X[:, rng.permutation(X.shape[1])] if seed % 2 else X
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=rows) * rng.choice([1, 1e-3])
    weights = rng.uniform(0.1, 3, rows) if seed % 3 else None
    singular = str(rng.choice(["drop", "min_norm"]))
    return {"X": X, "y": y, "weights": weights, "intercept": seed % 5 > 0, "singular": singular}


@pytest.mark.parametrize("seed", range(40))
def test_refinement_equals_elimination(seed, monkeypatch):
    options = problem(seed)
    got = bh.ols(**options)
    monkeypatch.setattr(tuning, "REFINED_TERMS", np.inf)
    want = bh.ols(**options)
    assert (got.aliased, got.rank) == (want.aliased, want.rank)
    assert got.digits >= min(want.digits, 12)
    assert not ((got.coef - want.coef).abs() > 1e-13 * (want.coef.abs() + want.se)).any()
    assert_allclose([got.se, got.with_vcov("HC1").se], [want.se, want.with_vcov("HC1").se], 1e-11)
    assert_allclose(got.rss, want.rss, 1e-13)


def test_plain_aliasing_needs_no_elimination(monkeypatch):
    monkeypatch.delattr(exact_solution, "eliminate")
    assert bh.ols(**problem(2)).aliased


@pytest.mark.parametrize("gap", [1e-4, 1e-8, 1e-11])
def test_a_near_duplicate_is_kept(gap):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 40)), rng.normal(size=200)
    X[:, 7], X[:, 9] = X[:, 3] + gap * X[:, 7], X[:, 2]
    assert list(bh.ols(X=X, y=y).aliased) == ["x10"]


@pytest.mark.parametrize("offset", [0, 3, 1.7e12])
@pytest.mark.parametrize("scale", [1, 1e180])
def test_sparse_products_of_one_hot_rows_equal_dense_ones(offset, scale, monkeypatch):
    rng = np.random.default_rng(0)
    levels = [np.eye(size)[rng.integers(0, size, 900)] for size in (90, 50, 3)]
    X = np.column_stack([*levels, (offset + rng.normal(size=900)) * scale])
    X[7, 5], y, weights = np.nan, rng.normal(5, 1, 900), rng.integers(0, 4, 900) / 3
    got = bh.ols(X=X, y=y, weights=weights, vcov="HC1")
    monkeypatch.setattr(tuning, "SPARSE_SHARE", 0)
    want = bh.ols(X=X, y=y, weights=weights, vcov="HC1")
    assert (got.aliased, got.dropped) == (want.aliased, want.dropped)
    assert_allclose([got.coef, got.se], [want.coef, want.se], 1e-11)
