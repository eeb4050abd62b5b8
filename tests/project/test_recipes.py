"""The recipes give the numbers of an independent calculation, and what their text says."""

import re
from pathlib import Path

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

PAGE = Path(__file__).parents[2] / "docs" / "recipes.md"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    names = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("recipes"))
        exec("".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text(), re.S | re.M)), names)
    return names


def test_registration_falls_by_two_points(made):
    assert_allclose(made["study"].coef[2:], -0.02, atol=0.003)


def test_the_trial_gives_the_mean_difference_of_the_arms_predictions(made):
    trial = made["trial"]
    arms = [smf.ols("re78 ~ re75 + educ + age", rows).fit() for _, rows in trial.groupby("treat")]
    effect = (arms[1].predict(trial) - arms[0].predict(trial)).mean()
    assert_allclose(made["adjusted"].coef["treat"], effect, rtol=1e-9)


def test_fama_macbeth_averages_the_yearly_slopes(made):
    years = made["firms"].groupby("year")
    slopes = [smf.ols("inv ~ value + capital", rows).fit().params["value"] for _, rows in years]
    assert_allclose(made["means"]["value"].coef["Intercept"], np.mean(slopes), rtol=1e-9)


def test_the_forecast_uses_only_the_earlier_years(made):
    air = made["air"].assign(t=lambda rows: (rows.date - rows.date[0]).dt.days / 1000)
    fit = smf.ols("CO2 ~ t + I(t**2) + C(Month)", air[air.Year <= 2015]).fit()
    want = fit.get_prediction(air[air.Year > 2015]).conf_int(obs=True)
    assert_allclose(made["forecast"][["lower", "upper"]], want, rtol=1e-9)
