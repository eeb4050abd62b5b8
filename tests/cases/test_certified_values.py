"""Three of NIST's Statistical Reference Datasets for linear regression, which need no file.

The certified values have 15 digits: https://www.itl.nist.gov/div898/strd/lls/lls.shtml
"""

from fractions import Fraction

import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import longley

import betahat as bh

LONGLEY = {
    "Intercept": (-3482258.63459582, 890420.383607373),
    "GNPDEFL": (15.0618722713733, 84.9149257747669),
    "GNP": (-0.358191792925910e-1, 0.334910077722432e-1),
    "UNEMP": (-2.02022980381683, 0.488399681651699),
    "ARMED": (-1.03322686717359, 0.214274163161675),
    "POP": (-0.511041056535807e-1, 0.226073200069370),
    "YEAR": (1829.15146461355, 455.478499142212),
}


def test_longley():
    fit = bh.ols("TOTEMP ~ GNPDEFL + GNP + UNEMP + ARMED + POP + YEAR", longley.load().data)
    assert_allclose(
        [(fit.coef[term], fit.se[term]) for term in LONGLEY], [*LONGLEY.values()], 1e-13
    )
    assert_allclose([fit.sigma, fit.r2], [304.854073561965, 0.995479004577296], 1e-13)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("ratio", [1, Fraction(1, 10)], ids=["Wampler1", "Wampler2"])
def test_wampler(ratio):
    """y = 1 + rx + (rx)^2 + ... + (rx)^5 exactly, for x from 0 to 20."""
    beta = [ratio**power for power in range(6)]
    y = [float(sum(b * x**power for power, b in enumerate(beta))) for x in range(21)]
    fit = bh.ols("y ~ x + I(x^2) + I(x^3) + I(x^4) + I(x^5)", {"x": list(range(21)), "y": y})
    assert_allclose(fit.coef, [*map(float, beta)], 1e-13)
    assert_allclose([*fit.se, fit.sigma, 1 - fit.r2], 0, atol=1e-13)
