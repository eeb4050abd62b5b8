"""Labels, alignment, the edges of windows, and refusals."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from group_helpers import quietly, sample

import betahat as bh


@pytest.mark.parametrize(
    "labels",
    [
        [2**53 + 1, 2**53],
        ["7", "007"],
        [True, False],
        [0.5, -1.5],
        pd.to_datetime(["2024-02-01", "2024-01-01"]).tolist(),
    ],
)
def test_labels_are_exact_and_sorted(labels):
    data = pd.DataFrame({"g": labels * 3, "y": [1.0, 10, 2, 20, 3, 30]})
    groups = bh.ols_by("y ~ 1", data, by="g")
    assert list(groups) == groups.coef.index.tolist() == labels[::-1]
    assert groups.coef.Intercept.tolist() == [20, 2]
    assert groups[labels[0]].residuals() == pytest.approx([-1, 0, 1])


def test_missing_labels_and_empty_groups():
    labels = pd.Categorical(["a", "a", None, "b", "c", "c"], ["unused", "c", "b", "a"])
    data = pd.DataFrame({"g": labels, "y": [1, 2, 3, np.nan, 5, 7]})
    groups = quietly(bh.ols_by, "y ~ 1", data, by="g")
    assert groups.dropped == {"missing g": 1, "missing y": 1}
    assert groups.nobs.to_dict() == {"a": 2, "b": 0, "c": 2}
    assert groups.coef.loc["b"].isna().all() and groups.stats.loc["b", "sigma":"bic"].isna().all()
    assert list(dict(groups)) == ["a", "c"] and "b" not in groups and groups.get([]) is None
    with pytest.raises(bh.BetahatError, match="label 'b'"):
        groups["b"]


def test_the_dot_leaves_out_the_option_columns():
    data = sample(50)[["y", "a", "g", "w", "epoch"]]
    windows = bh.rolling("y ~ .", data, 5, by="g", weights="w", time="epoch")
    assert windows.coef.columns.tolist() == ["Intercept", "a"]


def test_windows_keep_the_index_and_cannot_be_changed():
    data = sample(30).set_axis(list("abc") * 10)
    windows = bh.rolling("y ~ a", data, 5)
    for name in ("coef", "se", "tvalue", "pvalue", "r2", "sigma", "nobs", "prediction"):
        assert getattr(windows, name).index.equals(data.index)
    coef = windows.coef
    coef["a"] = 0
    assert windows.coef.a.ne(0).all()


@pytest.mark.parametrize(
    ("window", "min_rows", "fitted"),
    [(4, None, [3, 4, 5, 8, 9]), (4, 3, [2, 3, 4, 9]), (None, 5, [7, 8, 9]), (99, None, [])],
)
def test_which_windows_are_fitted(window, min_rows, fitted):
    data = sample(10)
    data.loc[[4, 5, 6], "y"] = np.nan
    windows = bh.rolling("y ~ a", data, window, min_rows=min_rows)
    assert np.flatnonzero(windows.coef.a.notna()).tolist() == fitted


@pytest.mark.parametrize("unit", ["s", "ns"])
@pytest.mark.parametrize("by", [None, "one"])
@pytest.mark.parametrize(
    "window", ["2d", "48 hours", "1w", "90min", "9999999w", timedelta(3), np.timedelta64(150, "m")]
)
def test_durations_count_rows_as_pandas_does(window, unit, by):
    data = sample(300)
    hours = np.random.default_rng(0).integers(1, 4, 300).cumsum()
    start = pd.Timestamp("2024-03-20", tz="Europe/Paris")
    data["t"] = (start + pd.to_timedelta(hours, "h")).as_unit(unit)
    theirs = {"2d": "48h", "1w": "168h", "48 hours": "48h", "9999999w": "9999h"}.get(window, window)
    wanted = data.rolling(pd.Timedelta(theirs), on="t").y.count()
    assert (
        quietly(bh.rolling, "y ~ 1", data, window, time="t", by=by).nobs.tolist() == wanted.tolist()
    )


def test_dates_as_text_are_sorted():
    data = {"y": [8.0, 1, 2, 4], "t": ["2024-01-09", "2024-01-01", "2024-01-02", "2024-01-03"]}
    windows = bh.rolling("y ~ 1", data, "36h", time="t")
    np.testing.assert_array_equal(windows.coef.Intercept, [8, 1, 1.5, 3])
    np.testing.assert_array_equal(windows.prediction, [3, np.nan, 1, 1.5])


def test_text_stays_text_when_printed():
    data = pd.DataFrame({"g": ["\x1b[2J", "b"] * 3, "y": [1.0, 2, 4, 3, 5, 9]})
    shown = repr(bh.ols_by("y ~ 1", data, by="g"))
    assert "2 groups, 6 rows" in shown and "\x1b" not in shown
    assert "4 windows in 6 rows" in repr(bh.rolling("y ~ 1", data, 3))


@pytest.mark.parametrize(
    ("call", "formula", "options", "message"),
    [
        (bh.ols_by, "y ~ a", {}, "Name the column"),
        (bh.ols_by, "y ~ a", {"by": "gg"}, "gg"),
        (bh.ols_by, "y ~ a", {"by": ["g", "g"]}, "different names"),
        (bh.ols_by, "y ~ a", {"by": np.zeros(600)}, "name of a column"),
        (bh.rolling, "y ~ a", {"window": 9, "vcov": "HC1"}, "call ols on its rows"),
        (bh.ols_by, "y ~ a", {"by": "g", "cluster": "g"}, "No group can be fitted. In '0': Column"),
        (bh.ols_by, "y ~ a", {"by": "g", "method": "liml"}, "needs instruments"),
        (bh.ols_by, "y ~ log(count) | f", {"by": "g"}, "infinite or undefined at row"),
        (bh.ols_by, "y ~ blank | f", {"by": "g"}, "600 for missing blank"),
        (bh.ols_by, "y ~ a | f", {"by": "blank"}, "600 for missing blank"),
        (bh.ols_by, "y ~ a", {"by": "g", "weight": "w"}, "weights"),
        (bh.ols_by, "y ~ a", {"by": "g", "weights": "a"}, "zero or more"),
        (bh.rolling, "y ~ a | f", {"window": 9}, "absorbed"),
        (bh.ols_by, "y ~ log(count)", {"by": "g"}, "infinite"),
        (bh.ols_by, "y ~ C(epoch)", {"by": "g"}, "limit"),
        (bh.ols_by, "y ~ blank", {"by": "g"}, "600 for missing blank"),
        (bh.ols_by, "y ~ f", {"by": "blank"}, "600 for missing blank"),
        (bh.ols_by, "y ~ a", {"by": "blank"}, "600 for missing blank"),
        (bh.rolling, "y ~ a", {}, "Give a window"),
        *(
            (bh.rolling, "y ~ a", {"window": w}, "not a window")
            for w in (0, 2.5, True, "3mo", "5m")
        ),
        (bh.rolling, "y ~ a", {"window": "9d"}, "time="),
        (bh.rolling, "y ~ a", {"window": "9d", "time": "epoch"}, "holds numbers"),
        (bh.rolling, "y ~ a", {"window": 9, "time": "f"}, "not a date"),
        (bh.rolling, "y ~ a", {"window": 9, "time": "blank"}, "600 for missing blank"),
        (bh.rolling, "y ~ a", {"window": 9, "min_rows": 10}, "can reach"),
        (bh.rolling, "y ~ a", {"window": 9, "min_rows": 0}, "whole number"),
        (bh.rolling, "y ~ scale(a)", {"window": 9}, "look ahead"),
    ],
)
def test_refusals(call, formula, options, message):
    with pytest.raises(bh.BetahatError, match=message):
        call(formula, sample(600).assign(blank=np.nan), **options)


def test_no_rows():
    for call, option in ((bh.ols_by, "g"), (bh.rolling, 5)):
        with pytest.raises(bh.BetahatError, match="no rows"):
            call("y ~ a", sample(9)[:0], option)


def test_several_responses_give_the_mapping_that_ols_gives():
    data, formula = sample(60, groups=2), "y + b ~ a"
    moments = bh.moments(formula, data)
    results = [
        bh.ols_by(formula, data, by="g"),
        bh.rolling(formula, data, 20),
        bh.cross_validate(formula, data),
        moments.fit(),
        moments.ridge(1.0),
        moments.best_subsets(),
    ]
    for result in results:
        assert type(result) is type(bh.ols(formula, data))
        assert {name: each.response for name, each in result.items()} == {"y": "y", "b": "b"}
