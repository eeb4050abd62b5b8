"""A loaded model is the saved one, to the last bit."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved_models import MODELS, answers, fitted, table

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
DATA, NEW = table(), table(40, seed=1)
SAVED = Path(__file__).parent / "saved"


def reloaded(saved, folder):
    saved.save(folder / "model.json")
    return bh.load(folder / "model.json")


@pytest.mark.parametrize("name", MODELS)
def test_loading_and_pickling_change_no_bit(name, tmp_path):
    fit = fitted(name, DATA)
    loaded, expected = reloaded(fit, tmp_path), answers(fit, DATA)
    assert answers(loaded, DATA) == expected
    assert answers(pickle.loads(pickle.dumps(fit)), DATA) == expected
    assert answers(pickle.loads(pickle.dumps(loaded)), DATA) == expected
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "model.json").read_bytes()


@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}, {"intercept": False, "vcov": "HC3"}])
@pytest.mark.parametrize("rows, columns", [(1, 1), (3, 5), (400, 90)])
def test_a_model_of_arrays_predicts_arrays(rows, columns, options, tmp_path):
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, columns))
    fit = bh.ols(X=X, y=rng.normal(size=rows), **options)
    assert answers(reloaded(fit, tmp_path), X) == answers(fit, X)


def test_any_column_name_survives(tmp_path):
    names = ["a b", "`", "x~y", "1", ".", "None", "line\nbreak", "C(x)", "é"]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, len(names))), columns=names)
    fit = bh.ols(X=X, y=DATA.x[:30].rename("the y"))
    assert answers(reloaded(fit, tmp_path), X) == answers(fit, X)


def test_responses_are_saved_together_or_alone(tmp_path):
    fits = bh.ols("y + y2 ~ x + g", DATA, vcov="HC1")
    together, alone = reloaded(fits, tmp_path), reloaded(fits["y2"], tmp_path)
    assert list(together) == ["y", "y2"]
    assert answers(together["y"], NEW) == answers(fits["y"], NEW)
    assert answers(together["y2"], NEW) == answers(alone, NEW) == answers(fits["y2"], NEW)


@pytest.mark.parametrize("rows", [0, 60])
def test_loaded_moments_add_and_fit(rows, tmp_path):
    first, second = (bh.moments("y ~ huge * g + size", part) for part in (DATA[:rows], DATA[rows:]))
    expected = answers((first + second).fit(), NEW)
    assert answers((reloaded(first, tmp_path) + second).fit(), NEW) == expected
    assert answers((pickle.loads(pickle.dumps(first)) + second).fit(), NEW) == expected


def test_what_needs_rows_says_so(tmp_path):
    loaded = reloaded(fitted("HC1", DATA), tmp_path)
    for call in (loaded.residuals, loaded.influence, lambda: loaded.with_vcov("HC3")):
        with pytest.raises(bh.BetahatError, match="needs the rows"):
            call()
    classical = bh.ols("y ~ year + I(year^2) + g", DATA, weights="w")
    assert loaded.with_vcov("iid").se.equals(classical.se)


def test_the_file_is_small_strict_json_whatever_the_rows(tmp_path):
    for rows in (100, 50_000):
        fit = bh.ols("y ~ x + z + g", table(rows), cluster="t")
        fit.save(tmp_path / "model.json")
        text = (tmp_path / "model.json").read_text("ascii")
        assert len(text) < 6000
        document = json.loads(text, parse_constant=pytest.fail)
        assert dict(zip(document["terms"], document["fits"][0]["se"], strict=True)) == dict(fit.se)


def test_many_levels_take_room_in_proportion(tmp_path):
    data = table(4000).assign(level=np.arange(4000) % 1000)
    fit = bh.ols("y ~ x + C(level)", data)
    assert reloaded(fit, tmp_path).predict_interval(data).equals(fit.predict_interval(data))
    assert (tmp_path / "model.json").stat().st_size < 400 * 1000


def test_rows_of_leverage_one_are_not_saved_silently(tmp_path):
    fit = fitted("leverage one", DATA)
    with pytest.warns(bh.BetahatWarning, match=r"gives away the (only row|rows of leverage one)"):
        fit.save(tmp_path / "model.json")


def test_version_one_files_still_load():
    """The numbers are statsmodels' for the same models of examples/penguins.csv."""
    import statsmodels.formula.api as smf

    data = pd.read_csv(Path(__file__).parents[2] / "examples/penguins.csv").dropna()
    formula = "body_mass_g ~ flipper_length_mm * species + sex"
    peer = smf.ols(formula, data).fit()
    for name in ("fit", "moments"):
        loaded = bh.load(SAVED / f"{name}-1.json")
        fit = loaded.fit() if name == "moments" else loaded
        np.testing.assert_allclose(fit.coef, peer.params[fit.coef.index], rtol=1e-9)
        np.testing.assert_allclose(fit.se, peer.bse[fit.se.index], rtol=1e-9)
    twice = bh.load(SAVED / "fit-1.json").update(data)
    assert twice.rss == pytest.approx(2 * peer.ssr, rel=1e-12)

    robust = bh.load(SAVED / "robust-1.json").predict_interval(data)
    peer = smf.wls("body_mass_g ~ bs(bill_depth_mm, df=4) + sex", data, weights=data.year).fit(
        "pinv", "HC1"
    )
    theirs = peer.get_prediction(data)
    np.testing.assert_allclose(robust["fit"], theirs.predicted_mean, rtol=1e-10)
    np.testing.assert_allclose(robust["se"], theirs.se_mean, rtol=1e-9)


def test_version_one_files_with_effects_and_instruments_still_load():
    data = pd.read_csv(Path(__file__).parents[2] / "examples/penguins.csv").dropna()
    for response, loaded in bh.load(SAVED / "projected-1.json").items():
        right = "sex | species + year | flipper_length_mm ~ bill_depth_mm + island"
        fresh = bh.ols(f"{response} ~ {right}", data, vcov="HC1")
        np.testing.assert_allclose(loaded.tidy(), fresh.tidy(), rtol=1e-8)
        np.testing.assert_allclose(loaded.predict(data), fresh.predict(data), rtol=1e-10)
        classical = fresh.with_vcov("iid").instrument_tests.statistic
        for name in ("First-stage F (flipper_length_mm)", "Wu-Hausman"):
            assert loaded.instrument_tests.statistic[name] == pytest.approx(classical[name])
        rows = [row for row in str(bh.table([loaded, fresh])).splitlines() if "-stage F" in row]
        assert [row.split()[:-1] for row in rows] == [
            ["First-stage", "F"],
            ["Classical", "first-stage", "F"],
        ]
