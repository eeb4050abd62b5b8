"""One record, a list of them, a pandas row, and single values beside lists."""

import numpy as np
import pytest
from houses import houses
from numpy.testing import assert_allclose

import betahat as bh

DATA = houses().assign(year=lambda d: 1960 + d.age, old=lambda d: d.age > 30)
pytestmark = pytest.mark.filterwarnings("ignore:Aliased:betahat.BetahatWarning")


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "area * zone + C(old)",
        "0 + area:age + C(zone, Sum)",
        "year + I(year^2) + I(year^3) + I(year^4)",
        "bs(area, df=6):zone + cr(age, df=4) + poly(w, 3)",
        "bs(age, degree=0, df=3) + bs(area, knots=[90], include_intercept=True)",
        "scale(area) + center(age):log(area / 2) + offset(sqrt(area))",
        "where(age > 9 & area < 99, -area, 2 ** w) + I(age // 7) + old",
        "age + year + zone | area ~ w",
        "log(area) | zone + old",
    ],
)
def test_one_record_equals_its_row_of_a_table(terms):
    fit = bh.ols(f"log(price) ~ {terms}", DATA)
    ends = [DATA.area.argmin(), DATA.area.argmax(), DATA.age.argmax(), *range(10)]
    records = DATA.iloc[ends].to_dict("records")
    scalars = [fit.model.record_equation.value(record) for record in records]
    assert_allclose(scalars, fit.predict(DATA)[ends], rtol=1e-13)
    assert fit.predict(records[0]).tolist() == scalars[:1]


@pytest.mark.parametrize(
    "terms",
    [
        "area + zone",
        "area | zone",
        "I(zone == 'east') + C(age > 9)",
        "fillna(age, 0) + cut(area, [0, 99, 300])",
        "i(zone, area)",
    ],
)
def test_every_form_of_record(terms):
    fit, row = bh.ols(f"log(price) ~ {terms}", DATA), DATA.iloc[0]
    want = fit.predict(DATA[:2], scale="response")
    for new in (row, row.to_dict(), [row.to_dict()]):
        assert_allclose(fit.predict(new, scale="response"), want[:1], strict=True)
    assert_allclose(fit.predict(DATA[:2].to_dict("records"), scale="response"), want)
    assert fit.augment(row).index.tolist() == [row.name]


def test_single_values_stand_beside_lists():
    fit = bh.ols("price ~ area + age + zone", DATA)
    want = fit.predict({"area": [50, 60], "age": [3, 3], "zone": ["east", "east"]})
    new = {"zone": "east", "area": [50, 60], "age": np.int8(3)}
    assert_allclose(fit.predict(new), want)
    assert_allclose(fit.augment(new).prediction, want)
    assert len(fit.predict({**new, "area": 50, "unused": [1, 2, 3]})) == 3


def test_an_unusual_record_is_treated_as_a_table_would_be():
    fit = bh.ols("price ~ bs(area, df=4) + log(year) + age + I(2 * age) + C(old) + zone", DATA)
    record = DATA.iloc[0].to_dict()
    for change in ({"area": None}, {"age": np.nan}, {"zone": None}):
        assert np.isnan(fit.predict(record | change)).all()
    assert np.isnan(fit.predict([record, {"area": 50}])).tolist() == [False, True]
    assert_allclose(fit.predict(record | {"zone": f" {record['zone']} "}), fit.predict(record))
    for change in ({"area": 1e3}, {"zone": "moon"}, {"old": 1}):
        with pytest.warns(bh.BetahatWarning, match="no estimate"):
            assert np.isnan(fit.predict(record | change)).all()
    for new, message in (
        (record | {"year": -1}, "undefined"),
        (record | {"age": "3"}, "needs numbers"),
        ({"area": 50}, "no column"),
        (DATA.iloc[0].drop("age"), "no column 'age'"),
    ):
        with pytest.raises(bh.BetahatError, match=message):
            fit.predict(new)
    islands = bh.ols("price ~ area | old + age", DATA)
    for change in ({"old": not record["old"]}, {"age": 99}):
        with pytest.warns(bh.BetahatWarning, match="no estimate"):
            assert np.isnan(islands.predict(record | change)).all()
    aliased = bh.ols("price ~ age + year", DATA)
    with pytest.warns(bh.BetahatWarning, match="aliased 'year'"):
        assert np.isnan(aliased.predict({"age": 1, "year": 1962})).all()
