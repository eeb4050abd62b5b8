"""The delta method against gradients worked by hand, and X against formulaic's."""

import numpy as np
import pandas as pd
import pytest
from answer_oracle import assert_answers, workers
from formulaic import model_matrix

import betahat as bh

DATA = workers()


@pytest.mark.parametrize(
    ("more", "options"),
    [("", {}), (" | firm", {"cluster": "firm", "vcov": "CR2"}), (" | e ~ w", {"vcov": "HC1"})],
)
def test_gradients(more, options):
    fit = bh.ols(f"y ~ x + I(x^2) + g + log(z){more}", DATA, **options)
    names = ["x", "I(x ** 2)", "g[T.b]", "log(z)"]
    (a, b, c, d), cov = fit.coef[names], fit.cov.loc[names, names].to_numpy()
    by_hand = [
        (-a / (2 * b), [-1 / (2 * b), a / (2 * b * b), 0, 0]),
        (100 * np.expm1(c), [0, 0, 100 * np.exp(c), 0]),
        (d * d + 1, [0, 0, 0, 2 * d]),
    ]
    result = fit.estimate("-x / (2 * I(x^2)), 100 * (exp(g[T.b]) - 1), `log(z)`^2 + 1")
    assert_answers(result, [(value, np.sqrt(g @ cov @ g)) for value, g in by_hand])
    alone = fit.estimate({"own": "x"})
    np.testing.assert_allclose(alone.tidy().loc["own"], fit.tidy().loc["x"], rtol=1e-10)


def test_a_sum_that_cancels_keeps_its_digits():
    data = DATA.assign(t=DATA.x + 1e5)
    fit = bh.ols("y ~ t + I(t ** 2)", data)
    result = fit.estimate("Intercept + 100002 * t + 100002 ** 2 * I(t ** 2)")
    expected = fit.predict_interval({"t": [1e5 + 2]})
    assert_answers(result, expected[["fit", "se"]], 1e-11)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_what_has_no_value_is_nan():
    result = bh.ols("y ~ x + I(2 * x)", DATA).estimate(["x", "I(2 * x) ** 2", "log(-x * x)"])
    assert result.coef.isna().tolist() == [False, True, True]
    assert ["aliased" in why for why in result.reasons.values()] == [True, False]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x / zz", "'zz' is not a term.*Did you mean 'z'"),
        ("g[T.q] / x", r"'g\[T.q\]' is not a term"),
        ("x = z", "is for test"),
        ("floor(x)", "not a smooth function"),
        ("scale(x)", "not a smooth function"),
        ("2 + 2", "involves no term"),
        ("open(x)", "not a function"),
        (7, "is text"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols("y ~ x + z + g", DATA).estimate(text)


@pytest.mark.parametrize("terms", ["x * C(g, contr.sum) + h:z", "0 + x", "poly(x, 2) + g / h"])
def test_the_design_matrix_is_formulaic_s(terms):
    fit, expected = bh.ols(f"y ~ {terms}", DATA), model_matrix(terms, DATA)
    for found in (fit.design_matrix(), fit.design_matrix(DATA.drop(columns="y"))):
        assert list(found) == list(fit.coef.index)
        np.testing.assert_allclose(found, expected, atol=1e-13)


def test_the_design_matrix_keeps_every_new_row():
    fit = bh.ols("y ~ x + g | firm | e ~ w", DATA)
    new = pd.DataFrame({"x": [1, None, 3], "g": [*"caq"], "firm": 1, "e": 5}, [7, 8, 9])
    with pytest.warns(bh.BetahatWarning, match="never saw"):
        found = fit.design_matrix(new)
    assert found.loc[7].to_dict() == {"x": 1, "g[T.b]": 0, "g[T.c]": 1, "e": 5}
    assert found.loc[8:].isna().all(axis=None)
