"""A saved or pickled model holds no more than it needs, and says what it gives away."""

import pickle

import numpy as np
import pandas as pd
import pytest
from textbook import panel

import betahat as bh

DATA = panel(0).dropna().reset_index(drop=True)
DATA["chief"] = 1.0 * (DATA.index == 7)
DATA["rank"] = np.where(DATA.chief, "chief", DATA.g)
DATA["side"] = np.where(
    (DATA.index == DATA.g.eq("p").argmax()) | (DATA.g != "p") & (DATA.a > 0), "l", "r"
)


@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}, {"cluster": "unit"}], ids=str)
@pytest.mark.parametrize(
    ("right", "named"),
    [("a + rank", r"rank\[chief\]"), ("a + chief", "chief"), ("g * side", r"g\[p\]:side\[l\]")],
)
def test_saving_names_a_row_that_is_alone(right, named, options, tmp_path):
    fit = bh.ols(f"y ~ {right}", DATA, **options)
    with pytest.warns(bh.BetahatWarning, match=f"gives away the only row of '{named}'"):
        fit.save(tmp_path / "model.json")


@pytest.mark.filterwarnings("error")
def test_only_a_file_that_gives_a_row_away_is_warned_of(tmp_path):
    bh.ols("y ~ a + g * judge | unit", DATA).save(tmp_path / "model.json")
    with pytest.warns(bh.BetahatWarning, match="gives away"):
        bh.moments("y ~ rank", DATA, weights="w").save(tmp_path / "moments.json")


def test_unused_labels_are_left_out_and_the_order_survives(tmp_path):
    order = ["r", "secret", "q", "p"]
    data = DATA.assign(g=pd.Categorical(DATA.g, order))
    for name, part in {"first": data[data.g != "r"], "second": data[data.g == "r"]}.items():
        bh.moments("y ~ g", part).save(tmp_path / name)
        assert "secret" not in (tmp_path / name).read_text()
    first, want = bh.load(tmp_path / "first"), bh.ols("y ~ g", data).coef
    pd.testing.assert_series_equal((first + bh.load(tmp_path / "second")).fit().coef, want)
    pd.testing.assert_series_equal(first.fit().update(data[data.g == "r"]).coef, want)


@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ a | unit"])
@pytest.mark.parametrize(
    "shape", [lambda d: d, lambda d: [d[:50], d[50:]], lambda d: dict(d.items())]
)
def test_a_pickle_holds_only_the_columns_in_use(formula, shape):
    fit = bh.ols(formula, shape(DATA.assign(diagnosis="confidential", salary=1234.5)), vcov="HC1")
    content = pickle.dumps(fit)
    assert b"confidential" not in content and np.float64(1234.5).tobytes() not in content
    np.testing.assert_array_equal(pickle.loads(content).residuals(), fit.residuals())


@pytest.mark.parametrize(("effects", "rows"), [("unit", 1), ("unit[period]", 2)])
def test_saving_tells_of_an_absorbed_level_that_is_fitted_exactly(effects, rows, tmp_path):
    data = DATA[(DATA.unit != 3) | (DATA.groupby("unit").cumcount() < rows)]
    fit = bh.ols(f"y ~ a | {effects}", data, singletons="keep")
    with pytest.warns(bh.BetahatWarning, match="gives away the rows of 1 of the absorbed levels"):
        fit.save(tmp_path / "model.json")
