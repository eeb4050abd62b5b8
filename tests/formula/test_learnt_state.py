"""The state of a transform comes from all the rows, exactly, however they are batched."""

from fractions import Fraction

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from formula_tools import Table, block_of, dense, designed, encoded

from betahat.data.design import Roles
from betahat.errors import BetahatError
from betahat.formula import bind, parse, quantiles

pytestmark = pytest.mark.filterwarnings("error")
EVERYTHING = "x ~ scale(x) + poly(center(x/3), 4) + bs(x, df=6) + cr(x, 4, constraints='center')"


def sample(rows=300, seed=0):
    return np.random.default_rng(seed).lognormal(size=rows)


def test_batching_order_and_unusable_values_change_no_bit():
    x = sample()
    whole = designed(EVERYTHING, {"x": x})
    spoiled = np.r_[[np.nan] * 40, x[::-1], np.inf, -np.inf]
    for size in (7, 100):
        assert designed(EVERYTHING, {"x": spoiled}, size).to_dict() == whole.to_dict()


def test_folds_travel():
    class Remote(Table):
        def run(self, request, fold):
            return super().run(request, cloudpickle.loads(cloudpickle.dumps(fold)))

    source = Remote({"x": sample()}, 100)
    design = bind(parse(EVERYTHING), source, Roles()).surveyed(source)
    assert cloudpickle.loads(cloudpickle.dumps(design)) == designed(EVERYTHING, source.frame)


@pytest.mark.parametrize(
    ("terms", "passes"),
    [
        ("log(x) + poly(x, 2, raw=True) + scale(x, 1, 2) + bs(x, 3, None, 3, False, 0, 99)", 0),
        ("center(x) + scale(log(x)) + bs(x)", 1),
        ("poly(x, 5) + center(scale(x))", 2),
    ],
)
def test_passes_are_shared(terms, passes):
    source = Table({"x": sample()})
    design = bind(parse(f"x ~ {terms}"), source, Roles())
    assert source.passes == 0 and bool(design.learnt) == bool(passes)
    design.surveyed(source)
    assert source.passes == passes


@pytest.mark.parametrize(
    ("offset", "unit"), [(1.7e15, 1), (0, 1e160), (0, 1e-170), (-1e300, 1e290)]
)
def test_scale_against_rationals(offset, unit):
    x = offset + unit * sample(40)
    values = [Fraction(value) for value in x]
    mean = sum(values) / 40
    variance = sum((value - mean) ** 2 for value in values) / 39
    centered, scaled, _ = block_of("x ~ center(x) + scale(x)", {"x": x}).strips
    np.testing.assert_allclose(centered.high[:, 0], [float(v - mean) for v in values], rtol=1e-15)
    squares = [float((value - mean) ** 2 / variance) for value in values]
    np.testing.assert_allclose(scaled.high[:, 0] ** 2, squares, rtol=1e-15)


@pytest.mark.parametrize("terms", ["poly(x, 8)", "bs(x, df=6)", "cr(x, df=5)"])
@pytest.mark.parametrize(("offset", "unit"), [(2.0**50, 1), (0, 2.0**530), (0, 2.0**-570)])
def test_bases_ignore_offset_and_units(terms, offset, unit):
    x = np.random.default_rng(0).permutation(201) ** 2 * 4.0
    plain, moved = ({"x": values} for values in (x, offset + unit * x))
    np.testing.assert_allclose(
        dense(designed(f"x ~ {terms}", moved), moved),
        dense(designed(f"x ~ {terms}", plain), plain),
        atol=1e-15,
    )


@pytest.mark.parametrize(
    ("x", "degree"),
    [(np.linspace(1990, 2020, 500), 20), (sample(40_000) ** 2, 6), (np.r_[sample(), 1e5], 3)],
)
def test_polynomials_are_orthonormal(x, degree):
    basis = dense(designed(f"x ~ poly(x, {degree})", {"x": x}), {"x": x}).to_numpy(copy=True)
    basis[:, 0] /= np.sqrt(len(x))
    np.testing.assert_allclose(basis.T @ basis, np.eye(degree + 1), atol=1e-11)


@pytest.mark.parametrize("seed", range(12))
def test_knots_are_numpys_quantiles_when_memory_is_tiny(seed, monkeypatch):
    for name, size in (("SORTED", 0), ("BINS", 16), ("DISTINCT", 64), ("STRIDE", 4)):
        monkeypatch.setattr(quantiles, name, size)
    rng = np.random.default_rng(seed)
    x = rng.normal(size=[128, 500, 37][seed % 3])
    x = [x, np.round(x * 20) * 1.0, x * 10.0 ** rng.integers(-320, 300, len(x)), 1e15 + 9 * x][
        seed % 4
    ]
    states = designed("x ~ bs(x, df=9) + cr(x, df=8)", {"x": x}, size=90).to_dict()["states"]
    for state, values in zip(states.values(), (x, np.unique(x)), strict=True):
        assert state == [x.min(), x.max(), *np.quantile(values, np.linspace(0, 1, 8)[1:-1])]


def test_knots_that_pile_up_on_the_bounds_still_sum_to_one():
    data = {"x": [0.0] * 30 + [1, 2, 3] + [4.0] * 30}
    basis = dense(designed("x ~ 0 + bs(x, df=9, include_intercept=True)", data), data)
    np.testing.assert_allclose(basis.sum(axis=1), 1, rtol=1e-15)


def test_values_beyond_a_spline():
    data, new = {"x": [0.0, 1, 2, 3]}, pd.DataFrame({"x": [1.0, np.nan, 5, np.inf]})
    with pytest.raises(BetahatError, match=r"0.0 to 3.0, but x is 5.0 in row 2"):
        encoded(designed("x ~ bs(x)", data), new)
    column = encoded(designed("x ~ bs(x, degree=1, extrapolation='na')", data), new).strips[0]
    np.testing.assert_array_equal(column.high[:, 0], [1 / 3, np.nan, np.nan, np.inf])


@pytest.mark.parametrize(
    ("term", "x", "message"),
    [
        ("scale(x)", [0.1] * 3, "do not vary"),
        ("scale(x)", [-1.7e308, 1.7e308], "overflows"),
        ("center(x)", [np.nan, np.inf], "x is missing or infinite in every row"),
        ("poly(x, 3)", [0.1, 0.7, 0.3, 0.1], "degree of 2 at most"),
        ("poly(x, 1)", [0.1, 0.1], "degree of 0 at most"),
        ("bs(x, df=5)", [2.0, 2.0], "needs a range"),
        ("bs(x, knots=[9])", [1.0, 2.0], "knots inside"),
        ("bs(x, lower_bound=5)", [1.0, 2.0], "No value lies within"),
        ("cr(x, knots=[1])", [1.0, 2.0], "not all different"),
    ],
)
def test_state_that_cannot_be_learnt(term, x, message):
    with pytest.raises(BetahatError, match=message):
        designed(f"x ~ {term}", {"x": x})


@pytest.mark.parametrize("size", [None, 7])
def test_frequencies_give_the_state_of_repeated_rows(size):
    x = sample(60)
    counts = np.random.default_rng(1).integers(0, 9, 60).astype(float)
    counts[[x.argmax(), x.argmin()]] = 0, np.nan
    repeated = {"x": x.repeat(np.nan_to_num(counts).astype(int))}
    counted = designed(EVERYTHING, {"x": x, "n": counts}, size, frequency="n")
    assert counted.states == designed(EVERYTHING, repeated).states


def test_frequencies_too_large_to_repeat_are_exact():
    data = {"x": [0.1, 0.7, 5.3], "n": [2**52 + 1, 3**30, 1]}
    total = sum(Fraction(x) * n for x, n in zip(*data.values(), strict=True))
    high, low = designed("x ~ center(x)", data, frequency="n").states["center(x)"]
    assert abs(Fraction(high) + Fraction(low) - total / sum(data["n"])) < 1e-32
