"""`--bootstrap` gives what `Fit.bootstrap` does."""

import json
from pathlib import Path

import pytest

import betahat as bh

FORMULA, TEST = "body_mass_g ~ bill_depth_mm | species", "bill_depth_mm = 200"
CALL = ["fit", "-", FORMULA, "--cluster", "flipper_length_mm", "--vcov", "CR2"]


def test_text_and_json_from_standard_input(betahat):
    fit = bh.ols(FORMULA, "penguins.csv", cluster="flipper_length_mm", vcov="CR2")
    want, piped = (
        fit.bootstrap(TEST, reps=499, seed=3, signs="webb"),
        Path("penguins.csv").read_bytes(),
    )
    call = [*CALL, "--bootstrap", TEST, "--reps", 499, "--seed", 3, "--signs", "webb"]
    assert betahat(*call, stdin=piped).out == f"{fit.summary()}\n\n{want}\n"
    record = json.loads(betahat(*call, "--json", stdin=piped).out)
    assert record["bootstrap"][0]["pvalue"] == want.pvalue
    assert record["df"] == pytest.approx(fit.df.to_dict())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--reps", 99], "only with --bootstrap"),
        (["--bootstrap", TEST, "--csv"], "Use --json"),
        (["--bootstrap", TEST, "--signs", "normal"], "--signs normal is not known"),
    ],
)
def test_refusals(betahat, flags, words):
    assert words in betahat("fit", "penguins.csv", FORMULA, *flags, status=1).err
