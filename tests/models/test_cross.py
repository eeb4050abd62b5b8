"""Kinds of fit, terms, covariances, weights and sources, crossed, against a dense calculation.

To extend it, add to a table below, and teach tests/helpers/textbook.py any new covariance.
"""

import random
from itertools import pairwise

import numpy as np
import pytest
from lag_oracle import merged
from numpy.testing import assert_allclose
from scipy import stats
from source_helpers import written
from textbook import Textbook, panel

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

TERMS = [
    "1",
    "a",
    "0 + a + b",
    "a + g",
    "0 + g + a",
    "a * g",
    "np.exp(a) + I(b**2)",
    "C(g, Sum) + a:b",
]
EFFECTS = [(), (), ("unit",), ("unit", "period"), ("state", "period", "wave")]
INSTRUMENTS = [
    ("", ""),
    ("", ""),
    ("", ""),
    ("x", "z1"),
    ("x", "judge"),
    ("x", "z1 + z2:judge"),
    ("took", "z1 + judge"),
    ("x + q", "z1 + z2 + z3"),
    ("x + x:b", "z1 + z1:b + C(judge, Sum)"),
]
COVARIANCES = [
    {},
    {"vcov": "HC0"},
    {"vcov": "HC1"},
    {"cluster": "state"},
    {"cluster": "wave"},
    {"vcov": "HAC", "time": "order", "lags": 2},
    {"vcov": "DK", "time": "period", "lags": 1},
    {"vcov": "HAC", "panel": "unit", "time": "period", "lags": 2},
    {"vcov": "Conley", "coords": ("lat", "lon"), "cutoff": 150},
    {"cluster": ["state", "wave"]},
    {"cluster": ["unit", "wave", "period"]},
    {"vcov": "HC2"},
    {"vcov": "HC3"},
    {"vcov": "CR2", "cluster": "state"},
    {"vcov": "CR3", "cluster": "wave"},
]
WEIGHTS = [{}, {"weights": "w"}, {"frequency": "n"}, {"weights": "w", "frequency": "n"}]


def in_parts(data):
    return [data[start:stop] for start, stop in pairwise([0, 1, 50, 50, 120, len(data)])]


def on_dask(data):
    import dask.dataframe as dd

    return dd.from_pandas(data, npartitions=3)


SOURCES = {
    "frame": lambda data, _: data,
    "parts": lambda data, _: in_parts(data),
    "stream": lambda data, _: iter(in_parts(data)),
    "csv": lambda data, folder: written(data, folder / "data.csv"),
    "parquet": lambda data, folder: written(data, folder / "data.parquet"),
    "dask": lambda data, _: on_dask(data),
}


def drawn(seed):
    """A formula, the textbook's arguments for it, the covariance, and the source."""
    choose = random.Random(seed).choice
    effects, (endogenous, instruments) = choose(EFFECTS), choose(INSTRUMENTS)
    # Beside effects there is a constant whatever the terms say, and there must be some term.
    terms = choose([t for t in TERMS if not effects or (t[0] != "0" and (t != "1" or endogenous))])
    covariance = choose(COVARIANCES)
    weights = choose(WEIGHTS[:2] if covariance.get("vcov") == "HAC" else WEIGHTS)
    parts = [f"y ~ {terms}", " + ".join(effects), endogenous and f"{endogenous} ~ {instruments}"]
    formula = " | ".join(filter(None, parts))
    return (
        formula,
        (terms, endogenous, instruments, effects),
        weights,
        covariance,
        choose([*SOURCES]),
    )


def spelt(name):
    """The libraries write a term's spaces and the order within a product differently."""
    return ":".join(sorted(name.replace(" ", "").replace("np.", "").split(":")))


@pytest.mark.parametrize("seed", range(160))
def test_each_fit_is_the_textbooks(seed, tmp_path):
    formula, model, weights, covariance, source = drawn(seed)
    data = panel(seed)
    fit = bh.ols(formula, SOURCES[source](data, tmp_path), **weights, **covariance)
    book = Textbook(data, *model, **weights)
    matrix, df = book.covariance(book.projected, book.residuals, **covariance)
    table = fit.tidy().rename(index=spelt).loc[list(map(spelt, book.names))]
    se, said = np.sqrt(np.diag(matrix)), f"{formula} {weights} {covariance} {source}"
    assert len(fit.coef) == len(book.names) and fit.nobs == book.n, said
    assert_allclose(table.coef, book.beta, 1e-8, 1e-11, err_msg=said)
    assert_allclose(table.se, se, 1e-7, err_msg=said)
    assert_allclose(table.pvalue, 2 * stats.t.sf(abs(book.beta / se), df), 1e-5, err_msg=said)

    fit.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary(), said
    used = book.data.head(20)
    residuals = (book.residuals / book.root[:, 0])[:20]
    assert_allclose(loaded.predict(used), used.y - residuals, 1e-7, 1e-8, err_msg=said)


@pytest.mark.parametrize("seed", range(5000, 5030))
def test_lags_are_the_textbooks_on_merged_columns(seed, tmp_path):
    formula, (_, *others), weights, covariance, source = drawn(seed)
    places, data = {"panel": "unit", "time": "period"}, panel(seed)
    covariance = covariance | places if covariance.get("vcov") == "HAC" else covariance
    formula = " | ".join(["y ~ diff(a) + lag(g)", *formula.split(" | ")[1:]])
    fit = bh.ols(formula, SOURCES[source](data, tmp_path), **weights, **covariance | places)
    built = data.assign(
        da=data.a - merged(data, "a", 1, **places), lg=merged(data, "g", 1, **places)
    )
    book = Textbook(built, "da + lg", *others, **weights)
    matrix, _ = book.covariance(book.projected, book.residuals, **covariance)
    names = [spelt(name.replace("da", "diff(a)").replace("lg", "lag(g)")) for name in book.names]
    table, said = fit.tidy().rename(index=spelt).loc[names], f"{formula} {covariance} {source}"
    assert_allclose(table.coef, book.beta, 1e-8, 1e-11, err_msg=said)
    assert_allclose(table.se, np.sqrt(np.diag(matrix)), 1e-7, err_msg=said)


@pytest.mark.parametrize("seed", range(2000, 2030))
def test_a_subset_and_an_expression_of_weights_equal_rows_made_by_hand(seed, tmp_path):
    formula, _, _, covariance, source = drawn(seed)
    data, weights = panel(seed), "1 / (1 + a^2)"
    got = bh.ols(
        formula, SOURCES[source](data, tmp_path), subset="b < 1", weights=weights, **covariance
    )
    want = bh.ols(
        formula, data[data.b < 1].assign(w=1 / (1 + data.a**2)), weights="w", **covariance
    )
    assert_allclose(got.tidy(), want.tidy(), 1e-6, err_msg=f"{formula} {covariance} {source}")


@pytest.mark.parametrize("seed", range(1000, 1030))
def test_another_covariance_gives_what_a_fresh_fit_does(seed):
    formula, _, weights, covariance, _ = drawn(seed)
    data = panel(seed)
    if seed % 2:  # then the rows change
        data.loc[[5, 6], ["wave", "order", "lat"]] = np.nan
    first = bh.ols(formula, data, **weights, **COVARIANCES[seed % 5])
    got, want = first.with_vcov(**covariance), bh.ols(formula, data, **weights, **covariance)
    assert got.nobs == want.nobs
    assert_allclose(got.tidy(), want.tidy(), 1e-8)


@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ a | unit + period", "y ~ a | unit | x ~ z1"])
def test_another_covariance_solves_nothing_again_on_the_same_rows(formula):
    fit = bh.ols(formula, panel(0), cluster="wave")
    for options in COVARIANCES:
        assert fit.with_vcov(**options).model.fit.solution is fit.model.fit.solution


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a | unit"])
@pytest.mark.parametrize("options", [{"vcov": "HC1"}, {"cluster": "state"}, {"cluster": "holed"}])
def test_another_covariance_refuses_data_that_was_edited(formula, options):
    data = {name: column.to_numpy(copy=True) for name, column in panel(0).dropna().items()}
    data["holed"] = np.where(data["a"] > 2, np.nan, data["wave"])
    fit = bh.ols(formula, data, cluster="wave")
    data["y"][7] += 1
    with pytest.raises(bh.BetahatError, match="has changed"):
        fit.with_vcov(**options)
