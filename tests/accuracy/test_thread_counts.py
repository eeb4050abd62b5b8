"""A fit has the same bits however many threads BLAS is allowed."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import betahat as bh

RANDOM = np.random.default_rng(0).normal(size=(900, 261))
X, Y = RANDOM[:, 1:], RANDOM[:, 0]
TABLE = {
    "y": Y,
    "x": X[:, 0],
    "z": X[:, 0] + X[:, 1],
    "g": np.arange(900) % 150,
    "h": np.arange(900) % 7,
}
FITS = {
    "arrays": lambda: bh.ols(X=X, y=Y),
    "robust": lambda: bh.ols(X=X[:, :130], y=Y, vcov="HC3"),
    "moments": lambda: bh.moments(X=X, y=Y).fit(),
    "levels": lambda: bh.ols("y ~ x + C(g)", TABLE, vcov="HC1"),
    "effects": lambda: bh.ols("y ~ x:C(g) | h", TABLE),
    "instruments": lambda: bh.ols("y ~ C(g) | x ~ z", TABLE),
}


@pytest.mark.parametrize("make", FITS.values(), ids=FITS)
def test_wide_fits(make):
    found = set()
    for threads in (1, 2):
        with threadpool_limits(threads):
            fit = make()
            found.add(np.append(fit.coef, fit.se).tobytes())
    assert len(found) == 1
