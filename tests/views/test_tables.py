import csv
import pickle
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from shown_fits import CASES, DOLLARS, SCRIPT, fitted, frame

import betahat as bh
from betahat.cli import run
from betahat.views.text import width


def cells(table):
    rows = ElementTree.fromstring(table.to_html()).iter("tr")
    return [["".join(cell.itertext()) for cell in row] for row in rows][:-1]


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


def journal_table():
    return bh.table(
        {bh.Latex(r"\textsc{ols}", "OLS"): fitted("missing"), "=1+1": fitted("effects")},
        keep=["gaps", "^x", "g"],
        labels={"x": bh.Latex(r"$\beta_x$", "x"), "firm": bh.Latex(r"\emph{Firm}", "Firm")},
        stars=(0.01, 0.5, 0.05),
        decimals=2,
        rows={"@Controls": [False, "-2+3"], "Share": [np.float32(0.126), None]},
        caption=bh.Latex(r"Wages\label{wages}", "Wages"),
    )


def test_a_journals_options():
    fit, table = fitted("missing"), pickle.loads(pickle.dumps(journal_table()))
    rows = cells(table)
    by_name = {row[0]: row[1:] for row in rows}
    assert [row[0] for row in rows[2:10:2]] == ["gaps", "x", "g[T.b]", "g[T.c]"]
    assert rows[4][1] == f"{fit.coef.x:.2f}***" and rows[5][1] == f"({fit.se.x:.2f})"
    assert "* p < 0.5, ** p < 0.05, *** p < 0.01" in table and table.startswith("Wages\n")
    assert by_name["@Controls"] == ["No", "-2+3"] and by_name["Share"] == ["0.13", ""]
    assert by_name["Clusters"] == ["9", ""]
    for raw in (r"$\beta_x$ &", r"\emph{Firm} effects", r"\caption{Wages\label{wages}}"):
        assert raw in table.to_latex()
    lower, upper = fit.confint(0.9).loc["x"]
    rows = cells(bh.table(fit, drop="Intercept|ga", intervals=0.9, statistics=["AIC"]))
    assert rows[3:] == [["", f"[{lower:.3f}, {upper:.3f}]"], ["AIC", f"{fit.aic:.2f}"]]


def test_the_mean_of_y_is_of_the_rows_used():
    data = frame()
    data.loc[0, ["firm", "y"]] = 99, 1000  # a singleton
    fits = [bh.ols("y ~ x | firm", data, weights="w"), bh.ols("q + y ~ x + offset(z)", data)["y"]]
    by_name = {row[0]: row[1:] for row in cells(bh.table(fits, decimals=6))}
    assert by_name["Mean of y"] == [f"{np.average(data.y[1:], weights=data.w[1:]):.6f}", ""]
    assert by_name["Mean of y less offset"] == ["", f"{(data.y - data.z).mean():.6f}"]


def test_saved_files_keep_text_as_text(tmp_path):
    openpyxl, table = pytest.importorskip("openpyxl"), journal_table()
    for name in ("t.tex", "t.md", "t.HTML", "t.csv", "t.xlsx"):
        table.save(tmp_path / name)
    assert (tmp_path / "t.tex").read_text() == table.to_latex() + "\n"
    assert (tmp_path / "t.md").read_text() == table.to_markdown() + "\n"
    assert table.to_html() in (tmp_path / "t.HTML").read_text()
    sheet = list(openpyxl.load_workbook(tmp_path / "t.xlsx").active.rows)
    assert [[cell.value or "" for cell in row] for row in sheet[1:-2]] == cells(table)
    assert {cell.data_type for row in sheet for cell in row if cell.value} == {"s"}
    lines = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))[1:-2]
    assert [[cell.removeprefix("'") for cell in row] for row in lines] == cells(table)
    assert not any(re.match(r"[=@(]|-.*[*+]", cell) for row in lines for cell in row)


def test_the_command_makes_the_same_table(tmp_path, capsys):
    fits, paths = [fitted("missing"), fitted("effects")], [str(tmp_path / n) for n in "ab"]
    for fit, path in zip(fits, paths, strict=True):
        fit.save(path)
    flags = [
        "--drop",
        "g",
        "--label",
        "x",
        "Size",
        "--row",
        "Controls",
        "No",
        "Yes",
        "--stars",
        "0.1,0.05",
        "--intervals",
    ]
    options = {"labels": {"x": "Size"}, "rows": {"Controls": ["No", "Yes"]}, "stars": (0.1, 0.05)}
    wanted = bh.table(fits, drop="g", intervals=True, **options)
    assert run(["table", *paths, *flags]) == 0 and capsys.readouterr().out == wanted + "\n"
    assert run(["table", *paths, *flags, "-o", str(tmp_path / "t.tex")]) == 0
    assert (tmp_path / "t.tex").read_text() == wanted.to_latex() + "\n"
    assert run(["table", *paths, "-o", paths[0]]) == 1 and "overwrite" in capsys.readouterr().err


def test_the_plot_has_each_fits_interval():
    pytest.importorskip("matplotlib")
    fits = [fitted("simple"), fitted("weights")]
    (ax,) = bh.table(fits, labels={"x": "Size"}).plot(0.9).axes
    assert [name.get_text() for name in ax.get_yticklabels()] == ["Size", "z"]
    for fit, line in zip(fits, ax.lines[1:], strict=True):
        np.testing.assert_allclose(line.get_xdata()[:2], fit.confint(0.9).loc["x"])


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
    body += [journal_table(), bh.table(fits, intervals=True, caption=DOLLARS, note=DOLLARS)]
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
    shown = maketables.ETable(fits, coef_fmt="b:.3f [ci95l:.3f, ci90u:.3f]").df.to_string()
    assert f"[{fits[0].confint().lower.x:.3f}, {fits[0].confint(0.9).upper.x:.3f}]" in shown


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: bh.table([]), "one fit at least"),
        (lambda fit: bh.table([fit, 3]), r"Column \(2\) of the table is a int"),
        (lambda fit: bh.table(fit, terms=["X"]), "Did you mean 'x'"),
        (lambda fit: bh.table(fit, digits=0), "digits=0"),
        (lambda fit: bh.table(fit, labels=["a"]), "labels maps"),
        (lambda fit: bh.table(fit, labels={"xx": "a"}), "label for 'xx'.*Did you mean 'x'"),
        (lambda fit: bh.table(fit, keep="^q"), "matches no term"),
        (lambda fit: bh.table(fit, drop="a("), "matches no term"),
        (lambda fit: bh.table(fit, stars=(5, 1)), "between 0 and 1"),
        (lambda fit: bh.table(fit, intervals=95), "pass 0.95"),
        (lambda fit: bh.table(fit, digits=2, decimals=2), "not both"),
        (lambda fit: bh.table(fit, rows={"a": [1, 2]}), "1 in all"),
        (lambda fit: bh.table(fit, statistics=["aic"]), "Did you mean 'AIC'"),
        (lambda fit: bh.table(fit).save("table.docx"), "ends in .tex"),
        (lambda fit: bh.table(fit, star=False), "Did you mean 'stars'"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(bh.BetahatError, match=words):
        call(fitted("simple"))
