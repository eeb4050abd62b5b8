"""Arrays on a device give NumPy's fit, and their rows stay there.

array-api-strict's "device1" refuses to mix with the host's arrays, as a GPU does. PyTorch is tested
too where it is installed.
"""

import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from engine_helpers import assert_close, assert_same_fit, panel

import betahat as bh
from betahat.numerics import tuning
from betahat.numerics.device import Device
from betahat.numerics.kernels import matrix_kernel
from betahat.numerics.strip import Strip
from betahat.numerics.working_rows import WorkingRows

strict = pytest.importorskip("array_api_strict")

DEVICE = strict.Device("device1")
DATA = panel(9000)
X, Y, W, COUNT, FIRM, YEAR = (
    DATA[key].to_numpy() for key in (["x", "z", "epoch"], "y", "w", "count", "firm", "year")
)


def on_strict(array):
    return strict.asarray(array, device=DEVICE)


@pytest.fixture(params=["strict", "torch"])
def put(request):
    if request.param == "strict":
        return on_strict
    torch = pytest.importorskip("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return lambda array: torch.tensor(array, device=device, requires_grad=array.dtype.kind == "f")


def fetched(array):
    return (
        array.numpy(force=True) if hasattr(array, "numpy") else np.from_dlpack(array, device="cpu")
    )


CASES = {
    "missing rows": {"X": X, "y": Y},
    "few rows": {"X": X[:40], "y": Y[:40], "weights": W[:40]},
    "weights and counts": {"X": X, "y": Y, "weights": W, "frequency": COUNT},
    "raw cubic": {"X": YEAR[:, None] ** [1, 2, 3], "y": Y, "weights": W},
    "extreme scales": {"X": X * [1e160, 1e-100, 1], "y": Y * 1e160, "weights": W * 1e-120},
    "tiny": {"X": X * 1e-170, "y": Y * 1e-170, "intercept": False},
    "narrow types": {"X": X[:, :2].astype(np.float32), "y": FIRM > 20},
    "one column": {"X": X[:, 1], "y": Y},
    "shortest": {"X": YEAR[:, None] * [1, 2], "y": Y, "singular": "min_norm"},
    "HC3": {"X": X, "y": Y, "weights": W, "vcov": "HC3"},
    "clusters": {"X": X, "y": Y, "cluster": np.where(FIRM, FIRM, np.nan)},
    "HAC": {"X": X, "y": Y, "vcov": "HAC", "time": DATA.t.to_numpy()},
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("batch_cells", [2**24, 1])
def test_fit_is_numpys(put, name, batch_cells, monkeypatch):
    monkeypatch.setattr(tuning, "DEVICE_BATCH_CELLS", batch_cells)
    given = CASES[name]
    moved = {key: put(v) if isinstance(v, np.ndarray) else v for key, v in given.items()}
    ours, expected = bh.ols(**moved), bh.ols(**given)
    assert_same_fit(ours, expected)
    assert ours.loglik == pytest.approx(expected.loglik, rel=1e-12)


def test_products_of_long_pieces_are_exact():
    values = np.random.default_rng(1).lognormal(0, 2, (5 * 2048 + 7, 2))
    strips, device = (Strip(on_strict(values)),), Device(strict, DEVICE)
    gram = matrix_kernel.exact_gram(
        WorkingRows(strips, len(values), None, None, np.zeros(3), device=device)
    )
    exact = sum(Fraction(a) * Fraction(b) for a, b in values.tolist())
    error = Fraction(gram.high[1, 2]) + Fraction(gram.low[1, 2]) - exact
    assert abs(error) < 1e-31 * np.sqrt(gram.high[1, 1] * gram.high[2, 2])


@pytest.mark.parametrize("correlation", [0, 1e6])
def test_memory_is_bounded_and_little_comes_back(correlation, monkeypatch):
    monkeypatch.setattr(tuning, "DEVICE_BATCH_CELLS", 2**18)
    monkeypatch.setattr(Device, "piece_cells", 2**15)
    fetch, sizes = Device.fetch, []
    monkeypatch.setattr(Device, "fetch", lambda self, v: sizes.append(v.size) or fetch(self, v))
    values = np.random.default_rng(2).normal(size=(1_000_000, 4))
    values[:, 1] += correlation * values[:, 2]
    values[::1000, 1] = np.nan
    given = {"X": values[:, 1:], "y": values[:, 0], "weights": values[:, 3] ** 2}
    moved = {key: on_strict(array) for key, array in given.items()}
    tracemalloc.start()
    ours = bh.ols(**moved)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 3
    assert max(sizes) < 2000
    assert_same_fit(ours, bh.ols(**given))


def test_results_by_row_are_on_the_device(put):
    moved = put(X)
    ours, expected = bh.ols(X=moved, y=Y, weights=put(W)), bh.ols(X=X, y=Y, weights=W)
    for result, values in [
        (ours.predict(moved), expected.predict(X)),
        (ours.residuals(), expected.residuals()),
    ]:
        assert result.device == moved.device
        assert_close(fetched(result), values)
    assert_close(fetched(ours.predict(moved[1, :])), expected.predict(X[1]))
    assert_close(ours.predict_interval(moved), expected.predict_interval(X))
    np.testing.assert_array_equal(fetched(moved), X)


def test_moments_update_and_several_responses(put):
    both = np.column_stack([Y, W])
    total = bh.moments(X=put(X[:500]), y=put(both[:500])) + bh.moments(X=X[500:], y=put(both[500:]))
    assert_same_fit(total.fit()["y2"], bh.ols(X=X, y=W))
    assert_same_fit(bh.ols(X=X[:99], y=Y[:99]).update(X=put(X[99:]), y=Y[99:]), bh.ols(X=X, y=Y))


def test_a_dict_of_arrays_and_a_pickled_fit(put):
    expected = bh.ols(X=X[:, 1], y=Y)
    assert_same_fit(bh.ols("y ~ x1", {"y": put(Y), "x1": put(X[:, 1])}), expected)
    assert_same_fit(pickle.loads(pickle.dumps(bh.ols(X=put(X[:, 1]), y=put(Y)))), expected)


def test_a_device_without_float64_is_read_on_the_host():
    narrow = X[:, :2].astype(np.float32)
    moved = strict.asarray(narrow, device=strict.Device("no_float64"))
    ours, expected = bh.ols(X=moved, y=Y), bh.ols(X=narrow, y=Y)
    assert_same_fit(ours, expected)
    assert_close(ours.fitted(), expected.fitted())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.where(np.arange(9000) == 8000, np.inf, Y)}, "'y' is infinite .* row 8,000"),
        ({"weights": np.where(np.arange(9000) == 17, -3.0, W)}, "'weights' is -3 at row 17"),
        ({"frequency": W}, "whole number of rows"),
        ({"y": Y[1:]}, "X has 9,000 rows, but y has 8,999"),
        ({"y": Y + 1j}, "must hold real numbers"),
        ({"X": X[:, :, None]}, r"shape \(9000, 3, 1\)"),
        ({"weights": X}, "array of shape"),
        ({"X": X[:0], "y": Y[:0]}, "no rows"),
        ({"y": Y * np.nan}, "No row is left"),
    ],
)
def test_bad_values_are_refused(put, changes, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(**{key: put(array) for key, array in ({"X": X, "y": Y} | changes).items()})
