"""Answers, tables of tests and refusals, as a reader sees them."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from answer_oracle import workers

import betahat as bh

SCRIPT = "<script>$1$\x1b[2J"
DATA = workers(3000).assign(odd=lambda frame: frame.g.replace("a", SCRIPT))
DATA["strong"] = DATA.y + 1000 * DATA.x
FIT = bh.ols("strong ~ odd * h + x + I(x ** 2)", DATA)
SHOWN = {
    "anova": lambda: FIT.anova(3),
    "compare": lambda: bh.compare(bh.ols("strong ~ odd", DATA), FIT),
    "test": lambda: FIT.test(["odd", "x"]),
    "instruments": lambda: bh.ols("y ~ 1 | x ~ strong + z", DATA).instrument_tests,
    "estimate": lambda: FIT.estimate("-x / (2 * I(x^2))"),
    "slopes": lambda: FIT.slopes(),
    "curves": lambda: FIT.means("odd", at={"x": np.linspace(1, 3, 50)}),
    "means": lambda: FIT.means("odd", by="h"),
    "absorbed": lambda: bh.ols("y ~ odd + x | firm", DATA).means("odd"),
    "pairs": lambda: FIT.means("odd", by="h").pairs(),
}


@pytest.mark.parametrize("case", SHOWN)
def test_it_prints_cleanly_and_text_stays_text(case):
    result = SHOWN[case]()
    text, html = repr(result), result._repr_html_()
    assert max(map(len, text.splitlines())) <= 80
    assert not re.search(r"(?i)\bnan\b|\d\.0\s|\b0\.0+\s|\x1b", text)
    assert "<table" in html
    assert not re.search(r"<script|NaN|\x1b", html)
    assert repr(pickle.loads(pickle.dumps(result))) == text


def test_the_tables_are_still_frames():
    table = FIT.anova()
    assert isinstance(table, pd.DataFrame)
    assert (table.loc["x", "pvalue"], table.loc["Residuals", "df"]) == (0, FIT.df_resid)
    assert re.search(r"\nx +1 .* <1e-300\n", repr(table))
    assert type(table.round(2)) is type(table[["df"]]) is pd.DataFrame
    table["share"] = table.sum_sq / table.sum_sq.sum()
    assert "share" in repr(table)


def test_a_comparison_numbers_long_formulas():
    text = repr(SHOWN["compare"]())
    assert re.search(r"\n1 +2,997 +[\d.e+]+\n2 +2,992 ", text)
    assert f"Model 2: {FIT.formula}" in text


@pytest.mark.parametrize("column", ["Sale.Type", "Neighborhood.Of.The.Property"])
def test_a_summary_has_one_line_a_term(column):
    data = DATA.assign(**{column: DATA.g.str.upper() * 3}, y=DATA.y * 1e4, z=DATA.z * 1e8)
    fit = bh.ols(f"y ~ {column} + z", data)
    lines = fit.summary().splitlines()
    assert max(map(len, lines)) <= 80
    rows = [line.split() for line in lines[4 : 4 + len(fit.coef)]]
    assert {row[0]: float(row[1]) for row in rows} == pytest.approx(fit.coef.to_dict(), rel=1e-4)
    assert len(rows[0]) == (7 if column == "Sale.Type" else 5)


@pytest.mark.parametrize("case", ["estimate", "slopes", "means", "absorbed", "pairs"])
def test_a_plot_has_a_dot_for_each_estimate(case):
    result = SHOWN[case]()
    figure = result.plot()
    dots = np.vstack([each.get_offsets() for each in figure.axes[0].collections])
    np.testing.assert_allclose(dots[:, int(case in ("means", "absorbed"))], result.coef)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_many_values_of_a_column_make_a_curve_for_each_level():
    result = SHOWN["curves"]()
    curves = [line.get_ydata() for line in result.plot().axes[0].lines]
    np.testing.assert_allclose(np.transpose(curves).ravel(), result.coef)


def test_a_notebook_shows_a_refusal_as_its_message(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cell = "import betahat; betahat.ols('y ~ xx', {'x': [1, 2], 'y': [3, 5]})"
    shown = subprocess.run([sys.executable, "-m", "IPython", "-c", cell], capture_output=True)
    (line,) = shown.stdout.decode().strip().splitlines()
    assert re.search("BetahatError: .*'xx'", line)
