"""Lags on an engine, whose partitions cut through units and periods."""

import pytest
from lag_oracle import firms
from numpy.testing import assert_allclose

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def test_lags_are_those_of_a_frame_in_memory(spread):
    data = firms(3).sample(frac=1, random_state=0)
    data["firm"] = ("f" + data.firm.astype(str)).mask(data.z > 1.8)
    data["kind"] = data["size"] % 3
    formula = "diff(y) ~ lead(lag(fillna(x, 0), 2)) + lag(g) + C(lag(kind))"
    frame, options = spread(data), {"panel": "firm", "time": "day"}
    got, want = bh.ols(formula, frame, **options), bh.ols(formula, data, **options)
    assert list(got.coef.index) == list(want.coef.index)
    assert_allclose(got.tidy(), want.tidy(), 1e-9)
    shown = got.augment(frame)
    shown = shown.compute() if hasattr(shown, "compute") else shown.toArrow().to_pandas()
    assert list(shown) == [*data, "prediction"]
    assert_allclose(shown.prediction, want.predict(data), 1e-9)


def test_a_repeated_unit_and_time_is_refused(spread):
    data = firms(3, holes=False)
    with pytest.raises(bh.BetahatError, match="firm '7' and year 1992"):
        bh.ols("y ~ lag(x)", spread(data.loc[[*data.index, 16]]), panel="firm", time="year")
