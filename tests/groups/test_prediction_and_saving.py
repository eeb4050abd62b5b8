"""Results by row from each row's own group, before and after saving."""

import json

import numpy as np
import pandas as pd
import pytest
from group_helpers import quietly, sample
from segments import segments

import betahat as bh
from betahat.storage.document import checksum

DATA = segments()
FITS = [
    ("y ~ x + d", {}),
    ("y ~ x + scale(z)", {"weights": "w", "frequency": "n", "subset": "year > 2000"}),
    ("log(y) ~ x", {}),
    ("y ~ x * f", {}),
    ("y ~ 0 + x + I(z^2) + offset(d)", {"weights": "w"}),
    ("log(y) ~ x | firm + year", {"cluster": "firm"}),
    ("y ~ x + f | d ~ z", {"cluster": "firm", "vcov": "CR2"}),
]


def by_rows(data, of_group):
    values = np.full(len(data), np.nan)
    for label in data.g.dropna().unique():
        values[data.g == label] = of_group(label, data[data.g == label])
    return values


@pytest.mark.parametrize(("formula", "options"), FITS)
def test_rows_keep_their_order_and_saving_changes_nothing(formula, options, tmp_path):
    groups, new = bh.ols_by(formula, DATA, "g", **options), DATA[::-3].drop(columns="y")
    fits = {label: bh.ols(formula, rows, **options) for label, rows in DATA.groupby("g")}
    residuals = by_rows(DATA, lambda label, _: fits[label].residuals())
    np.testing.assert_allclose(groups.residuals(), residuals, atol=1e-10)
    np.testing.assert_allclose(groups.predict(), by_rows(DATA, lambda g, _: fits[g].fitted()))

    groups.save(tmp_path / "groups.json")
    loaded = bh.load(tmp_path / "groups.json")
    loaded.save(tmp_path / "again.json")
    loaded = bh.load(tmp_path / "again.json")
    pd.testing.assert_frame_equal(loaded.tidy(), groups.tidy(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.stats, groups.stats, check_exact=True)
    pd.testing.assert_frame_equal(loaded["west"].tidy(), groups["west"].tidy(), rtol=1e-9)
    assert repr(loaded) == repr(groups)
    for scale in ("model", "response"):
        wanted = by_rows(new, lambda label, rows, s=scale: fits[label].predict(rows, scale=s))
        for each in (groups, loaded):
            np.testing.assert_allclose(each.predict(new, scale=scale), wanted, rtol=1e-10)
    with pytest.raises(bh.BetahatError, match="were loaded"):
        loaded.residuals()


def test_rows_with_no_estimate_are_counted_in_one_warning():
    data = DATA[(DATA.g != "west") | (DATA.firm == 2)]
    groups = quietly(bh.ols_by, "y ~ x + f", data, "g", cluster="firm")
    new = {"g": ["mars", "east", None, "west", "mars", "north"], "x": 1.0, "f": list("pppppz")}
    with pytest.warns(bh.BetahatWarning) as caught:
        assert np.isnan(groups.predict(new)).tolist() == [True, False, True, True, True, True]
    (message,) = (str(each.message) for each in caught)
    assert "4 of the rows" in message and "1 with a group that could not be fitted" in message
    assert "2 with a group that the fit never saw, such as 'mars'" in message
    with pytest.raises(bh.BetahatError, match=r"row 0 .* never saw"):
        groups.predict(new | {"f": "p"}, unseen="error")
    with pytest.raises(bh.BetahatError, match="'g'"):
        groups.predict({"x": 1.0, "f": "p"})


@pytest.mark.filterwarnings("error")
def test_results_by_row_do_not_repeat_the_fits_warnings():
    data = DATA.dropna().assign(twin=lambda rows: 2 * rows.x)
    groups = quietly(bh.ols_by, "y ~ x + twin", data, "g")
    np.testing.assert_allclose(groups.predict(data) + groups.residuals(), data.y)


@pytest.mark.parametrize("formula", ["y ~ a + epoch", "y ~ 0 + a + epoch", "y ~ a + b + spike"])
def test_groups_that_predict_together_agree_with_their_own_fits(formula):
    data = sample(400, groups=5).assign(spike=lambda rows: rows.a**2 * (rows.g != 2))
    data.loc[data.g == 3, "y"] += 1e9 * data.a  # float64 would lose the residuals' digits
    groups = quietly(bh.ols_by, formula, data, "g")
    assert groups.models.equations().usable[[0, 3]].tolist() == [True, False]
    fits = {label: quietly(bh.ols, formula, rows) for label, rows in data.groupby("g")}
    predictions = by_rows(data, lambda label, rows: fits[label].predict(rows))
    np.testing.assert_allclose(groups.predict(data), predictions, rtol=1e-12, atol=1e-12)
    residuals = by_rows(data, lambda label, _: fits[label].residuals())
    np.testing.assert_allclose(groups.residuals(), residuals, rtol=0, atol=1e-11)


def test_an_unseen_level_and_a_value_beyond_bounds_are_named():
    groups = bh.ols_by("y ~ bs(x, df=4) + f", DATA, "g")
    new = {"g": ["east", "west", "north"], "x": [0.0, 99.0, 0.0], "f": list("ppz")}
    with pytest.warns(bh.BetahatWarning, match="2 of the rows.*level of 'f'.*'z'.*beyond"):
        assert np.isnan(groups.predict(new)).tolist() == [False, True, True]


def test_a_pair_of_labels_must_have_been_seen_together(tmp_path):
    data = DATA.assign(day=pd.to_datetime("2020-01-01") + pd.to_timedelta(DATA.firm % 8, "D"))
    bh.ols_by("y + d ~ x", data, ["g", "day"]).save(tmp_path / "both.json")
    groups = bh.load(tmp_path / "both.json")["d"]
    new = pd.DataFrame({"g": "east", "day": pd.date_range("2020-01-01", periods=3), "x": 0.0})
    wanted = bh.ols("d ~ x", data[(data.firm % 8 == 1) & data.g.notna()]).coef.Intercept
    np.testing.assert_allclose(quietly(groups.predict, new), [np.nan, wanted, np.nan])


@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}])
def test_lags_are_looked_up_in_the_new_rows(options, tmp_path):
    data, options = segments(gaps=False), options | {"panel": "firm", "time": "year"}
    groups = bh.ols_by("y ~ lag(x)", data, "g", **options)
    groups.save(tmp_path / "groups.json")
    wanted = by_rows(data, lambda _, rows: bh.ols("y ~ lag(x)", rows, **options).fitted())
    np.testing.assert_allclose(bh.load(tmp_path / "groups.json").predict(data), wanted)
    np.testing.assert_allclose(groups.residuals(), data.y - wanted, atol=1e-10)


def test_residuals_refuse_data_that_has_changed():
    data = {name: DATA.dropna()[name].to_numpy().copy() for name in ("y", "x", "firm")}
    groups = bh.ols_by("y ~ x", data, "firm")
    data["y"][100] += 1
    with pytest.raises(bh.BetahatError, match="has changed"):
        groups.residuals()


@pytest.mark.parametrize("formula", ["y ~ huge + tiny", "y ~ a + b + total", "exact ~ count"])
def test_extreme_and_empty_groups_are_saved(formula, tmp_path):
    data = sample(90, groups=3)
    data.loc[data.g == 1, ["y", "exact"]] = np.nan
    groups = quietly(bh.ols_by, formula, data, "g")
    groups.save(tmp_path / "groups.json")
    loaded = bh.load(tmp_path / "groups.json")
    assert list(loaded) == [0, 2]
    pd.testing.assert_frame_equal(quietly(loaded.get, 2).tidy(), groups.tidy().loc[2], rtol=1e-12)
    np.testing.assert_array_equal(quietly(loaded.predict, data), quietly(groups.predict, data))


@pytest.mark.parametrize(
    ("count", "options", "most"), [(3000, {}, 800), (60, {"vcov": "HC1"}, 2000)]
)
def test_a_file_takes_little_for_each_group(count, options, most, tmp_path):
    data = sample(10 * count).assign(g=np.arange(10 * count) % count)
    quietly(bh.ols_by("y ~ a + b", data, "g", **options).save, tmp_path / "groups.json")
    assert (tmp_path / "groups.json").stat().st_size < most * count


@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}])
def test_saving_warns_of_the_rows_that_it_gives_away(options, tmp_path):
    data = DATA.dropna().assign(flag=lambda rows: rows.tick % 2 * (rows.g != "north"))
    data.loc[0, "flag"], data.loc[[50, 51], "g"] = 1, "pair"
    groups = quietly(bh.ols_by, "y ~ flag", data, "g", **options)
    with pytest.warns(bh.BetahatWarning, match=r"rows of 2 of the 5 groups \(first 'north'\)"):
        groups.save(tmp_path / "groups.json")


@pytest.mark.parametrize(
    ("options", "damage"),
    [
        ({}, lambda part: part["by"][0]["codes"].reverse()),
        ({}, lambda part: part["terms"].reverse()),
        ({}, lambda part: part["sums"].pop("shift")),
        ({}, lambda part: part["statistics"]["nobs"].pop()),
        ({"vcov": "HC1"}, lambda part: part["fits"]["entries"].pop("solution")),
        ({"vcov": "HC1"}, lambda part: part.update(fits={"each": []})),
        ({"vcov": "HC1"}, lambda part: part.update(failed=[[9, ""]])),
    ],
)
def test_damage_is_refused_by_name(options, damage, tmp_path):
    bh.ols_by("y ~ x", DATA, "g", **options).save(path := tmp_path / "groups.json")
    document = json.loads(path.read_text())
    damage(document["parts"][0])
    path.write_text(json.dumps(document | {"checksum": checksum(document)}))
    with pytest.raises(bh.BetahatError, match=r"groups\.json is damaged"):
        bh.load(path)["east"]
