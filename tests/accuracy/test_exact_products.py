"""The compiled exact kernel against rationals, on each kind of column that it treats apart."""

from fractions import Fraction

import numpy as np
import pytest

import betahat as bh
from betahat.numerics import products, tuning
from betahat.numerics.strip import Strip
from betahat.numerics.working_rows import WorkingRows

ROWS = 1100  # a few panels, and a short one


def column(kind, rng):
    """Values, and the shift to take from them."""
    normal, integers = rng.normal(size=ROWS), rng.integers(-900, 900, ROWS) * 1.0
    return {
        "plain": (normal, 0.0),
        "shifted": (normal + 1, 1.1),
        "repeated": (np.full(ROWS, normal[0]), 0.0),
        "binary": ((normal > 0.5) * 1.0, 0.3125),
        "binary, finely shifted": ((normal > 0.5) * 1.0, 0.3),
        "integers": (integers, 7.0),
        "large integers": (rng.integers(0, 2**30, ROWS) * 1.0, 0.0),
        "nearly too long": (rng.integers(2**21, 2**22, ROWS) / 256, 0.0),
        "integers at first": (np.where(np.arange(ROWS) < 600, integers, normal), 0.0),
        "outlier": (np.where(np.arange(ROWS) == 300, 1e9 / 3, normal), 0.0),
    }[kind]


KINDS = "plain", "shifted", "repeated", "binary, finely shifted", "large integers", "outlier"
SHORT = "binary", "integers", "nearly too long", "integers at first"


@pytest.mark.parametrize("seed", range(8))
def test_products_are_within_their_stated_rounding(seed):
    rng = np.random.default_rng(seed)
    kinds = [*rng.choice(SHORT, 7), *rng.choice(KINDS, 4)][:: 1 if seed % 2 else -1]
    columns, shifts = zip(*(column(kind, rng) for kind in kinds), strict=True)
    weights = rng.uniform(0.1, 3, ROWS) if seed >= 6 else None
    X = np.array(columns).T.copy("CF"[seed % 4 // 2])
    rows = WorkingRows((Strip(X),), ROWS, None, weights, np.r_[0, shifts], compiled=True)
    gram, rounding = products.gram(rows, True)

    exactly = np.vectorize(Fraction, [object])
    Z = exactly(np.c_[np.ones(ROWS), X]) - exactly(rows.shift)
    weighted = Z if weights is None else Z * exactly(weights)[:, None]
    errors = (exactly(gram.high) + exactly(gram.low) - weighted.T @ Z).astype(float)
    assert (np.abs(errors) <= np.sqrt(np.outer(rounding, rounding))).all()


def test_a_shift_keeps_short_values_short_and_a_constant_at_zero(monkeypatch):
    monkeypatch.setattr(tuning, "COMPILED_CELLS", 0)
    rng = np.random.default_rng(0)
    X = np.c_[rng.random(ROWS) < 0.3, rng.integers(1990, 2025, ROWS), np.full(ROWS, 0.1)]
    moments = bh.moments(X=X, y=rng.normal(size=ROWS)).measured.moments
    shift = moments.scaling.shift[1:4]
    assert (shift[:2] * 256 % 1 == 0).all()
    assert (np.abs(shift - X.mean(0))[:2] < X.std(0)[:2] / 3).all()
    assert shift[2] == 0.1
