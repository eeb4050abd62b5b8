"""Each of several responses equals its own separate fit, whatever the others lack."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from textbook import panel

import betahat as bh
from betahat.cli import run

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

DATA = panel(0).assign(
    later=lambda d: d.y.where(d.y > 2),
    other=lambda d: d.q.where(d.y > 2),
    apart=lambda d: d.e.where(d.y < 2),  # never with `later`
)
NAMES = ["later", "y", "other", "q", "apart", "u"]
LEFT = " + ".join(NAMES)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("a + g", {}),
        ("scale(a) + offset(b)", {"vcov": "HC1", "weights": "w"}),
        ("a | state", {"cluster": "wave"}),
        ("a | x ~ z1 + z2", {}),
    ],
)
def test_ols(right, options, streamed, tmp_path):
    data = iter([DATA[:70], DATA[70:]]) if streamed else DATA
    fits = bh.ols(f"{LEFT} ~ {right}", data, **options)
    fits.save(tmp_path / "fits.json")
    loaded = bh.load(tmp_path / "fits.json")
    assert list(fits) == list(loaded) == NAMES
    for name in NAMES:
        want = bh.ols(f"{name} ~ {right}", DATA, **options)
        for got in (fits[name], loaded[name]):
            assert (got.nobs, got.dropped) == (want.nobs, want.dropped)
            assert_allclose(got.tidy(), want.tidy(), 1e-9)
        assert_allclose(fits[name].residuals(), want.residuals(), 1e-8, 1e-11)


def test_arrays():
    X, Y = DATA[["a", "b"]].to_numpy(), DATA[NAMES].to_numpy()
    for fit, y in zip(bh.ols(X=X, y=Y).values(), Y.T, strict=True):
        assert_allclose(fit.tidy(), bh.ols(X=X, y=y).tidy(), 1e-10)
        assert fit.update(X=X, y=Y).nobs == 2 * np.isfinite(y).sum()


@pytest.mark.parametrize(
    "call",
    [
        lambda left: bh.ols_by(f"{left} ~ a", DATA, "g"),
        lambda left: bh.rolling(f"{left} ~ a", DATA, 30),
    ],
)
def test_groups_and_windows(call):
    for name, got in call(LEFT).items():
        assert_allclose(got.coef, call(name).coef, 1e-10)


def test_rows_that_come_later(tmp_path):
    first, second = DATA.dropna(subset="later")[:30], DATA
    paths = [str(tmp_path / name) for name in ("first.json", "second.json", "both.json")]
    for part, path in zip((first, second), paths, strict=False):
        bh.ols("later + y ~ a + g", part).save(path)
    assert run(["merge", *paths[:2], "-o", paths[2]]) == 0
    for name, merged in bh.load(paths[2]).items():
        want = bh.ols(f"{name} ~ a + g", [first, second]).tidy()
        assert_allclose(merged.tidy(), want, 1e-9)
        assert_allclose(bh.load(paths[0])[name].update(second).tidy(), want, 1e-9)
