"""What the reader did, and what it was told, carries through to fits and their predictions."""

import io
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from text_reading import shrink_chunks, write

import betahat as bh
from betahat.numerics import tuning

pytestmark = pytest.mark.filterwarnings("ignore::betahat.errors.BetahatWarning")

_rng = np.random.default_rng(0)
CLEAN = pd.DataFrame({"g": list("abc") * 100, "t": np.arange(300)})
CLEAN[["x", "z", "y"]] = _rng.normal(3, 1, (300, 3)).round(3)
HEADER, *LINES = CLEAN.to_csv(index=False).splitlines()
MESSY = "\n".join(
    ["Title", HEADER, "units", *LINES[:200], HEADER, *LINES[200:], "Total,,1,1,1", "Source: us"]
)
LEFT_OUT = {"note under the table": 1, "repeated header": 1, "skipped line": 1, "summary row": 1}

FITS = {
    "plain": lambda data: bh.ols("y ~ x + g", data),
    "two passes": lambda data: bh.ols("y ~ scale(x)", data, vcov="HC3"),
    "clustered": lambda data: bh.ols("y ~ x", data, cluster="g"),
    "serial": lambda data: bh.ols("y ~ x", data, vcov="HAC", lags=2, time="t"),
    "effects": lambda data: bh.ols("y ~ x | g", data, vcov="HC1"),
    "instruments": lambda data: bh.ols("y ~ 1 | x ~ z", data),
    "effects and instruments": lambda data: bh.ols("y ~ 1 | g | x ~ z", data),
    "moments": lambda data: bh.moments("y ~ x", data),
    "groups": lambda data: bh.ols_by("y ~ x", data, "g"),
    "windows": lambda data: bh.rolling("y ~ x", data, window=50),
    "folds": lambda data: bh.cross_validate("y ~ x + z", data, folds=3),
}


@pytest.mark.parametrize("way", ["whole", "chunks", "pipe"])
@pytest.mark.parametrize("name", FITS)
def test_every_fit_counts_what_the_reader_left_out_once(tmp_path, monkeypatch, name, way):
    if way != "whole":
        shrink_chunks(monkeypatch, compiled=False)
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(MESSY.encode())))
    path = "-" if way == "pipe" else write(tmp_path, MESSY)
    assert FITS[name](bh.read(path, skip=3)).dropped == LEFT_OUT


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x | g"])
def test_rows_left_out_are_reported_and_have_no_prediction(tmp_path, formula):
    data = bh.read(write(tmp_path, MESSY), skip=3)
    fit, clean = bh.ols(formula, data), bh.ols(formula, CLEAN)
    assert_allclose(fit.predict(data), clean.fitted())
    assert_allclose(fit.residuals(), clean.residuals(), atol=1e-12)
    assert fit.with_vcov("HC1").dropped == LEFT_OUT
    fit.report(tmp_path / "report.html")
    for page in (str(fit), (tmp_path / "report.html").read_text()):
        assert "1 for summary row" in " ".join(page.split())


CODED = "x;y\n1.000;1\n2.000;3\n-999;9\n3.000;4\n5.000;9\n"


def test_a_model_reads_new_files_as_it_read_its_own(tmp_path):
    path = write(tmp_path, CODED)
    fit = bh.ols("y ~ x", bh.read(path, na_values=-999, decimal=","))
    fit.save(tmp_path / "model.json")
    bh.moments("y ~ x", bh.read(path, na_values=-999, decimal=",")).save(tmp_path / "sums.json")
    for model in (fit, bh.load(tmp_path / "model.json"), bh.load(tmp_path / "sums.json").fit()):
        assert_allclose(model.predict(path), fit.fitted())
        assert np.isnan(model.predict(bh.read(path, sep=";"))[2])
        assert model.update(path).nobs == 8
    told = fit.predict(bh.read(path, na_values=[], decimal="."))
    assert_allclose(told, fit.predict({"x": [1, 2, -999, 3, 5]}))


def test_the_command_line_reads_new_files_as_the_fit_did(tmp_path):
    def betahat(*words, **options):
        command = [sys.executable, "-m", "betahat", *map(str, words)]
        return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout

    path, model = write(tmp_path, CODED + "all;99\n"), tmp_path / "model.json"
    betahat("fit", path, "y ~ x", "--na-values=-999", "--decimal=,", "--skip=7-", "--save", model)
    lines = betahat("predict", model, "-", input=CODED).split()[1:]
    assert_allclose(
        np.array(lines, float), bh.load(model).predict({"x": [1e3, 2e3, None, 3e3, 5e3]})
    )


def test_a_model_of_format_1_has_no_defaults(tmp_path):
    fit = bh.load(Path(__file__).parent / "padded_labels.json")
    path = write(tmp_path, "kind,x\nWD,-999\nNew,1\n")
    frame = pd.DataFrame({"kind": ["WD ", "New"], "x": [-999, 1]})
    coef = fit.coef
    expected = [
        coef["Intercept"] + coef["kind[T.WD ]"] - 999 * coef["x"],
        coef["Intercept"] + coef["x"],
    ]
    for data in (path, frame):
        assert_allclose(fit.predict(data), expected)


@pytest.mark.parametrize("dtype", [object, "str", "category"])
@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | g", "y ~ I(g == 'WD ')"])
def test_labels_mean_the_same_in_a_file_and_in_a_frame(tmp_path, dtype, formula):
    labels = ["WD ", "WD", " caf\u00e9", "cafe\u0301", "New", " "] * 50
    frame = CLEAN.assign(g=pd.Series(labels, dtype=dtype))
    path = write(tmp_path, frame.to_csv(index=False))
    of_frame, of_file = bh.ols(formula, frame), bh.ols(formula, path)
    assert of_frame.nobs == of_file.nobs == 250
    for predicted in (of_frame.predict(path), of_file.predict(frame), of_file.fitted()):
        assert_allclose(predicted, of_frame.fitted())


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%b %d, %Y", "%Y-%m", "%B %Y"])
@pytest.mark.parametrize(
    "term", ["days(d)", "I(d >= '2021-03-01')", "I(d == '2021-03-01')", "C(d)"]
)
def test_dates_mean_the_same_in_a_file_and_in_a_frame(tmp_path, spelling, term):
    dates = pd.date_range("2021-01-01", periods=20, freq="20D" if "%d" in spelling else "MS")
    dates = dates.insert(0, pd.Timestamp("2021-03-01"))[:20]
    typed = CLEAN.assign(d=np.tile(dates, 15))
    frame = typed.assign(d=typed.d.dt.strftime(spelling))
    path = write(tmp_path, frame.to_csv(index=False))
    expected = bh.ols(f"y ~ {term}", typed).fitted()
    for fitted, new in [(path, frame), (frame, path), (path, typed)]:
        assert_allclose(bh.ols(f"y ~ {term}", fitted).predict(new), expected)


def test_a_day_and_month_that_could_be_swapped_are_refused_in_a_frame():
    frame = {"d": ["01/02/2024", "03/04/2024", "05/04/2024"], "y": [1, 2, 4]}
    with pytest.raises(bh.BetahatError, match=r"'01/02/2024' in row 0.* day or the month"):
        bh.ols("y ~ days(d)", frame)


def test_the_whole_column_of_a_frame_settles_day_and_month(monkeypatch):
    for name in ("THREADED_CELLS", "FEWEST_BATCH_ROWS", "MOST_BATCH_ROWS"):
        monkeypatch.setattr(tuning, name, 10)
    dates = pd.date_range("2024-01-01", periods=30)
    typed = pd.DataFrame({"d": dates, "y": np.sin(np.arange(30))})
    frame = typed.assign(d=dates.strftime("%d/%m/%Y"))
    for data in (frame, [frame[:10], frame[10:]]):
        assert_allclose(bh.ols("y ~ days(d)", data).coef, bh.ols("y ~ days(d)", typed).coef)
    mixed = pd.concat([frame, typed.assign(d=dates.strftime("%m/%d/%Y"))])
    with pytest.raises(bh.BetahatError, match=r"'01/13/2024' in row 42.* day or the month"):
        bh.ols("y ~ days(d)", mixed)
    with pytest.raises(bh.BetahatError, match="a stream"):
        bh.ols("y ~ days(d)", iter([frame]))


def test_a_word_above_the_numbers_makes_no_dummy_of_each(tmp_path):
    cells = ["withheld"] * 1500 + [at / 8 for at in range(40)]
    frame = pd.DataFrame({"x": list(map(str, cells)), "y": np.sin(np.arange(1540))})
    path = write(tmp_path, frame.to_csv(index=False))
    for data in (frame, path):
        with pytest.raises(bh.BetahatError, match="'withheld'"):
            bh.ols("y ~ x", data)
    assert bh.ols("y ~ x", bh.read(path, na_values=["withheld"])).nobs == 40


def test_months_are_levels_in_their_own_order(tmp_path):
    path = write(tmp_path, "m,y\n" + "January 2021,1\nFebruary 2021,3\nApril 2021,4\n" * 2)
    assert list(bh.ols("y ~ m", path).coef.index[1:]) == ["m[T.2021-02]", "m[T.2021-04]"]


def test_months_keep_their_names_between_a_file_and_a_frame(tmp_path):
    frame = pd.DataFrame({"m": ["2021-01", "2021-02", "2021-04"] * 3, "y": np.arange(9.0) ** 2})
    frame.to_csv(path := tmp_path / "months.csv", index=False)
    fit = bh.ols("y ~ m", path)
    for other in (bh.ols("y ~ m", frame), fit.update(frame)):
        assert other.coef.to_dict() == pytest.approx(fit.coef.to_dict())
    assert bh.ols_by("y ~ 1", path, "m")["2021-02"].coef.item() == pytest.approx(22)
