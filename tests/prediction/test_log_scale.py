"""A logged response, back on the scale of the quantity itself."""

import json

import numpy as np
import pytest
from houses import houses
from numpy.testing import assert_allclose

import betahat as bh

DATA = houses().assign(count=lambda data: data.age % 3 + 1, near=lambda data: data.area + data.age)
UNDONE = {
    "log(price)": (np.exp, 0),
    "I(np.log(price))": (np.exp, 0),
    "log10(price)": (lambda x: 10**x, 0),
    "log2(price)": (np.exp2, 0),
    "log1p(price)": (np.exp, 1),
    "log(5 + price)": (np.exp, 5),
    "log(price - 0.5)": (np.exp, -0.5),
}


@pytest.mark.parametrize("response", UNDONE)
def test_the_mean_is_smeared_and_an_observations_interval_is_not(response):
    (power, added), fit = UNDONE[response], bh.ols(f"{response} ~ area + zone", DATA)
    factor = power(fit.residuals()).mean()
    want = power(fit.predict(DATA)) * factor - added
    assert_allclose(fit.predict(DATA, scale="response"), want, rtol=1e-13)
    assert_allclose(fit.predict(scale="response"), want, rtol=1e-13)
    for kind, times in (("confidence", factor), ("prediction", 1)):
        logs, got = (fit.predict_interval(DATA, kind, scale=s) for s in ("model", "response"))
        assert (logs.columns.name, got.columns.name) == (fit.response, None)
        assert_allclose(got.fit, want, rtol=1e-13)
        assert_allclose(got[["lower", "upper"]], power(logs[["lower", "upper"]]) * times - added)
        assert_allclose(got.se, (want + added) * np.log(power(1.0)) * logs.se)
    errors = DATA.price - want
    assert_allclose(fit.augment(DATA, residuals=True, scale="response").residual, errors)
    assert fit.score(DATA, scale="response").mae == pytest.approx(errors.abs().mean())


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("area | zone", {"cluster": "age"}),
        ("zone | area ~ near", {}),
        ("age + offset(log(area))", {"weights": "w"}),
        ("area | zone", {"frequency": "count"}),
    ],
)
def test_a_saved_model_keeps_the_factor_of_every_kind_of_fit(terms, options, tmp_path):
    fit = bh.ols(f"log(price) ~ {terms}", DATA, **options)
    fit.save(tmp_path / "fit.json")
    factor = np.average(np.exp(fit.residuals()), weights=DATA.get(options.get("frequency")))
    got = bh.load(tmp_path / "fit.json").with_vcov("iid").predict(DATA, scale="response")
    assert_allclose(got, np.exp(fit.predict(DATA)) * factor, rtol=1e-12)


def test_a_model_that_lacks_the_factor_says_how_to_get_it(tmp_path):
    formula, path = "log(price) ~ area", tmp_path / "fit.json"
    for fit in (
        bh.moments(formula, DATA).fit(),
        bh.ols(formula, DATA).update(DATA),
        bh.ols(formula, iter([DATA])),
    ):
        fit.save(path)
        assert json.loads(path.read_text())["fits"][0]["smearing"] is None
        for lacking in (fit, bh.load(path)):
            with pytest.raises(bh.BetahatError, match=r"exp\(residual\).*Fit it again"):
                lacking.predict(DATA, scale="response")


def test_a_model_is_saved_though_its_file_has_gone(tmp_path):
    DATA.to_parquet(rows := tmp_path / "rows.parquet")
    fit = bh.ols("log(price) ~ area", rows)
    rows.unlink()
    with pytest.warns(bh.BetahatWarning, match="will refuse scale='response'"):
        fit.save(tmp_path / "fit.json")
    assert bh.load(tmp_path / "fit.json").coef.equals(fit.coef)


def test_other_responses():
    plain = bh.ols("price ~ area", DATA)
    assert_allclose(plain.predict(DATA, scale="response"), plain.predict(DATA), rtol=0)
    with pytest.raises(bh.BetahatError, match=r"undoes a logarithm.*sqrt\(price\)"):
        bh.ols("sqrt(price) ~ area", DATA).predict(DATA, scale="response")
    with pytest.raises(bh.BetahatError, match="scale='log' is not known"):
        plain.predict(DATA, scale="log")
