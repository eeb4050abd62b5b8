"""Text that names the rows is refused by name, before any large matrix is formed."""

import numpy as np
import pandas as pd
import pytest

import betahat as bh


def orders(rows):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "order id": [f"o{at}" for at in range(rows)],
            "email": [f"u{at % (rows * 4 // 5)}@example.org" for at in range(rows)],
            "shop": rng.choice(list("abc"), rows),
            "x": rng.normal(size=rows),
            "y": rng.normal(size=rows),
        }
    )


@pytest.mark.parametrize("rows", [200, 1500, 30_000])
@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_both_are_named_and_the_remedy_works(rows, form, tmp_path):
    data = frame = orders(rows)
    if form != "frame":
        getattr(frame, f"to_{form}")(data := tmp_path / f"orders.{form}", index=False)
    with pytest.raises(bh.BetahatError, match=r"'order id' has .* and 'email' has") as refusal:
        bh.ols("y ~ .", data)
    remedy = str(refusal.value).partition("as in ")[2].partition(". For")[0]
    assert remedy == "y ~ . - `order id` - email"
    assert list(bh.ols(remedy, data).coef.index) == ["Intercept", "shop[T.b]", "shop[T.c]", "x"]


@pytest.mark.parametrize("formula", ["y ~ . | shop", "y ~ `order id`", "y ~ . | x ~ I(x^2)"])
def test_any_kind_of_fit_refuses_them(formula):
    with pytest.raises(bh.BetahatError, match="'order id' has 200"):
        bh.ols(formula, orders(200))


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_many_levels_that_are_meant_are_fitted():
    assert bh.ols("y ~ C(`order id`)", orders(200)).rank == 200
    assert bh.ols("y ~ email + x", orders(200)).df_resid == 39
