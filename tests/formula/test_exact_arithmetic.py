"""Computed columns keep about 32 digits, at any scale, and tell missing from undefined."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from formula_tools import block_of, designed, encoded, value_of

from betahat.errors import BetahatError
from betahat.formula.totals import PIECE

pytestmark = pytest.mark.filterwarnings("error")
NAN, INF = np.nan, np.inf


def exact(strip):
    low = np.zeros(len(strip.high)) if strip.low is None else strip.low[:, 0]
    return [Fraction(a) + Fraction(b) for a, b in zip(strip.high[:, 0].tolist(), low, strict=True)]


def assert_exact(strip, wanted):
    for ours, value in zip(exact(strip), wanted, strict=True):
        assert abs(ours - value) <= abs(value) / 10**29


@pytest.mark.parametrize(
    ("term", "oracle"),
    [
        ("x:z", lambda x, z: x * z),
        ("I(x^10)", lambda x, z: x**10),
        ("I(x^-3)", lambda x, z: x**-3),
        ("I(2*x^2)", lambda x, z: 2 * x**2),
        ("I(-x^2^1.0 * 0 - z)", lambda x, z: -z),
        ("I((x + z) / (x - 3*z))", lambda x, z: (x + z) / (x - 3 * z)),
        ("I(x/3):I(z^2):x", lambda x, z: x * x * z * z / 3),
        ("np.square(x - 1e9)", lambda x, z: (x - 10**9) ** 2),
        ("I(1/3)", lambda x, z: Fraction(1, 3)),
    ],
)
def test_against_rationals(term, oracle):
    x, z = np.random.default_rng(0).normal(size=(2, 50))
    strip = block_of(f"y ~ {term}", {"y": x, "x": x, "z": z}).strips[0]
    assert_exact(strip, [oracle(Fraction(a), Fraction(b)) for a, b in zip(x, z, strict=True)])


def test_products_of_every_mantissa_length():
    for bits in range(20, 35):
        for other in (1, 2, 52 - bits, 53 - bits, 54 - bits, 53):
            x, z = 2**bits - 1, 2**other - 1
            strip = block_of("x ~ x:z", {"x": [x, 1], "z": [z, 1]}).strips[0]
            assert exact(strip) == [x * z, 1]


def test_extreme_scales():
    x, z = np.random.default_rng(1).uniform(1, 2, (2, 20)) * [[1e160], [1e-170]]
    strips = block_of("x ~ I(x + x/3) + I(z/7) + x:z", {"x": x, "z": z}).strips
    assert_exact(strips[0], [Fraction(a) * 4 / 3 for a in x])
    assert_exact(strips[1], [Fraction(b) / 7 for b in z])
    assert_exact(strips[2], [Fraction(a) * Fraction(b) for a, b in zip(x, z, strict=True)])


def test_near_overflow_is_finite_and_past_it_infinite():
    data = {"x": [1.1e305, 1.1e305, 0.3], "z": [0.7, 1e10, 0.7]}
    strip = block_of("x ~ I(x * z * 0.3 / 1.1)", data).strips[0]
    np.testing.assert_allclose(strip.high[:, 0], [0.21e305, INF, 0.063 / 1.1], rtol=1e-15)
    assert np.isfinite(strip.low).all()


def test_integers_are_widened_and_exact_results_have_no_low_part():
    data = {"a": np.array([100_000, -7], np.int32), "b": np.array([200, 255], np.uint8)}
    strips = block_of("a ~ I(a^2) + I(b + b) + I(-b) + a:b", data).strips[:4]
    assert [exact(strip) for strip in strips] == [
        [10**10, 49],
        [400, 510],
        [-200, -255],
        [2 * 10**7, -1785],
    ]
    assert all(strip.low is None for strip in strips)


def test_plain_columns_are_views():
    frame = pd.DataFrame({"y": np.ones(5, np.float32), "x": np.arange(5, dtype=np.int16)})
    for strip, name in zip(block_of("y ~ x", frame).strips, "xy", strict=True):
        assert strip.high.dtype == frame[name].dtype
        assert np.shares_memory(strip.high, frame[name].to_numpy())


def test_offsets_come_off_every_response():
    data = {"a": [1e17, 2.0], "b": [0.1, NAN], "u": [1.0, 0.5], "v": [0.25, 1.0]}
    block = block_of("a + b ~ offset(u) + offset(2*v)", data)
    assert block.offset.tolist() == [1.5, 2.5]
    assert exact(block.strips[0]) == [10**17 - Fraction(3, 2), Fraction(-1, 2)]
    np.testing.assert_array_equal(block.strips[1].high[:, 0], [-1.4, NAN])


def test_pieces_join_up():
    x = np.arange(2 * PIECE + 5.0)
    x[PIECE + 1], x[-1] = 0.1, NAN
    data = pd.DataFrame({"x": x, "g": np.resize(["a", "b", "c"], len(x))})
    design = designed("x ~ I(x^2) + I(g == 'b') + I(2)", data)
    square, match, two, _ = encoded(design, data).strips
    np.testing.assert_array_equal(square.high[:, 0], x * x)
    assert np.flatnonzero(square.low).tolist() == [PIECE + 1]
    assert (match.high[:, 0] == (data.g == "b")).all() and (two.high == 2).all()
    assert [strip.high.shape for strip in encoded(design, data[:0]).strips] == [(0, 1)] * 4


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("log(x)", [NAN, INF, -INF, 0, INF]),
        ("sqrt(x)", [NAN, INF, 0, 1, INF]),
        ("I(x / x)", [NAN, 1, INF, 1, INF]),
        ("I(1 / (1 / x))", [NAN, -1, INF, 1, INF]),
        ("I(x ^ -1)", [NAN, -1, INF, 1, INF]),
        ("I(x ^ 0)", [NAN, 1, 1, 1, INF]),
        ("I(0 * x)", [NAN, 0, 0, 0, INF]),
        ("exp(log(x))", [NAN, INF, INF, 1, INF]),
        ("I(x > 0)", [NAN, 0, 0, 1, INF]),
        ("I(x != 0)", [NAN, 1, 0, 1, INF]),
        ("I(log(x) < 1)", [NAN, INF, INF, 1, INF]),
        ("I(-1 < x <= 0)", [NAN, 0, 1, 0, INF]),
        ("I(x < 0 | x > 0 & x < 5)", [NAN, 1, 0, 1, INF]),
        ("I(not x < 0 and x < 1)", [NAN, 0, 1, 0, INF]),
        ("I(!x & x < 1)", [NAN, 0, 1, 0, INF]),
        ("I(x not in [-1, 1])", [NAN, 0, 1, 0, INF]),
        ("where(x > 0, log(x), 7)", [NAN, 7, 7, 0, INF]),
        ("minimum(x, 0)", [NAN, -1, 0, 0, INF]),
        ("center(x)", [NAN, -1, 0, 1, INF]),
    ],
)
def test_missing_is_nan_and_undefined_is_infinite(expression, wanted):
    np.testing.assert_array_equal(value_of(expression, x=[NAN, -1, 0, 1, INF]), wanted)


def test_thresholds_fall_where_float64_puts_them():
    assert value_of("floor(10*x - 1)", x=[0.3]) == 2
    assert value_of("I(10*x - 3 >= 0)", x=[0.3]) == 1


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("g == 'north'", [1, 0, NAN, 0]),
        ("'north' != g", [0, 1, NAN, 1]),
        ("g == 'nowhere'", [0, 0, NAN, 0]),
        ("g %in% ['007', 'north']", [1, 1, NAN, 0]),
        ("g == '7'", [0, 0, NAN, 1]),
        ("g == h", [1, 0, NAN, NAN]),
    ],
)
def test_text_comparisons(expression, wanted):
    data = {"g": ["north", "007", None, "7"], "h": ["north", "7", "7", None]}
    np.testing.assert_array_equal(value_of(f"I({expression})", **data), wanted)


def test_days_from_dates_and_from_text():
    text = ["1970-01-02", "1969-12-31T18:00", None, "2024-02-29T00:00:00.000001"]
    wanted = [1, Fraction(-1, 4), 19_782 + Fraction(1, 86_400 * 10**6)]
    for column in (text, np.array(text, "M8[us]"), np.array(text, "M8[ns]")):
        high, low = block_of("days(d) ~ 1", {"d": column}).strips[0]
        assert np.isnan(high[2, 0])
        assert_exact(
            block_of("days(d) ~ 1", pd.DataFrame({"d": column}).dropna()).strips[0], wanted
        )
        assert np.isfinite(low).all()
    assert value_of("days(d)", d=["1970-01-01T18:00+06:00"]) == 0.5
    with pytest.raises(BetahatError, match="'today' in row 1"):
        value_of("days(d)", d=["2020-01-01", "today"])


def test_dates_compare_to_the_nanosecond():
    dates = np.datetime64("2024-03-31T10:00", "ns") + np.array([-1, 0, 1, "NaT"], "m8[ns]")
    np.testing.assert_array_equal(value_of("I(d > '2024-03-31 10:00')", d=dates), [0, 0, 1, NAN])
    np.testing.assert_array_equal(value_of("I(d == '2024-03-31 10:00')", d=dates), [0, 1, 0, NAN])
