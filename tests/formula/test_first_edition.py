"""Models that betahat 0.1.0 saved keep their terms, where today's rules would give others.

It wrote the files in saved/ from data.csv, and answers.json holds what it said of them.
"""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.inference.updating import combine, measured_by

SAVED = Path(__file__).parent / "saved"
DATA, ANSWERS = pd.read_csv(SAVED / "data.csv"), json.loads((SAVED / "answers.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


@pytest.mark.parametrize("name", ANSWERS)
def test_it_answers_as_before_and_after_saving_again(name, tmp_path):
    loaded, want = bh.load(SAVED / f"{name}.json"), ANSWERS[name]
    loaded.save(tmp_path / "again.json")
    for fit in (loaded, bh.load(tmp_path / "again.json")):
        assert list(fit.coef.index) == want["terms"]
        assert_allclose(fit.se.fillna(0), want["se"], rtol=1e-12)
        assert_allclose(fit.predict(DATA[::3]), want["predictions"], rtol=1e-12)


def test_it_takes_more_rows_in_its_own_coding():
    old = bh.load(SAVED / "slopes.json")
    pd.testing.assert_series_equal(old.update(DATA).coef, old.coef)


def test_it_is_not_merged_with_another_coding():
    old = bh.load(SAVED / "slopes.json")
    with pytest.raises(bh.BetahatError, match=r"betahat 0\.1"):
        combine(measured_by(old.model), measured_by(bh.ols(old.formula, DATA).model))
