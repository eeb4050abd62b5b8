"""Each of several responses equals its own separate fit, whatever the others lack."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from textbook import panel

import betahat as bh
from betahat.cli import run
from betahat.inference.vcov.covariance import Vcov
from betahat.numerics import tuning
from betahat.sources.tables.source import TableSource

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


def many_responses(count):
    """Some of them have a gap in the first batch, and some in the last."""
    rng = np.random.default_rng(count)
    Y = DATA[["a"]].to_numpy() * rng.normal(size=count) + rng.normal(size=(len(DATA), count))
    Y[3, 1::4] = Y[-1, 6::8] = np.nan
    return Y


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(tuning, "FEWEST_RESPONSES", 6)
    monkeypatch.setattr(tuning, "MOST_RESPONSES", 6)
    monkeypatch.setattr(tuning, "RESPONSES_IN_A_PASS", 2)
    monkeypatch.setattr(tuning, "THREADED_CELLS", 0)  # two batches


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("in_memory", [True, False])
@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("a + g", {}),
        ("a + g", {"vcov": "HC1", "weights": "w"}),
        ("a + b | state", {"vcov": "HC0"}),
        ("a | state", {"cluster": "wave"}),
        ("a + g", {"cluster": ["state", "wave"], "weights": "w", "frequency": "count"}),
        ("a + b", {"vcov": "HC1", "weights": "w", "frequency": "count"}),
        ("a + b", {"vcov": "CR2", "cluster": "state"}),
        ("a | x ~ z1 + z2", {"vcov": "HC1"}),
    ],
)
def test_blocks_of_responses(right, options, in_memory):
    columns = {f"r{at}": y for at, y in enumerate(many_responses(18).T)}
    data = DATA.assign(**columns, count=1 + np.arange(len(DATA)) % 3)
    source = data if in_memory else iter([data[:70], data[70:]])
    fits = bh.ols(f"{' + '.join(columns)} ~ {right}", source, **options)
    assert [fit.response for fit in fits.values()] == list(fits) == list(columns)
    for name in list(columns)[::3]:
        want = bh.ols(f"{name} ~ {right}", data, **options)
        assert (fits[name].nobs, fits[name].dropped) == (want.nobs, want.dropped)
        assert_allclose(fits[name].tidy(), want.tidy(), 1e-9)


@pytest.mark.usefixtures("small_blocks")
def test_blocks_of_a_matrix_can_be_saved_and_pickled(tmp_path):
    X, Y = DATA[["a", "b"]].to_numpy(), many_responses(18)
    fits = bh.ols(X=X, y=Y)
    pickled = pickle.loads(pickle.dumps(fits))
    fits.save(tmp_path / "fits.json")
    loaded = bh.load(tmp_path / "fits.json")
    assert list(loaded) == list(fits) == [f"y{at + 1}" for at in range(18)]
    for name, y in zip(fits, Y.T, strict=True):
        want = bh.ols(X=X, y=y)
        for got in (fits[name], pickled[name], loaded[name]):
            assert_allclose(got.tidy(), want.tidy(), 1e-10)
            assert_allclose(got.predict(X), want.predict(X), 1e-10)
        assert_allclose(fits[name].with_vcov("HC3").se, want.with_vcov("HC3").se, 1e-10)


def test_memory_grows_with_the_number_of_responses():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(20, 2)), rng.normal(size=(20, 12_000))  # Y'Y would take 2 GB
    tracemalloc.start()
    try:
        last = bh.ols(X=X, y=Y, intercept=False)["y12000"].coef
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()
    assert_allclose(last, np.linalg.lstsq(X, Y[:, -1])[0], 1e-10)


def test_long_integers_keep_their_digits_in_a_block():
    x = np.arange(8.0)
    Y = 2**60 + np.outer(np.arange(8), np.arange(1, 601))
    assert_allclose(bh.ols(X=x, y=Y)["y599"].coef["x1"], 599, 1e-12)


@pytest.mark.parametrize("options", [{"vcov": "HC1"}, {"cluster": np.arange(200) % 20}])
def test_a_shared_pass_keeps_the_digits_of_close_and_perfect_fits(options):
    rng = np.random.default_rng(0)
    X = rng.integers(-50, 50, (200, 3)) + np.array([0, 1e6, 0])
    Y = X @ rng.integers(1, 9, (3, 8)) + rng.normal(size=(200, 8)) * [0, 1e-7, 1, 1, 1, 1, 1, 1e9]
    for fit, y in zip(bh.ols(X=X, y=Y, **options).values(), Y.T, strict=True):
        assert_allclose(fit.se, bh.ols(X=X, y=y, **options).se, 1e-11)


def test_a_shared_pass_refuses_a_response_that_changed(monkeypatch):
    X, Y = np.random.default_rng(0).normal(size=(2, 50, 8))
    of_each = Vcov.of_each

    def after_an_edit(vcov, fits):
        Y[7, 5] += 1
        return of_each(vcov, fits)

    monkeypatch.setattr(Vcov, "of_each", after_an_edit)
    monkeypatch.setattr(TableSource, "checksum", None)
    with pytest.raises(bh.BetahatError, match="changed"):
        bh.ols(X=X, y=Y, vcov="HC1")


@pytest.mark.parametrize("seed", range(10))
def test_a_wide_matrix_of_responses_has_the_digits_of_exact_sums(seed, tmp_path):
    rng = np.random.default_rng(seed)
    rows, count = [(40, 600), (256, 130), (700, 1_100), (5_000, 65), (33_000, 50)][seed % 5]
    X = rng.normal(size=(rows, 3)) * [1, 1e-4, 1e5] + [10 * (seed != 3), 0, 0]
    Y = X[:, :1] * rng.normal(size=count) + rng.integers(0, 3, (rows, count))
    Y = np.asarray(Y, np.float32 if seed == 1 else np.float64, "CF"[seed % 2])
    options = {"intercept": seed != 3}
    if seed > 4:
        options |= {"weights": rng.uniform(0.5, 2, rows), "frequency": rng.integers(1, 3, rows)}
    fits = bh.ols(X=X, y=Y, **options)
    assert fits["y1"].model.moments.gram.high[-1, -2] == 0  # no such product was formed
    pickled = pickle.loads(pickle.dumps(fits))
    for at in (0, 32, count - 1):
        got, want = fits[f"y{at + 1}"], bh.moments(X=X, y=Y[:, at], **options).fit()
        assert (abs(got.coef - want.coef) <= 1e-12 * (abs(want.coef) + want.se)).all()
        assert_allclose([*got.se, got.r2, got.aic], [*want.se, want.r2, want.aic], 1e-12, 1e-14)
        got.save(tmp_path / "fit.json")
        assert bh.load(tmp_path / "fit.json").se.equals(got.se)
        robust = bh.ols(X=X, y=Y[:, at], vcov="HC1", **options)
        assert_allclose(pickled[f"y{at + 1}"].with_vcov("HC1").se, robust.se, 1e-10)


@pytest.mark.parametrize("trouble", ["gap", "gap in X", "perfect", "huge", "zero weight"])
def test_a_wide_matrix_of_responses_that_needs_care(trouble):
    rng = np.random.default_rng(0)
    X, Y, weights = rng.normal(size=(300, 2)), rng.normal(size=(300, 200)), np.ones(300)
    if trouble == "perfect":
        Y[:, 150] = X[:, 0]
    elif trouble == "huge":
        Y[:, 150] *= 1e200
    elif trouble == "zero weight":
        weights[7] = 0
    else:
        (Y[:, 150] if trouble == "gap" else X[:, 1])[7] = np.nan
    fits = bh.ols(X=X, y=Y, weights=weights)
    for at in (0, 150):
        got, want = fits[f"y{at + 1}"], bh.ols(X=X, y=Y[:, at], weights=weights)
        assert got.nobs == want.nobs
        assert_allclose([got.coef, got.se], [want.coef, want.se], 1e-11)
