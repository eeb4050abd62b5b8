"""A reference that the formula names is the level left out, and naming it never changes the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def panel(units=20, periods=6):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(units * periods, 3)), columns=["y", "x", "z"])
    data["unit"], data["t"] = np.divmod(np.arange(len(data)), periods)
    data["treated"] = 1.0 * (data.unit < 8)
    data["arm"], data["wave"] = np.where(data.treated, "yes", "no"), "w" + data.t.astype(str)
    return data.assign(**{f"d{t}": data.treated * (data.t == t) for t in range(periods)})


DATA = panel()


@pytest.mark.parametrize(
    "terms",
    [
        "C(t, Treatment(2)):treated | unit + t",
        "treated:C(t, Treatment(reference=2)) | unit + t",
        "C(t, Treatment(2)) * treated | unit + t",
        "C(t, Treatment(2)):arm | unit + t",
        "arm:C(wave, contr.treatment(base='w2')) | unit + wave",
        "C(t, Treatment(2)):C(arm, Treatment('no')) | unit + t",
        "C(t, Treatment(2)):C(treated) | unit + t",
        "C(unit) + C(t) + C(t, Treatment(2)):treated",
        "0 + C(unit) + wave + arm:C(t, Treatment(2))",
        "C(t, Treatment(2)):treated | t",
    ],
)
def test_an_event_study_is_measured_from_the_named_period(terms):
    want = bh.ols("y ~ d0 + d1 + d3 + d4 + d5 | unit + t", DATA).coef
    assert_allclose(bh.ols(f"y ~ {terms}", DATA).coef.dropna()[-5:], want, rtol=1e-9)


@pytest.mark.parametrize(
    "terms",
    [
        *["{}:x", "{} / x", "0 + {}:x", "{}:arm", "0 + {}", "0 + {} * x", "0 + arm:{}"],
        *["{}:x:arm", "{}:poly(x, 2)", "1 | {}:x ~ {}:I(x + z)"],
    ],
)
def test_naming_a_reference_keeps_the_fitted_values(terms):
    named, plain = (
        bh.ols(f"y ~ {terms.replace('{}', factor)}", DATA)
        for factor in ("C(t, Treatment(2))", "C(t)")
    )
    assert_allclose(named.fitted(), plain.fitted(), atol=1e-10)
    assert not named.aliased
    assert not [name for name in named.coef.index if ":" in name and "))[2]" in name]


def test_a_reference_that_no_row_has_is_refused_in_an_interaction():
    with pytest.raises(bh.BetahatError, match="reference level 9"):
        bh.ols("y ~ C(t, Treatment(9)):treated | unit + t", DATA)
