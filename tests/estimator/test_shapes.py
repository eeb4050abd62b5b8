"""One-hot columns, sparse matrices and many targets, against elimination in double-double."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from betahat.numerics import products, tuning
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


def refuse_exact_sums(monkeypatch):
    def gram(rows, exact):
        assert not exact
        return original(rows, exact)

    original = products.gram
    monkeypatch.setattr(products, "gram", gram)


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("seed", range(12))
def test_whole_relations_need_no_exact_sums(kind, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    rows, intercept = [1_000, 5_000, 30_000][seed % 3], seed % 4 > 0
    numbers = (rng.normal(size=(rows, 3)) + 1) * [1e-3, 1, 1e4]
    counts = rng.integers(-9, 9, (rows, 2))
    others = [counts, counts @ [[1], [-2]], numbers[:, :1], np.full((rows, 1), 0.3 * intercept)]
    X = np.hstack([numbers, one_hot(rng, rows, [4, 9]), *others[: 4 * (seed % 2)], others[-1]])
    y = X[:, 3:16] @ rng.normal(size=(13, 200 if seed % 5 == 0 else 1))
    y += rng.normal(size=y.shape) + numbers @ [[1e3], [1], [1e-4]]
    weights, model = rng.uniform(0.5, 2, rows) if seed > 5 else None, kind(fit_intercept=intercept)
    want, scales = eliminated(model, X, y, weights), np.append(np.abs(X).mean(0), 1)
    refuse_exact_sums(monkeypatch)
    assert_allclose(terms(model.fit(X, y, weights)) * scales, want * scales, 1e-12, 1e-13)


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("gap", [1e-7, 1e-10])
def test_one_row_that_breaks_a_relation_is_noticed(kind, gap):
    rng = np.random.default_rng(5)
    X, y = one_hot(rng, 20_000, [5]), rng.normal(size=20_000)
    X[-1, 2] += gap
    model = kind(alpha=1e-6) if kind is Ridge else kind()
    with warnings.catch_warnings(action="ignore"):
        assert_allclose(terms(model.fit(X, y)), eliminated(model, X, y), 1e-5)


@pytest.mark.filterwarnings("ignore:The design is so ill-conditioned")
@pytest.mark.parametrize("targets", [1, 200])
def test_a_fit_on_whole_relations_has_its_rank_and_errors_and_takes_more_rows(targets):
    rng = np.random.default_rng(6)
    X = np.hstack([one_hot(rng, 900, [4, 6]), rng.normal(size=(900, 2))])
    y = rng.normal(size=(900, targets))
    model = pickle.loads(pickle.dumps(LinearRegression().fit(X[:600], y[:600])))
    want = LinearRegression().partial_fit(X[:600], y[:600])
    assert model.rank_ == want.rank_ == 10
    last = [each.fit_ if targets == 1 else each.fit_["y200"] for each in (model, want)]
    assert_allclose(last[0].tidy(), last[1].tidy(), 1e-10)
    X[-1, 0] += 1e-3  # which breaks a relation
    more = pd.DataFrame(X[600:]).rename(columns=lambda at: f"x{at + 1}")
    more[last[0].response] = y[600:, -1]
    assert_allclose(*(each.update(more).tidy() for each in last), 1e-10)
    got = terms(model.partial_fit(X[600:], y[600:]))
    assert_allclose(got, eliminated(model, X, y), 1e-11, 1e-14)


@pytest.mark.parametrize("gap", [1, 1_000])
def test_later_rows_that_barely_break_a_relation_raise_the_rank(gap):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 10**7, (2, 2_020)) * 1.0
    X = np.c_[a, b, a + b + gap * (np.arange(2_020) >= 2_015)]
    y = (a - 2 * b) * 1e-7 + 3 * (X[:, 2] - a - b) + rng.normal(size=2_020)
    model = LinearRegression().fit(X[:2_000], y[:2_000])
    assert model.rank_ == 2
    model.partial_fit(X[2_000:2_010], y[2_000:2_010]).partial_fit(X[2_010:], y[2_010:])
    assert model.rank_ == 3
    assert_allclose(terms(model), eliminated(model, X, y), 1e-11)


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("multiplier", [60, 86_400, 10**6])
def test_a_column_in_two_units_keeps_the_digits_of_its_small_coefficient(kind, multiplier):
    rng = np.random.default_rng(0)
    hours, other = rng.integers(0, 100, 2_000), rng.normal(size=2_000)
    X, y = np.c_[hours, multiplier * hours, other], hours / 50 + other + rng.normal(size=2_000)
    coef = kind().fit(X, y).coef_
    assert_allclose(coef[1], multiplier * coef[0], 1e-13)
    assert_allclose(coef, eliminated(kind(), X, y)[0, :3], 1e-12)
