"""Stata's value labels and display formats never change a value."""

import numpy as np
import pandas as pd
import pytest
from source_helpers import assert_same_fit, labels_of, values_of

import betahat as bh

RNG = np.random.default_rng(0)
CODES = pd.DataFrame(
    {
        "x": RNG.normal(size=24),
        "y": RNG.normal(size=24),
        "union": np.int8([0, 1, 1] * 8),
        "grade": np.float32([10, 30, 20, np.nan] * 6),
        "size": np.int16(RNG.integers(1, 4, 24)),
    }
)
LABELS = {
    "union": {0: "no", 1: "yes"},
    "grade": {10: "low", 20: "mid", 30: "high"},
    "size": {1: "3", 2: "2", 3: "1"},
}
NAMED = CODES.assign(
    **{
        name: pd.Categorical(CODES[name].map(labels), list(labels.values()))
        for name, labels in LABELS.items()
    }
)


def write(path, frame=CODES, labels=LABELS, **options):
    frame.to_stata(path, write_index=False, value_labels=labels, **options)
    return path


@pytest.fixture(params=[114, 118])
def survey(request, tmp_path):
    return write(tmp_path / "survey.dta", version=request.param)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(union == 1)",
        "y ~ I((union != 0) * x)",
        "y ~ I(grade in [10, 30]) + I(grade > 15)",
        "y ~ I(grade / 10) + log(size)",
        "y ~ I(size == 1) + I(union == size)",
        "y ~ poly(grade, 2)",
        "union ~ x",
        "grade ~ x + offset(size)",
    ],
)
def test_a_labelled_variable_is_its_code_where_a_number_is_needed(survey, formula):
    assert_same_fit(formula, survey, CODES)
    assert_same_fit(formula, survey, CODES, weights="size", vcov="HC1")


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ grade",
        "y ~ x * union",
        "y ~ C(grade, Treatment('mid'))",
        "y ~ I(union == 'yes') + I(grade in ['low', 'mid'])",
        "y ~ x | grade",
    ],
)
def test_a_labelled_variable_is_a_factor_with_its_labels(survey, formula):
    assert_same_fit(formula, survey, NAMED)


def test_a_saved_model_reads_a_variable_in_both_ways(survey, tmp_path):
    fit = bh.ols("y ~ union + I(union * x)", survey)
    expected = bh.ols("y ~ union + I(union * x)", CODES)
    assert fit.coef.index[1] == "union[T.yes]"
    fit.save(tmp_path / "model.json")
    np.testing.assert_allclose(bh.load(tmp_path / "model.json").predict(survey), expected.fitted())


def test_gaps_shared_labels_and_partly_labelled_variables(tmp_path):
    frame = pd.DataFrame(
        {"all": [2, np.nan, 1], "some": [1, 5, 9], "same": [1, 2, 1], "text": ["a", "", "b"]}
    )
    labels = {"all": {1: "no", 2: "yes"}, "some": {9: "refused"}, "same": {1: "x", 2: "x"}}
    path = write(tmp_path / "a.dta", frame, labels)
    assert (labels_of(path, "all"), values_of(path, "all")) == (["yes", None, "no"], [2, None, 1])
    assert labels_of(path, "some") == [1, 5, 9]
    assert labels_of(path, "same") == ["1. x", "2. x", "1. x"]
    assert values_of(path, "text") == ["a", None, "b"]


def test_a_year_is_a_number_and_a_day_is_a_date(tmp_path):
    clean = CODES.assign(year=2000 + np.arange(24), day=pd.date_range("2020-01-01", periods=24))
    stored = clean.assign(year=pd.to_datetime(clean.year.astype(str)))
    path = write(tmp_path / "a.dta", stored, convert_dates={"year": "ty", "day": "td"})
    for formula in ("y ~ year", "y ~ I(year >= 2010)", "y ~ days(day)"):
        assert_same_fit(formula, path, clean)


@pytest.mark.parametrize(
    ("later", "levels"),
    [
        ({1: "A", 2: "B"}, [1, 2, 2, 3]),
        ({}, [1, 2, 2, 3]),
        ({2: "b", 3: "c"}, ["A", "B", "B", "c"]),
        ({2: "B", 3: "A"}, ["1. A", "2. B", "2. B", "3. A"]),
    ],
)
def test_files_agree_by_code(tmp_path, later, levels):
    write(tmp_path / "1.dta", pd.DataFrame({"g": [1, 2]}), {"g": {1: "A", 2: "B"}})
    write(tmp_path / "2.dta", pd.DataFrame({"g": [2, 3]}), {"g": later} if later else None)
    assert labels_of(tmp_path, "g") == levels
    assert values_of(tmp_path, "g") == [1, 2, 2, 3]


def test_files_that_were_encoded_apart_are_refused_as_levels(tmp_path):
    write(tmp_path / "1.dta")
    write(tmp_path / "2.dta", labels=LABELS | {"union": {0: "yes", 1: "no"}})
    with pytest.raises(bh.BetahatError, match=r"Code 0 of 'union' is 'no' in .*C\(I\(union\)\)"):
        bh.ols("y ~ union", tmp_path)
    assert_same_fit("y ~ C(I(union))", tmp_path, pd.concat([CODES, CODES]))


def test_labels_in_one_part_and_codes_in_another_are_not_more_levels(tmp_path):
    whole, partly = write(tmp_path / "1.dta"), write(tmp_path / "2.dta", labels={"union": {1: "y"}})
    for first, second in [(whole, partly), (partly, whole)]:
        with pytest.raises(bh.BetahatError, match="'union' has a label for every value in one"):
            bh.ols("y ~ C(union)", first).update(second)
        with pytest.raises(bh.BetahatError, match="'union' has a label for every value in one"):
            bh.moments("y ~ C(union)", first) + bh.moments("y ~ C(union)", second)
    assert bh.ols("y ~ C(I(union))", whole).update(partly).rank == 2


def test_a_reworded_label_is_not_another_level(tmp_path):
    first = bh.moments("y ~ union", write(tmp_path / "1.dta"))
    first.save(tmp_path / "first.json")
    reworded = write(tmp_path / "2.dta", labels={"union": {0: "no", 1: "member"}})
    longer = write(tmp_path / "3.dta", labels={"union": {0: "no", 1: "yes", 2: "unsure"}})
    for earlier in (first, bh.load(tmp_path / "first.json")):
        with pytest.raises(bh.BetahatError, match=r"'yes' in one part .* 'member' in the other"):
            earlier.fit().update(reworded)
        with pytest.raises(bh.BetahatError, match="may be one code"):
            bh.moments("y ~ union", reworded) + earlier
        assert earlier.fit().update(longer).rank == 2
