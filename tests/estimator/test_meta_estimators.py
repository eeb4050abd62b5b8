"""FormulaRegressor, and every estimator inside scikit-learn's own."""

import pickle

import numpy as np
import polars as pl
import pytest
from houses import houses
from numpy.testing import assert_allclose
from sklearn import compose, ensemble, feature_selection, linear_model, model_selection, multioutput
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import betahat as bh
from betahat.sklearn import FormulaRegressor, LinearRegression, Ridge

DATA = houses()
X, Y = DATA.drop(columns="price"), np.log(DATA.price)
WRAPPERS = {
    "ransac": lambda inner: linear_model.RANSACRegressor(inner, min_samples=30, random_state=0),
    "bagging": lambda inner: ensemble.BaggingRegressor(inner, 3, random_state=0),
    "boosting": lambda inner: ensemble.AdaBoostRegressor(inner, n_estimators=3, random_state=0),
    "stacking": lambda inner: ensemble.StackingRegressor([("only", inner)], cv=2),
    "target": lambda inner: compose.TransformedTargetRegressor(inner, transformer=StandardScaler()),
    "chain": multioutput.RegressorChain,
    "elimination": feature_selection.RFE,
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_meta_estimators_give_scikit_learns_answer(wrapper):
    pairs = [(LinearRegression(), linear_model.LinearRegression()), (Ridge(), linear_model.Ridge())]
    if wrapper != "elimination":  # which needs a coefficient for each column
        pairs.append((FormulaRegressor(), linear_model.LinearRegression()))
    numbers, y = X[["area", "age"]], np.c_[Y, DATA.price] if wrapper == "chain" else Y
    for pair in pairs:
        assert_allclose(*(WRAPPERS[wrapper](e).fit(numbers, y).predict(numbers) for e in pair))


def test_ransac_chooses_its_own_sample_size():
    pair = LinearRegression(), linear_model.LinearRegression()
    fits = (linear_model.RANSACRegressor(e, random_state=0).fit(X[["area"]], Y) for e in pair)
    assert_allclose(*(fit.estimator_.coef_ for fit in fits))


@pytest.mark.parametrize("terms", ["~ bs(area, df=5) + zone", "area | zone", "zone | area ~ age"])
def test_a_formula_regressor_is_the_fit_of_its_formula(terms):
    fit = bh.ols(f"log(price) ~ {terms.lstrip('~')}", DATA, weights="w")
    for frame in (X.assign(y=0, weights=0), pl.from_pandas(X)):
        model = pickle.loads(pickle.dumps(FormulaRegressor(terms).fit(frame, Y, DATA.w)))
        assert_allclose(model.fit_.se, fit.se)
        assert_allclose(model.predict(frame), fit.predict(DATA))


def test_a_search_scores_every_fold_and_learns_from_training_rows_only():
    formulas = ["~ area", "~ bs(area, df=4) + age + zone"]
    pipeline = make_pipeline(FormulaRegressor())
    grid, scoring = {"formularegressor__formula": formulas}, "neg_mean_squared_error"
    search = model_selection.GridSearchCV(pipeline, grid, scoring=scoring, cv=3).fit(X, Y)
    clipped = bh.ols("log(price) ~ bs(area, df=4, extrapolation='clip') + age + zone", DATA[40:])
    assert search.best_index_ == 1 and np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert_allclose(
        search.cv_results_["split0_test_score"][1], -(clipped.score(DATA[:40]).rmse ** 2)
    )
    with pytest.warns(bh.BetahatWarning, match="beyond the bounds"):  # the fit itself is as ever
        assert np.isnan(search.best_estimator_[0].fit_.predict(X.assign(area=1e3))).all()


def test_unseen_levels_and_refusals():
    model, new = FormulaRegressor("~ area + zone").fit(X, Y), X.assign(zone=["?", *X.zone[1:]])
    with pytest.warns(bh.BetahatWarning, match="1 of the rows"):
        assert model.score(new, Y) == pytest.approx(model.score(X[1:], Y[1:]))
    for call, message in (
        (lambda: FormulaRegressor("~ zone", unseen="error").fit(X, Y).predict(new), "no estimate"),
        (lambda: FormulaRegressor("price ~ area").fit(X, Y), "Write '~ area'"),
        (lambda: FormulaRegressor().fit(X, Y[1:]), "equally long"),
    ):
        with pytest.raises(bh.BetahatError, match=message):
            call()
