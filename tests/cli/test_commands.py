"""Each command gives the numbers of a peer, or of the library."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import betahat as bh

FORMULA = "body_mass_g ~ flipper_length_mm + species"
SIMPLE = "body_mass_g ~ flipper_length_mm"
TWO = "body_mass_g + bill_depth_mm ~ flipper_length_mm"


@pytest.fixture
def penguins():
    return pd.read_csv("penguins.csv")


def parsed(result):
    return json.loads(result.out, parse_constant=pytest.fail)


def frame(result):
    return pd.read_csv(io.BytesIO(result.out.encode()), engine="pyarrow")


def test_json_has_the_fits_names(betahat, penguins):
    record = parsed(betahat("fit", "penguins.csv", FORMULA, "--json"))
    peer = smf.ols(FORMULA, penguins).fit()
    assert record["coef"] == pytest.approx(dict(peer.params), rel=1e-9)
    assert record["pvalue"] == pytest.approx(dict(peer.pvalues), rel=1e-8)
    assert record["confint"]["upper"] == pytest.approx(dict(peer.conf_int()[1]), rel=1e-9)
    assert (record["nobs"], record["r2"]) == (342, pytest.approx(peer.rsquared))
    assert all(hasattr(bh.Fit, name) for name in record.keys() - {"vcov"})


def test_an_aliased_term_is_null_with_a_plain_warning(betahat):
    result = betahat("fit", "penguins.csv", f"{SIMPLE} + I(2*flipper_length_mm)", "--json")
    assert list(parsed(result)["coef"].values())[-1] is None
    assert result.err.startswith("Warning: Aliased terms") and result.err.count("\n") == 1


@pytest.mark.parametrize("data", ["penguins.csv", "-"])
@pytest.mark.parametrize(
    "flags, options",
    [
        ("--vcov HC3 --weights bill_depth_mm", {"vcov": "HC3", "weights": "bill_depth_mm"}),
        ("--cluster island --frequency year", {"cluster": "island", "frequency": "year"}),
        ("--cluster island --cluster year", {"cluster": ["island", "year"]}),
        ("--vcov HAC --lags 2 --threads 1", {"vcov": "HAC", "lags": 2}),
    ],
)
def test_options_reach_the_fit_from_a_file_or_standard_input(betahat, data, flags, options):
    content = Path("penguins.csv").read_bytes()
    record = parsed(betahat("fit", data, SIMPLE, "--json", *flags.split(), stdin=content))
    assert record["se"] == pytest.approx(dict(bh.ols(SIMPLE, "penguins.csv", **options).se), 1e-12)


def test_reading_options(betahat):
    lines = ["é;día", "1,500;01/02/2024", "2,500;02/02/2024", "-999;03/02/2024", "4,500;04/02/2024"]
    Path("odd.csv").write_text("\n".join(lines), "cp1252")
    flags = ["--sep", ";", "--decimal", ",", "--encoding", "cp1252", "--na-values", "-999"]
    record = parsed(betahat("fit", "odd.csv", "é ~ days(día)", "--json", "--dayfirst", *flags))
    assert (record["nobs"], record["coef"]["days(día)"]) == (3, pytest.approx(1))


def test_the_summary_explanation_and_csv(betahat):
    fit = bh.ols(FORMULA, "penguins.csv")
    assert betahat("fit", "penguins.csv", FORMULA).out == f"{fit.summary()}\n"
    assert str(fit.explain()) in betahat("fit", "penguins.csv", FORMULA, "--explain").out
    table = frame(betahat("fit", "penguins.csv", FORMULA, "--csv")).set_index("term")
    np.testing.assert_array_equal(table.drop(columns="response"), fit.tidy())


def test_a_report_from_standard_input(betahat):
    pytest.importorskip("matplotlib")
    betahat("fit", "-", FORMULA, "--report", "r.html", stdin=Path("penguins.csv").read_bytes())
    betahat("fit", "penguins.csv", FORMULA, "--report", "expected.html")
    assert len(Path("r.html").read_bytes()) == len(Path("expected.html").read_bytes())


def test_groups(betahat, penguins):
    command = ["fit", "penguins.csv", SIMPLE, "--by", "species", "--by", "year"]
    groups, table = parsed(betahat(*command, "--json"))["groups"], frame(betahat(*command, "--csv"))
    text = betahat(*command).out
    for group, (label, rows) in zip(groups, penguins.groupby(["species", "year"]), strict=True):
        peer = smf.ols(SIMPLE, rows).fit()
        assert group["group"] == {"species": label[0], "year": str(label[1])}
        assert group["se"] == pytest.approx(dict(peer.bse), rel=1e-9)
        own = table[(table.species == label[0]) & (table.year == label[1])]
        assert dict(zip(own.term, own.coef, strict=True)) == group["coef"]
        line = next(line for line in text.splitlines() if line.startswith("{}, {}".format(*label)))
        assert float(line.split()[-1]) == pytest.approx(peer.params.iloc[1], rel=1e-4)


def test_groups_with_clusters_are_saved_shown_and_predict(betahat, penguins):
    command = ["fit", "penguins.csv", f"{SIMPLE} | sex", "--by", "island", "--cluster", "species"]
    fitted = betahat(*command, "--save", "groups.json")
    assert "In 1 of 3 groups (first 'Torgersen')" in fitted.err and "--vcov HC1" in fitted.err
    assert "clustered by species" in fitted.out and betahat("show", "groups.json").out == fitted.out
    dream, torgersen = parsed(betahat("show", "groups.json", "--json"))["groups"][1:]
    rows = penguins[penguins.island == "Dream"]
    fit = bh.ols(f"{SIMPLE} | sex", rows, cluster="species")
    assert dream["se"] == pytest.approx(dict(fit.se)) and "one cluster" in torgersen["failed"]
    predicted = betahat("predict", "groups.json", "penguins.csv", "--keep", "island")
    assert "52 with a group that could not be fitted" in predicted.err
    table = frame(predicted)
    np.testing.assert_allclose(table.prediction[table.island == "Dream"], fit.predict(rows))
    assert "a fit for each group" in betahat("table", "groups.json", status=1).err


def test_groups_of_several_responses_with_intervals(betahat, penguins):
    text = betahat("fit", "penguins.csv", TWO, "--by", "species", "--save", "groups.json").out
    assert "for body_mass_g by species" in text and "for bill_depth_mm by species" in text
    table = frame(betahat("predict", "groups.json", "penguins.csv", "--interval", "prediction"))
    rows = penguins[penguins.species == "Gentoo"]
    wanted = bh.ols(SIMPLE, rows).predict_interval(rows, "prediction")
    np.testing.assert_allclose(table.body_mass_g_upper[rows.index], wanted.upper)


def test_a_table_of_groups_fits_the_page(betahat):
    text = betahat("fit", "penguins.csv", f"{SIMPLE} * sex * bill_depth_mm", "--by", "island").out
    assert max(map(len, text.splitlines())) <= 80 and text.count("Torgersen") > 1


@pytest.mark.parametrize("output", [None, "out.csv", "out.parquet"])
def test_predict_gives_one_row_for_each(betahat, penguins, output):
    betahat("fit", "penguins.csv", FORMULA, "--vcov", "HC1", "--save", "model.json")
    fit = bh.load("model.json")
    for flags, expected in [
        ([], pd.DataFrame({"prediction": fit.predict(penguins)})),
        (
            ["--interval", "prediction", "--level", "0.8"],
            fit.predict_interval(penguins, "prediction", 0.8),
        ),
    ]:
        result = betahat("predict", "model.json", "penguins.csv", *flags, "-o", output or "-")
        if output == "out.parquet":
            table = pd.read_parquet(output)
        else:
            table = pd.read_csv(output, engine="pyarrow") if output else frame(result)
        pd.testing.assert_frame_equal(table, expected, check_exact=True)
        assert table.iloc[3].isna().all()


def test_predict_keeps_the_order_of_many_batches(betahat):
    x = np.arange(400_000.0)
    pd.DataFrame({"x": x}).to_parquet("new.parquet", row_group_size=50_000)
    bh.ols("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 5]}).save("model.json")
    betahat("predict", "model.json", "new.parquet", "-o", "out.parquet")
    np.testing.assert_allclose(pd.read_parquet("out.parquet").prediction, 1 + 2 * x, rtol=1e-14)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 1"])
@pytest.mark.parametrize("content, rows", [(b"x\n", 0), (b"x,z\n1,\n,2\n3,4\n", 3)])
def test_predict_from_standard_input(betahat, formula, content, rows):
    bh.moments(formula, {"x": [0, 1, 2], "y": [1, 3, 6]}).save("moments.json")
    assert frame(betahat("predict", "moments.json", "-", stdin=content)).shape == (rows, 1)


def test_several_responses_all_the_way(betahat, penguins):
    record = parsed(betahat("fit", "penguins.csv", TWO, "--json", "--save", "model.json"))
    assert record == parsed(betahat("show", "model.json", "--json"))
    table = frame(betahat("predict", "model.json", "-", stdin=Path("penguins.csv").read_bytes()))
    for response in ("body_mass_g", "bill_depth_mm"):
        peer = smf.ols(f"{response} ~ flipper_length_mm", penguins).fit()
        assert record[response]["coef"] == pytest.approx(dict(peer.params), rel=1e-9)
        np.testing.assert_allclose(table[f"{response}_prediction"], peer.predict(penguins))


@pytest.mark.parametrize("kinds", [(bh.ols,) * 3, (bh.moments,) * 3, (bh.moments, bh.ols, bh.ols)])
def test_merge_equals_one_fit(betahat, penguins, kinds):
    for at, name in enumerate(["Gentoo", "Chinstrap", "Adelie"]):
        penguins[penguins.species == name].to_csv(f"{at}.csv")
        kinds[at](FORMULA, f"{at}.csv").save(f"{at}.json")
    merged = parsed(betahat("merge", "0.json", "1.json", "2.json", "-o", "all.json", "--json"))
    whole = parsed(betahat("fit", "0.csv", "1.csv", "2.csv", FORMULA, "--json"))
    assert merged == parsed(betahat("show", "all.json", "--json"))
    assert isinstance(bh.load("all.json"), bh.Fit if bh.ols in kinds else bh.Moments)
    for name in ("coef", "se", "nobs", "dropped", "aic"):
        assert merged[name] == pytest.approx(whole[name], rel=1e-11)


@pytest.mark.parametrize("command", [[], ["fit"], ["predict"], ["show"], ["merge"]])
def test_help_fits_the_page(betahat, command):
    text = betahat(*command, "--help").out
    assert text.startswith("usage: betahat") and max(map(len, text.splitlines())) <= 80


def test_version(betahat):
    assert betahat("--version").out.startswith("betahat 0.")
