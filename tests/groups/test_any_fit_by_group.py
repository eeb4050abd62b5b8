"""Effects, instruments and every covariance by group: each equals `ols` on the group's rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from group_helpers import quietly
from segments import segments

import betahat as bh
from betahat.numerics import tuning

DATA = segments()
FITS = [
    *(("y ~ x + f", {"vcov": kind}) for kind in ("HC0", "HC3")),
    ("y ~ x | firm + year", {}),
    ("y ~ x | firm[z]", {"cluster": "firm", "weights": "w"}),
    ("y ~ x | firm^f", {"singletons": "keep", "vcov": "HC1"}),
    ("y ~ x | firm^f", {"frequency": "n"}),
    ("y ~ x | year", {"cluster": "firm", "vcov": "CR2"}),
    ("y ~ x", {"cluster": "firm", "vcov": "CR3", "subset": "year > 2001"}),
    ("y ~ x + d", {"cluster": ["firm", "year"]}),
    ("y ~ x", {"vcov": "HAC", "time": "tick"}),
    ("y ~ x", {"vcov": "HAC", "lags": 2}),
    ("y ~ x | firm", {"vcov": "HAC", "time": "year", "panel": "firm"}),
    ("y ~ x | firm", {"vcov": "DK", "time": "year"}),
    ("y ~ x", {"vcov": "Conley", "coords": ("lat", "lon"), "cutoff": 80}),
    ("y ~ lag(x) | firm", {"vcov": "DK", "time": "year", "panel": "firm", "subset": "tick > 40"}),
    ("y ~ x | d ~ z + z2", {"method": "liml"}),
    ("y ~ x | firm | d ~ z + z2", {"cluster": "firm"}),
]


def assert_rows_equal_ols(groups, formula, data, **options):
    tidy, stats = groups.tidy(0.9), groups.stats.drop(columns="digits")
    for label in groups:
        fit, own = quietly(bh.ols, formula, data[data.g == label], **options), groups[label]
        for table in (tidy.loc[label], own.tidy(0.9)):
            pd.testing.assert_frame_equal(table, fit.tidy(0.9), rtol=1e-9)
        np.testing.assert_allclose(groups.df.loc[label], fit.df)
        np.testing.assert_allclose(stats.loc[label], [getattr(fit, name) for name in stats])
        assert own.dropped == fit.dropped


@pytest.mark.parametrize(("formula", "options"), FITS)
def test_each_group_equals_ols(formula, options):
    groups = quietly(bh.ols_by, formula, DATA, "g", **options)
    assert list(groups) == ["east", "north", "south", "west"]
    assert_rows_equal_ols(groups, formula, DATA, **options)
    if "frequency" not in options:
        assert groups.nobs.sum() + sum(groups.dropped.values()) == len(DATA)


@pytest.mark.parametrize("cells", [500, 10**6])
def test_a_stream_is_enough_whether_or_not_its_rows_fit_in_memory(cells, monkeypatch):
    monkeypatch.setattr(tuning, "DEALT_CELLS", cells)
    for name in ("FEWEST_BATCH_ROWS", "MOST_BATCH_ROWS"):
        monkeypatch.setattr(tuning, name, 30)
    stream = (DATA[at : at + 37] for at in range(0, len(DATA), 37))
    groups = bh.ols_by("y ~ x + f", stream, "g", vcov="HAC", lags=3)
    assert_rows_equal_ols(groups, "y ~ x + f", DATA, vcov="HAC", lags=3)


def test_a_table_can_be_dealt_in_several_runs(monkeypatch):
    monkeypatch.setattr(tuning, "DEALT_CELLS", 500)
    monkeypatch.setattr(tuning, "THREADED_CELLS", 0)
    monkeypatch.setattr(tuning, "MOST_BATCH_ROWS", 30)
    data = DATA.assign(f=pd.Categorical(DATA.f, ["r", "p", "q"]))
    groups = bh.ols_by("y ~ x + f | firm", data, "g", vcov="HC2")
    assert_rows_equal_ols(groups, "y ~ x + f | firm", data, vcov="HC2")


def test_a_file_is_read_once_for_each_call(tmp_path, monkeypatch):
    from betahat.sources.local import LocalSource

    DATA.to_csv(path := tmp_path / "a.csv", index=False)
    passes, read = [], LocalSource.each_uncut
    monkeypatch.setattr(LocalSource, "each_uncut", lambda *a: passes.append(1) or read(*a))
    groups = bh.ols_by("log(y) ~ x | firm", path, "g", cluster="year")
    groups.save(tmp_path / "groups.json")
    assert len(passes) == 1
    groups.residuals(), groups.predict(path, scale="response")
    assert len(passes) == 3


def test_a_group_can_still_read_other_columns_after_a_pickle():
    groups = pickle.loads(pickle.dumps(bh.ols_by("y ~ x | firm", DATA, "g", vcov="HC1")))
    fit = bh.ols("y ~ x | firm", DATA[DATA.g == "west"])
    np.testing.assert_allclose(groups["west"].with_vcov().se, fit.se)
    np.testing.assert_allclose(groups["west"].residuals(), fit.residuals(), atol=1e-10)
    groups = bh.ols_by("y ~ x | firm", DATA, "g")
    clustered = groups["west"].with_vcov(cluster="year")
    np.testing.assert_allclose(clustered.se, fit.with_vcov(cluster="year").se)


def test_groups_with_too_few_clusters_are_nan_under_one_warning():
    data = DATA[DATA.g.isin(["north", "east"]) | DATA.firm.isin([2, 7])].dropna()
    with pytest.warns(bh.BetahatWarning) as caught:
        groups = bh.ols_by("y ~ x", data, "g", cluster="firm")
    assert len(caught) == 1
    assert "In 2 of 4 groups (first 'south')" in str(caught[0].message)
    assert list(groups) == ["east", "north"] and list(groups.failed) == ["south", "west"]
    assert groups.tidy().loc[["south", "west"]].isna().all(axis=None)
    assert groups.dropped == {"in a group that cannot be fitted": 19}
    with pytest.raises(KeyError, match="one cluster"):
        groups["west"]
    assert_rows_equal_ols(groups, "y ~ x", data, cluster="firm")


def test_every_groups_warnings_become_one():
    data = DATA.assign(twin=np.where(DATA.g == "east", DATA.z, 2 * DATA.x))
    with pytest.warns(bh.BetahatWarning, match=r"3 of 4 groups \(first 'north'\), alias") as caught:
        groups = bh.ols_by("y ~ x + twin", data, "g", vcov="HC1")
    assert len(caught) == 1 and groups.coef.twin.isna().tolist() == [False, True, True, True]


@pytest.mark.parametrize("terms", ["x + f", "x * f + z", "x + C(f, Sum)", "0 + f + C(n) + x"])
@pytest.mark.parametrize("absent", ["p", "q"])
def test_absent_levels_are_as_with_classical_errors(terms, absent):
    data = DATA[((DATA.g != "east") | (DATA.f != absent)) & ((DATA.g != "west") | (DATA.n > 0))]
    robust, classical = (
        quietly(bh.ols_by, f"y ~ {terms}", data, "g", vcov=kind) for kind in ("HC1", "iid")
    )
    pd.testing.assert_frame_equal(robust.coef, classical.coef)


def test_a_group_outside_the_subset_is_no_group():
    options = {"subset": "g != 'east'", "weights": "w"}
    robust, classical = (bh.ols_by("y ~ x", DATA, "g", vcov=v, **options) for v in ("HC1", None))
    pd.testing.assert_frame_equal(robust.coef, classical.coef)
    assert robust.dropped == classical.dropped


def test_several_responses_and_columns_of_groups():
    data = DATA.assign(late=DATA.year > 2004)
    results = bh.ols_by("y + d ~ x | firm", data, ["g", "late"], vcov="HC1")
    for response, groups in results.items():
        fit = bh.ols(f"{response} ~ x | firm", data[(data.g == "east") & data.late], vcov="HC1")
        pd.testing.assert_frame_equal(groups.tidy().loc["east", True], fit.tidy())
