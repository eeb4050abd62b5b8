"""One-hot columns, sparse matrices and many targets, against elimination in double-double."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from betahat.numerics import tuning
from betahat.sklearn import LinearRegression, Ridge

BOTH = [LinearRegression, Ridge]


def one_hot(rng, rows, sizes):
    return np.hstack([np.eye(size)[rng.integers(0, size, rows)] for size in sizes])


def terms(model):
    coef = np.atleast_2d(model.coef_)
    return np.column_stack([coef, np.resize(model.intercept_, len(coef))])


def eliminated(model, X, y, weights=None):
    """The terms of an estimator like this one, from dense products and exact elimination."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "REFINED_TERMS", np.inf)
        return terms(type(model)(**model.get_params()).partial_fit(X, y, weights))


def design(name, rng):
    X = rng.normal(size=(3000, 60)) * (rng.random((3000, 60)) < 0.05)
    if name == "one-hot":
        return one_hot(rng, 3000, [40, 25, 7])
    if name == "repeated and empty":
        X[:, 5], X[:, 9] = 3 * X[:, 4], 0
    if name == "unlike units":
        X *= np.logspace(-6, 6, 60)
    return X


@pytest.fixture
def always_iterate(monkeypatch):
    monkeypatch.setattr(tuning, "FEWEST_ITERATIONS", 0)


@pytest.mark.usefixtures("always_iterate")
@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("name", ["plain", "one-hot", "repeated and empty", "unlike units"])
@pytest.mark.parametrize("seed", range(3))
def test_iteration_has_the_digits_of_elimination(kind, name, seed):
    rng = np.random.default_rng(seed)
    X, weights = design(name, rng), rng.uniform(0, 3, 3000) if seed else None
    norms = np.sqrt((X**2).mean(0))
    y = 50 * seed + X / (norms + (norms == 0)) @ rng.normal(size=(X.shape[1], 1 + 2 * seed))
    y += rng.normal(size=y.shape)
    model = kind(fit_intercept=seed != 1).fit(sparse.csr_array(X), y, weights)
    assert model._solved[0].route == "iterative"
    scales = np.append(norms, 1)
    assert_allclose(terms(model) * scales, eliminated(model, X, y, weights) * scales, 1e-12, 1e-13)


@pytest.mark.usefixtures("always_iterate")
@pytest.mark.parametrize("gap", [1e-5, 1e-9, 1e-12])
def test_iteration_overlooks_no_near_duplicate(gap):
    rng = np.random.default_rng(0)
    X, y = design("plain", rng), rng.normal(size=3000)
    X[:, 5] = X[:, 4] * (1 + gap * rng.normal(size=3000))
    with warnings.catch_warnings(action="ignore"):
        model = LinearRegression().fit(sparse.csr_array(X), y)
        assert_allclose(terms(model), eliminated(model, X, y), 1e-5)
    assert abs(model.coef_[5]) > 1e-4 / gap


@pytest.mark.usefixtures("always_iterate")
def test_an_iterative_fit_has_moments_and_its_pickle_has_no_rows():
    rng = np.random.default_rng(1)
    X, y = design("one-hot", rng), rng.normal(size=3000)
    thin, own = sparse.csr_array(X[:2000]), y[:2000].copy()
    model, want = LinearRegression().fit(thin, own), LinearRegression().fit(X[:2000], own)
    thin.data[:] = own[:] = 0
    stored = pickle.dumps(model)
    assert y[:4].tobytes() not in stored
    model = pickle.loads(stored)
    assert model.rank_ == want.rank_ == 69
    assert_allclose(model.fit_.se, want.fit_.se, 1e-12)
    assert_allclose(terms(model.partial_fit(X[2000:], y[2000:])), eliminated(model, X, y), 1e-11)


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("beside", ["noise", "epoch", "float32 sum"])
def test_one_hot_arrays(kind, order, beside):
    rng = np.random.default_rng(2)
    numbers = rng.normal(size=(1000, 3))
    if beside == "epoch":
        numbers[:, 0] += 1.7e12
    if beside == "float32 sum":
        numbers = numbers.astype(np.float32)
        numbers[:, 2] = numbers[:, 0] + numbers[:, 1]
    X = np.asarray(np.hstack([one_hot(rng, 1000, [50, 30, 4]), numbers]), order=order)
    y = rng.normal(size=1000) + X[:, :84] @ rng.normal(size=84)
    model = kind().fit(X, y)
    assert_allclose(terms(model), eliminated(model, X, y), 1e-11, 1e-13)
    X[500, 3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        kind().fit(X, y)


def test_repeated_and_unsorted_entries_are_added():
    rng = np.random.default_rng(3)
    starts, places = np.arange(0, 12_001, 4), rng.integers(0, 30, 12_000)
    X, y = sparse.csr_array((rng.integers(1, 5, 12_000), places, starts)), rng.normal(size=3000)
    model = LinearRegression().fit(X, y)
    assert (X.indices == places).all()
    assert_allclose(terms(model), eliminated(model, X.toarray(), y), 1e-12)


@pytest.mark.parametrize("kind", BOTH)
def test_many_targets(kind):
    rng = np.random.default_rng(4)
    X, Y = rng.normal(size=(60, 3)), rng.normal(size=(60, 300))
    options = {"alpha": rng.choice([0.1, 7.0], 300)} if kind is Ridge else {}
    whole = kind(**options).fit(X, Y)
    parts = kind(**options).fit(X[:20], Y[:20]).partial_fit(X[20:], Y[20:])
    assert_allclose(terms(parts), terms(whole), 1e-10, 1e-14)
    for at in (0, 150, 299):
        alone = kind(**{name: values[at] for name, values in options.items()}).fit(X, Y[:, at])
        assert_allclose(terms(whole)[at], terms(alone)[0], 1e-10)
        if kind is LinearRegression:
            assert_allclose(whole.fit_[f"y{at + 1}"].se, alone.fit_.se, 1e-11)
