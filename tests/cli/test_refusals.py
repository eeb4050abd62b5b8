"""Refusals are plain lines, users' text stays text, and no input or old output is lost."""

import os
import shlex
from pathlib import Path

import pandas as pd
import pytest

import betahat as bh

FORMULA = "body_mass_g~species"
FIT = f"fit penguins.csv {FORMULA}"


@pytest.fixture(autouse=True)
def models(folder):
    bh.ols(FORMULA, "penguins.csv").save("model.json")
    bh.ols(FORMULA, "penguins.csv", vcov="HC1").save("robust.json")
    bh.ols(FORMULA, "penguins.csv", weights="year").save("weighted.json")


@pytest.mark.parametrize(
    "command, said",
    [
        ("fit penguin.csv y~x", "Did you mean 'penguins.csv'?"),
        ("fit penguins.csv body_mass_g~specis", "Did you mean 'species'?"),
        ("fit penguins.csv y ~ x", "the whole formula in single quotes"),
        (f"{FIT} --vcov HC9", "--vcov HC9 is not known"),
        (f"{FIT} --lags 2", "or pass --vcov HAC or --vcov DK"),
        (f"{FIT} --threads 0", "--threads 0 is not"),
        (f"{FIT} --weights sex", "but --weights needs numbers"),
        (f"{FIT}+island:species --singular error", "pass --singular drop or --singular min_norm."),
        (f"{FIT} --by year --report r.html", "--report does not apply with --by"),
        (f"{FIT} --save no/model.json", "its folder does not exist"),
        (f"{FIT} --save out --report ./out", "--save and --report both name"),
        ("fit penguins.csv year+body_mass_g~sex --report r.html", "one response"),
        ("predict model.json penguins.csv -o out.txt", "ends in .csv, .parquet or .xlsx"),
        ("predict model.json penguins.csv --level 0.9", "Give --interval too"),
        ("predict model.json penguins.csv --interval confidence --level 95", "--level 95.0 is"),
        ("predict penguins.csv model.json", "penguins.csv is not a saved betahat model"),
        ("merge model.json robust.json -o out.json", "robust.json cannot be merged. This model"),
        (
            "merge model.json weighted.json -o out.json",
            "no --weights, and the other --weights year",
        ),
    ],
)
def test_a_refusal_is_one_line_in_the_command_lines_words(betahat, command, said):
    before = set(os.listdir())
    result = betahat(*shlex.split(command), status=1)
    assert result.err.startswith("Error: ") and result.err.count("\n") == 1 and said in result.err
    assert not result.out and set(os.listdir()) == before


@pytest.mark.parametrize("command", ["fitt", "fit", f"{FIT} --wieghts w", f"{FIT} --json --csv"])
def test_a_mistaken_command_points_to_help(betahat, command):
    assert betahat(*command.split(), status=2).err.endswith("--help.\n")


@pytest.mark.parametrize(
    "content, formula, said",
    [
        ("y,d\n1,01/02/2024\n2,02/02/2024\n", "y~days(d)", "Pass --dayfirst or --no-dayfirst."),
        ("y,x\n1,#DIV/0!\n2,3\n4,5\n", "y~x", "--na-values '#DIV/0!' to"),
        ("y,x\n1,2\n", "y~`a sep='b' c`", "a sep='b' c"),
        ("y,x\n1,2\n", "y ~ x + ?", "\n    y ~ x + ?\n            ^"),
    ],
)
def test_options_are_respelled_and_the_users_text_is_not(betahat, content, formula, said):
    assert said in betahat("fit", "-", formula, status=1, stdin=content.encode()).err


def test_a_path_that_looks_like_an_option_is_not_respelled(betahat):
    said = betahat(*FIT.split(), "--save", "no lags=2/model.json", status=1).err
    assert said.startswith("Error: no lags=2/model.json cannot be written")


def test_control_characters_never_reach_the_terminal(betahat):
    levels = ["a", "b\x1b[2J\x9b", "c\u202e\x07\nError: forged"] * 4
    pd.DataFrame({"y": range(12), "g": levels, "h": levels}).to_csv("odd\x1b.csv")
    for arguments, status in [
        (["y ~ g + h"], 0),
        (["y ~ g + h", "--explain"], 0),
        (["y ~ g + h", "--json"], 0),
        (["y ~ g + h", "--csv"], 0),
        (["y ~ g", "--by", "h"], 0),
        (["y ~ g + h", "--singular", "error"], 1),
        (["y ~ absent"], 1),
        (["y ~ g", "--\x1b"], 2),
    ]:
        result = betahat("fit", "odd\x1b.csv", *arguments, status=status)
        assert (result.out + result.err).replace("\n", "").isprintable()
        assert "\nError: forged" not in result.out + result.err


def test_csv_holds_no_spreadsheet_formula(betahat):
    labels = ["=1+1", "@SUM(A1)", "-5", "-5+A1", 'a,"b']
    pd.DataFrame({"y": range(10), "g": labels * 2}).to_csv("odd.csv")
    Path("out.csv").write_text(betahat("fit", "odd.csv", "y ~ 1", "--by", "g", "--csv").out)
    assert set(pd.read_csv("out.csv").g) == {"'=1+1", "'@SUM(A1)", "-5", "'-5+A1", 'a,"b'}


@pytest.mark.parametrize(
    "command", ["fit {} y~x --save", "fit {} y~x --report", "predict model.json {} -o"]
)
@pytest.mark.parametrize(
    "data, output",
    [
        ("in/a.csv", "in/../in/./a.csv"),
        ("in/a.csv", "soft.csv"),
        ("soft.csv", "hard.csv"),
        ("in", "in/a.csv"),
        ("in/*.csv", "hard.csv"),
        ("penguins.csv in/a.csv", "in/a.csv"),
        ("file://{folder}/in", "in/a.csv"),
    ],
)
def test_no_output_replaces_the_data(betahat, folder, command, data, output):
    os.mkdir("in")
    Path("in/a.csv").write_text(content := "y,x,species\n1,2,Adelie\n2,5,Gentoo\n4,6,Gentoo\n")
    os.symlink("in/a.csv", "soft.csv")
    os.link("in/a.csv", "hard.csv")
    arguments = [word.format(folder=folder) for word in command.format(data).split()]
    assert "would overwrite" in betahat(*arguments, output, status=1).err
    assert Path("in/a.csv").read_text() == content


def test_no_output_replaces_a_model(betahat):
    os.rename("robust.json", "robust.csv")
    for command in (
        "merge model.json model.json -o ./model.json",
        "predict robust.csv penguins.csv -o robust.csv",
    ):
        assert "would overwrite" in betahat(*command.split(), status=1).err


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_late_refusal_leaves_the_old_output(betahat, output):
    rows = pd.DataFrame({"species": ["Adelie"] * 400_000 + ["Emperor"]})
    rows.to_parquet("new.parquet", row_group_size=50_000)
    Path(output).write_text("old")
    before = set(os.listdir())
    assert (
        "'Emperor'"
        in betahat(
            "predict", "model.json", "new.parquet", "-o", output, "--unseen=error", status=1
        ).err
    )
    assert Path(output).read_text() == "old" and set(os.listdir()) == before
