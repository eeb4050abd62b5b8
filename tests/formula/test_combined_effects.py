"""Combinations have one label each, whatever the batch and the types that it holds."""

import random

import numpy as np
import pandas as pd
import pytest
from formula_tools import designed, encoded

from betahat.data.labels import unite
from betahat.formula import spell_effect

SMALL = ["0", "1", "2", "7", "63", "64", "2020"]
WIDE = [
    *SMALL,
    "-1",
    *(str(2**bits + step) for bits in (28, 53, 56, 57, 62) for step in (-1, 0, 1)),
]
ODD = [*WIDE, "007", "", "a", "^", "a^", "^a", "%5E", "1^2", "1.5", "\u0667"]


def random_column(rng):
    pool, kind = rng.choice([(SMALL, float), (SMALL, int), (SMALL, str), (WIDE, int), (ODD, str)])
    texts = rng.choices(pool, k=40)
    return texts, [kind(text) for text in texts]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("effect", ["a^b", "a^b^c"])
def test_labels_match_exactly_across_batches(effect):
    rng, known, positions = random.Random(0), np.empty(0, np.int64), {}
    for _ in range(150):
        columns = {name: random_column(rng) for name in effect.split("^")}
        data = pd.DataFrame({name: values for name, (_, values) in columns.items()}).assign(y=1.0)
        design = designed(f"y ~ 1 | {effect}", data)
        labels = encoded(design, data).labels[effect]
        known, found = unite(known, labels.levels)
        spelled = spell_effect(design, effect, known[found])
        rows = zip(*(texts for texts, _ in columns.values()), strict=True)
        for row, code in zip(rows, labels.codes, strict=True):
            assert positions.setdefault(row, found[code]) == found[code]
            assert spelled[code] == "^".join(row)
    assert len(known) == len(positions)


def test_whole_numbers_stay_integers_and_missing_stays_missing():
    data = pd.DataFrame({"y": 1.0, "a": [10**12, 5, 5, 5], "b": [2020, np.nan, 2020, 2020]})
    design = designed("y ~ 1 | a^b", data)
    labels = encoded(design, data).labels["a^b"]
    assert labels.levels.dtype == np.int64 and labels.codes.tolist() == [1, -1, 0, 0]
    assert spell_effect(design, "a^b", labels.levels) == ["5^2020", "1000000000000^2020"]
    assert encoded(design, data[1:2]).labels["a^b"].codes.tolist() == [-1]
