import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from shown_fits import CASES, DOLLARS, SCRIPT, fitted, frame

import betahat as bh
from betahat.views.text import width


def cells(table):
    rows = ElementTree.fromstring(table.to_html()).iter("tr")
    return [["".join(cell.itertext()) for cell in row] for row in rows]


def test_each_fit_has_a_column():
    fits = [fitted("simple"), fitted("one effect"), fitted("instruments")]
    rows = cells(bh.table(fits))
    by_name = {row[0]: row[1:] for row in rows}
    assert rows[:2] == [["", "(1)", "(2)", "(3)"], ["", "y", "y", "y"]]
    assert by_name["x"] == [f"{fit.coef['x']:.3f}***" for fit in fits]
    assert rows[rows.index(["x", *by_name["x"]]) + 1][1] == f"({fits[0].se['x']:.4f})"
    assert by_name["Intercept"][1] == by_name["z"][0] == ""
    assert by_name["firm effects"] == ["No", "Yes", "No"]
    assert by_name["Within R-squared"] == ["", f"{fits[1].within_r2:.4f}", ""]
    assert by_name["Instrumented"] == ["", "", "endogenous"]
    assert by_name["Observations"] == ["120"] * 3


def test_options_choose_name_and_round():
    fits = {"Short": fitted("simple"), "Long": fitted("aliased")}
    table = bh.table(fits, terms=["total", "x"], labels={"x": "Size"}, digits=2, stars=False)
    rows = cells(table)
    assert rows[0] == ["", "Short", "Long"]
    assert rows[2] == ["total", "", "aliased"] and rows[4] == ["Size", "2.1", "2.0"]
    assert "*" not in table and "Intercept" not in table
    assert cells(bh.table(bh.ols("y + q ~ x", frame())))[0] == ["", "y", "q"]


def test_many_fits_wrap_into_panels():
    table = bh.table([fitted(case) for case in CASES if case != "hostile"])
    assert max(map(width, table.splitlines())) <= 80
    assert all(f"({count})" in table for count in range(1, len(CASES)))


def test_labels_stay_text():
    table = bh.table({SCRIPT: fitted("hostile")}, labels={"y": "a\x1b|b"})
    assert cells(table)[0][1] == SCRIPT and [f"odd[T.{DOLLARS}]"] in [r[:1] for r in cells(table)]
    assert "\x1b" not in table
    lines = table.to_markdown().splitlines()[:-2]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in lines} == {3}
    assert not re.search(r"[<>$*_\[\]`]", re.sub(r"\\.", "", "".join(lines)))
    assert r"\$\textbackslash{}frac\{ \& 50\% \$\_\#\textasciitilde{}" in table.to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(tmp_path):
    odd = bh.ols("y ~ odd + `$a$ </svg><b>`", frame())
    fits = [odd, fitted("huge"), fitted("both"), fitted("exact"), fitted("min_norm")]
    body = [bh.table(fits, labels={"x": "[x]", "z": "*z"}), *(fit.explain() for fit in fits)]
    document = "\n\n".join(each.to_latex() for each in body)
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{document}\n\\end{{document}}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "-no-shell-escape", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert run.returncode == 0, run.stdout[-1500:]


def test_maketables_reads_a_fit():
    maketables = pytest.importorskip("maketables")
    fits = [fitted("missing"), fitted("one effect")]
    table = maketables.ETable(fits, model_stats=["N", "r2", "r2_within", "se_type", "rmse"]).df
    shown = table.to_string()
    assert f"{fits[0].coef['x']:.3f}" in shown and f"{fits[1].within_r2:.2f}" in shown
    assert "by: firm" in shown and "102" in shown


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: bh.table([]), "one fit at least"),
        (lambda fit: bh.table([fit, 3]), r"Column \(2\) of the table is a int"),
        (lambda fit: bh.table(fit, terms=["X"]), "Did you mean 'x'"),
        (lambda fit: bh.table(fit, digits=0), "digits=0"),
        (lambda fit: bh.table(fit, labels=["a"]), "labels maps"),
        (lambda fit: bh.table(fit, star=False), "Did you mean 'stars'"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(bh.BetahatError, match=words):
        call(fitted("simple"))
