import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import nnls
from selection_tools import ridge_coef, ridge_error
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import betahat as bh
from betahat.sklearn import LinearRegression, Ridge

pytestmark = pytest.mark.filterwarnings("error::betahat.BetahatWarning")
BOTH = [LinearRegression, Ridge]


def data(rows=60, columns=4, targets=(), seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(1, 2, (rows, columns))
    y = X @ rng.normal(size=(columns, *targets)) + rng.normal(size=(rows, *targets))
    return X, y, rng.uniform(0.5, 2, rows)


def terms(model):
    return np.append(model.intercept_, model.coef_) if model.fit_intercept else model.coef_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("positive", [False, True])
def test_scikit_learns_own_checks(kind, positive):
    check_estimator(kind(positive=positive))
    check_dataframe_column_names_consistency(kind.__name__, kind(positive=positive))


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("shape", [(60, 4), (5, 9), (8, 300)])
def test_attributes_match_scikit_learn(kind, intercept, targets, shape):
    X, y, weights = data(*shape, targets)
    ours = kind(fit_intercept=intercept).fit(X, y, weights)
    theirs = getattr(linear_model, kind.__name__)(fit_intercept=intercept).fit(X, y, weights)
    assert theirs.get_params().items() <= ours.get_params().items()
    for name in ["coef_", "intercept_"] + ["rank_", "singular_"] * (kind is LinearRegression):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-9, 1e-11)
    assert_allclose(ours.predict(X + 1), theirs.predict(X + 1), 1e-9, strict=True)


def test_a_penalty_for_each_target():
    X, y, _ = data(targets=(5,))
    alphas = np.array([3.0, 0.0, 100.0, 0.5, 7.0])
    assert_allclose(
        Ridge(alphas).fit(X, y).coef_, linear_model.Ridge(alphas).fit(X, y).coef_, 1e-10
    )
    with pytest.raises(ValueError, match="2 != 5"):
        Ridge(np.array([1, 2])).fit(X, y)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(2.0), Ridge(positive=True)])
def test_partial_fit_is_one_fit(model):
    X, y, weights = data()
    X[:, 0] += 1.7e9
    whole = terms(model.fit(X, y, weights))
    pieces = type(model)(**model.get_params())
    for rows in np.split(np.arange(60), [1, 3, 30]):
        pieces = pickle.loads(pickle.dumps(pieces.partial_fit(X[rows], y[rows], weights[rows])))
    assert_allclose(terms(pieces), whole, 1e-12)
    model.fit(X[:30], y[:30], weights[:30]).partial_fit(X[30:], y[30:], weights[30:])
    assert_allclose(terms(model), whole, 1e-12)
    with pytest.raises(ValueError, match="targets"):
        model.partial_fit(X, np.column_stack([y, y]))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 5.0])
def test_positive_is_the_exact_fit_on_the_right_columns(seed, intercept, alpha):
    X, y, _ = data(40, 7, seed=seed)
    if seed % 2 and not intercept:
        X[:, 0] = 1
    centred, target = (X - X.mean(0), y - y.mean()) if intercept else (X, y)
    rough = nnls(np.vstack([centred, alpha**0.5 * np.eye(7)]), np.append(target, np.zeros(7)))[0]
    model = Ridge(alpha, fit_intercept=intercept, positive=True).fit(X, y)
    assert_allclose(model.coef_, rough, atol=1e-10)
    found = terms(model)
    assert ridge_error(found[found != 0], X[:, rough > 0], y, alpha, None, intercept) < 1e-12


@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("scale", [1, 2.0**500, 2.0**-500])
def test_wide_equals_the_fit_through_the_columns(alpha, intercept, scale):
    X, y, weights = data(7, 270)
    X[3], weights[5] = X[2], 0
    X[:, 0] += 1.7e9 * intercept
    X *= scale
    wide = Ridge(alpha * scale**2, fit_intercept=intercept).fit(X, y, weights)
    narrow = Ridge(alpha * scale**2, fit_intercept=intercept).partial_fit(X, y, weights)
    assert (wide.solver_, narrow.solver_) == ("XX'", "X'X")
    assert_allclose(wide.coef_ * scale, narrow.coef_ * scale, 1e-11, 1e-14)
    assert_allclose(wide.intercept_, narrow.intercept_, 1e-11)
    with pytest.raises(ValueError, match="rows cannot be added"):
        wide.partial_fit(X, y)


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("shape", [(30_000, 40), (40, 30_000)])
def test_sparse_equals_dense(kind, shape):
    X = sparse.random_array(shape, density=0.05, random_state=1, format="csc")
    _, y, weights = data(shape[0], 1)
    before = X.data.copy()
    dense = kind().fit(X.toarray(), y, weights)
    assert_allclose(terms(kind().fit(X, y, weights)), terms(dense), 1e-11, 1e-13)
    assert (X.data == before).all()


@pytest.mark.parametrize("positive", [False, True])
def test_too_large_to_factor(positive):
    X = sparse.random_array((5000, 2100), density=0.005, random_state=1, format="csr")
    _, y, weights = data(5000, 1)
    model = Ridge(2.0, positive=positive).fit(X, y, weights)
    errors = weights * (y - model.predict(X))
    pull = errors @ X - 2 * model.coef_
    assert model.solver_ == "iterative" and abs(errors.sum()) < 1e-9
    assert np.abs(pull[model.coef_ != 0]).max() < (1e-4 if positive else 1e-10)
    assert pull.max() < 1e-4 and (model.coef_.min() >= 0) == positive


def test_a_cubic_in_the_year():
    year = np.arange(1990.0, 2025)
    X, y = np.column_stack([year, year**2, year**3]), np.sin(year)
    for alpha in (0, 1e-6, 1.0):
        assert_allclose(terms(Ridge(alpha).fit(X, y)), ridge_coef(X, y, alpha), 1e-13)


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("shape", [(60, 4), (1, 2), (4, 300)])
def test_missing_values_are_refused(kind, bad, shape):
    X, y, weights = data(*shape)
    model = kind().fit(X, y)
    broken, weights[0] = X.copy(), len(y) == 1
    broken[0, 1] = bad
    for call in (
        lambda: model.predict(broken),
        lambda: model.fit(broken, y),
        lambda: model.fit(broken, y, weights),
        lambda: kind().partial_fit(broken, y),
    ):
        with pytest.raises(ValueError, match=r"Input X contains (NaN|infinity)"):
            call()
    with pytest.raises(ValueError, match="Input y contains"):
        model.fit(X, y + bad)


def test_the_fit_is_an_attribute_and_a_pickle_holds_no_rows():
    X, y, _ = data(20_000, 3)
    frame = pd.DataFrame(X, columns=["a b", "y", "c"])
    model = LinearRegression().fit(frame, y)
    fit = bh.ols(X=frame, y=y)
    saved = pickle.dumps(model)
    assert len(saved) < 5000
    pd.testing.assert_frame_equal(pickle.loads(saved).fit_.tidy(), fit.tidy(), rtol=1e-11)
    assert_allclose(model.fit_.predict(frame), model.predict(frame), atol=1e-12)
    assert not hasattr(LinearRegression(positive=True).fit(X, y), "fit_")
    assert not hasattr(LinearRegression(), "fit_")


def test_in_a_grid_search():
    X, y, _ = data(40, 12)
    searches = [
        GridSearchCV(make_pipeline(StandardScaler(), kind()), {"ridge__alpha": [0.1, 1, 10]})
        for kind in (Ridge, linear_model.Ridge)
    ]
    assert_allclose(
        *(search.fit(X, y).cv_results_["mean_test_score"] for search in searches), 1e-10
    )
