"""Against exact rational arithmetic, on problems that are hard in known ways."""

import numpy as np
import pandas as pd
import pytest
from group_helpers import quietly
from random_designs import hard_problem, with_ones
from rationals import exact_fit

import betahat as bh
from betahat.numerics import tuning

pytestmark = pytest.mark.usefixtures("kernels")


@pytest.mark.parametrize("seed", range(40))
def test_digits_are_never_overstated(seed):
    X, y, weights, intercept = hard_problem(seed, rows=90, most_condition=6)
    names = [f"x{j}" for j in range(X.shape[1])]
    data = pd.DataFrame(X, columns=names).assign(y=y, w=weights, g=np.arange(90) // 45)
    formula = f"y ~ {int(intercept)} + {' + '.join(names)}"
    options = {} if weights is None else {"weights": "w"}
    exact = exact_fit(
        with_ones(X[45:], intercept), y[45:], None if weights is None else weights[45:]
    )
    groups = quietly(bh.ols_by, formula, data, by="g", **options)
    windows = quietly(bh.rolling, formula, data, 45, **options)
    fit = quietly(bh.ols, formula, data[45:], **options)
    for result, digits in ((groups, groups.stats.digits), (windows, windows.digits)):
        error = exact.error_of(result.coef.iloc[-1], result.se.iloc[-1])
        assert error <= 10.0 ** -digits.iloc[-1]
        assert error <= max(1e-12, 10.0**-fit.digits)
    own = quietly(groups.get, 1)
    assert own.digits == groups.stats.digits[1]
    assert exact.error_of(own.coef, own.se) <= 10.0**-own.digits


@pytest.mark.parametrize("seed", range(8))
def test_long_groups_with_gaps_keep_their_digits_on_any_threads(seed, monkeypatch):
    monkeypatch.setattr(tuning, "THREADED_PRODUCTS", 1)  # the groups are shared out
    X, y, weights, intercept = hard_problem(seed, rows=1300, most_condition=6)
    names, rng = [f"x{j}" for j in range(X.shape[1])], np.random.default_rng(seed)
    data = pd.DataFrame(X, columns=names).assign(y=y, w=weights, g=rng.integers(0, 2, len(y)))
    data.loc[rng.random(len(y)) < 0.03 * (seed % 2), "y"] = np.nan
    used = ((data.g == 1) & data.y.notna()).to_numpy()
    formula = f"y ~ {int(intercept)} + {' + '.join(names)}"
    options, weights = ({}, None) if weights is None else ({"weights": "w"}, weights[used])
    exact = exact_fit(with_ones(X[used], intercept), y[used], weights)
    one, two = (quietly(bh.ols_by, formula, data, by="g", threads=n, **options) for n in (1, 2))
    assert one.coef.equals(two.coef) and one.nobs[1] == used.sum()
    assert exact.error_of(one.coef.loc[1], one.se.loc[1]) <= 10.0 ** -one.stats.digits[1]
