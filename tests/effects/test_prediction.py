"""The fitted effects, predictions with them, and what a fit with effects refuses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from panels import panel, quietly, with_dummies, without_singletons

import betahat as bh

DATA = without_singletons(panel(islands=2), ("worker", "plant"))


def test_effects_add_up_to_the_fitted_values_and_are_normalised():
    data = DATA.assign(x=DATA.x + 1000, plant="p" + DATA.plant.map("{:02}".format))
    fit = bh.ols("y ~ x + kind | worker + plant + year", data, weights="w")
    effects = fit.effects
    terms = fit.coef["x"] * data.x + sum(fit.coef[f"kind[T.{k}]"] * (data.kind == k) for k in "bc")
    total = terms + sum(data[name].map(values) for name, values in effects.items())
    np.testing.assert_allclose(total, fit.fitted(), atol=1e-10)
    assert effects["plant"]["p00"] == effects["plant"]["p12"] == effects["year"][2000] == 0


def test_one_effect_is_the_dummies_of_a_fit_with_no_intercept():
    effects = bh.ols("y ~ x | year", DATA).effects["year"]
    np.testing.assert_allclose(effects, bh.ols("y ~ 0 + C(year) + x", DATA).coef[:6], rtol=1e-12)


def test_an_unseen_level_can_be_refused_and_a_missing_one_is_nan():
    fit = bh.ols("y ~ x | worker + plant^year", DATA)
    with pytest.raises(bh.BetahatError, match=r"at row 0 .*'plant\^year'.*'\d+\^1999'"):
        fit.predict(
            DATA[5:6].assign(year=1999, worker=fit.effects["worker"].index[0]), unseen="error"
        )
    fit = bh.ols("y ~ x | worker + plant", DATA)
    predicted = fit.predict(DATA[:2].assign(plant=[np.nan, DATA.plant.iloc[1]]))
    np.testing.assert_allclose(predicted, [np.nan, fit.fitted()[1]])
    as_text = DATA.assign(worker=DATA.worker.astype(str))
    np.testing.assert_array_equal(fit.predict(as_text), fit.predict(DATA))


@pytest.mark.parametrize("effects", [("worker", "plant"), ("year", "plant", "worker")], ids=len)
def test_disconnected_levels_have_no_estimate(effects):
    fit = bh.ols(f"y ~ x | {' + '.join(effects)}", DATA)
    new = DATA.assign(plant=np.roll(DATA.plant, 1))
    with pytest.warns(bh.BetahatWarning, match="no fitted rows connect"):
        predicted = fit.predict(new)
    np.testing.assert_array_equal(np.isnan(predicted), new.plant // 12 != new.worker // 60)
    with pytest.warns(bh.BetahatWarning):
        np.testing.assert_allclose(
            predicted, with_dummies("x", effects, DATA).predict(new), atol=1e-9
        )


def test_a_relation_among_three_effects_is_kept_too():
    data = DATA.assign(cohort=DATA.plant % 5, age=DATA.year - DATA.plant % 5)
    fit = bh.ols("y ~ x | age + year + cohort", data)
    new = pd.DataFrame({"x": 0.0, "age": [2000, 2001], "year": 2002, "cohort": 2})
    with pytest.warns(bh.BetahatWarning, match="1 of the rows"):
        assert np.isnan(fit.predict(new)).tolist() == [False, True]


def test_a_row_that_breaks_an_absorbed_term_has_no_estimate():
    data = DATA.assign(age=DATA.year - 0.1 * DATA.worker)
    fit = quietly("y ~ x + age | worker + year", data)
    np.testing.assert_array_equal(fit.predict(data), fit.fitted())
    with pytest.warns(bh.BetahatWarning, match="aliased 'age'"):
        predicted = fit.predict(data[:2].assign(age=data.age[:2] + np.array([0, 1e-6])))
    assert np.isnan(predicted).tolist() == [False, True]


def test_saved_and_pickled_fits_predict_the_same_bits(tmp_path):
    fits = bh.ols("y + q ~ x + kind | worker + plant", DATA, cluster="worker")
    fits["q"].save(tmp_path / "q.json")
    for twin in (bh.load(tmp_path / "q.json"), pickle.loads(pickle.dumps(fits["q"]))):
        assert str(twin) == str(fits["q"]) and twin.within_r2 == fits["q"].within_r2
        assert twin.effects["plant"].equals(fits["q"].effects["plant"])
        np.testing.assert_array_equal(twin.predict(DATA), fits["q"].predict(DATA))


def test_the_loss_is_least_at_the_fit():
    fit = bh.ols("y ~ x + p | worker + plant", DATA)
    assert (
        fit.loss(fit.coef) == pytest.approx(fit.rss) and fit.gradient(fit.coef).abs().max() < 1e-9
    )
    assert fit.test("x = 0").pvalue == pytest.approx(fit.pvalue["x"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda fit: fit.with_vcov("HC1").predict_interval(DATA),
            "variance of the absorbed effects",
        ),
        (lambda fit: fit.update(DATA), "do not add"),
        (lambda fit: fit.instrument_tests, "no instruments"),
        (lambda fit: bh.ols("y ~ x", DATA).effects, "no absorbed effects"),
        (lambda fit: bh.ols("y ~ x | t", DATA), "No row is left.*singleton"),
        (lambda fit: bh.ols(fit.formula, DATA[:0]), "no rows"),
        (lambda fit: bh.ols(fit.formula, DATA.assign(x=np.nan)), "No row is left"),
        (lambda fit: bh.ols(fit.formula, DATA.assign(x=np.inf)), "'x' is infinite"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(bh.BetahatError, match=message):
        call(bh.ols("y ~ x | worker + plant", DATA))


def test_changed_data_is_refused():
    data = {name: DATA[name].to_numpy().copy() for name in ("y", "x", "worker")}
    fit = bh.ols("y ~ x | worker", data)
    data["worker"][101] = 10_000
    for call in (fit.residuals, lambda: fit.with_vcov("HC1")):
        with pytest.raises(bh.BetahatError, match="has changed"):
            call()
