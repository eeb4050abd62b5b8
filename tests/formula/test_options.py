"""subset=, weights as an expression and combined clusters equal columns that were made by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import betahat as bh
from betahat.cli.arguments import parser


def people(rows=240):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["y", "x", "z"])
    data["age"], data["year"] = rng.integers(20, 80, rows), rng.integers(2000, 2004, rows)
    data["state"], data["gappy"] = (
        rng.choice(["CA", "NY", "TX", "WA"], rows),
        data.z.where(data.y < 1),
    )
    return data.assign(w=1 / data.x**2, cell=data.state + data.year.astype(str))


DATA = people()
SUBSET = "age < 65 & state != 'CA' & x > 0"
INSIDE = (DATA.age < 65) & (DATA.state != "CA") & (DATA.x > 0)
ASKED = {"subset": SUBSET, "weights": "1 / x^2"}


def source(kind, folder):
    if kind in ("csv", "parquet"):
        getattr(DATA, f"to_{kind}")(folder / f"people.{kind}", index=False)
        return folder / f"people.{kind}"
    if kind == "dask":
        return pytest.importorskip("dask.dataframe").from_pandas(DATA, 3)
    return DATA if kind == "frame" else (DATA[at : at + 50] for at in range(0, len(DATA), 50))


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet", "stream", "dask"])
@pytest.mark.parametrize("formula", ["y ~ log(x) + state", "y ~ 1 | state^year | log(x) ~ z + x"])
def test_a_fit_equals_that_of_the_filtered_rows(formula, kind, tmp_path):
    got = bh.ols(formula, source(kind, tmp_path), cluster="state^year", **ASKED)
    want = bh.ols(formula, DATA[INSIDE], cluster="cell", weights="w")
    assert_frame_equal(got.tidy(), want.tidy(), rtol=1e-9)
    assert got.dropped == {"subset": (~INSIDE).sum()} | want.dropped


@pytest.mark.parametrize(
    ("subset", "inside"),
    [
        ("gappy > 0", DATA.gappy > 0),
        ("not gappy > 0", DATA.gappy <= 0),
        ("gappy > 0 | age < 40", (DATA.gappy > 0) | (DATA.age < 40)),
        ("!(gappy > 0 & age < 40)", (DATA.gappy <= 0) | (DATA.age >= 40)),
        ("x > 0 and log(x) < 0", DATA.x.between(0, 1)),
        ("abs(scale(x)) < 1", (DATA.x - DATA.x.mean()).abs() < DATA.x.std()),
        ("state in ['NY', 'TX']", DATA.state.isin(["NY", "TX"])),
    ],
)
def test_the_rows_of_a_condition(subset, inside):
    fit = bh.ols("y ~ z", DATA, subset=subset)
    assert list(np.isfinite(fit.residuals())) == list(inside)
    assert np.isfinite(fit.predict(DATA[["z"]])).all()


def test_nothing_outside_the_subset_is_refused():
    formula = "y ~ C(sqrt(x) > 1) + bs(x, lower_bound=0, upper_bound=9)"
    got, want = bh.ols(formula, DATA, subset="x > 0", weights="x"), DATA[DATA.x > 0]
    assert_allclose(got.coef, bh.ols(formula, want, weights="x").coef)


def test_transforms_learn_from_every_row_and_the_dot_keeps_the_subsets_columns():
    fit = bh.ols("y ~ center(x)", DATA, subset="x > 0")
    assert_allclose(fit.predict({"x": [DATA.x.mean()]}), fit.coef["Intercept"])
    assert "x" in bh.ols("y ~ .", DATA[["y", "x", "z"]], **ASKED | {"subset": "x > 0"}).coef


def test_a_columns_name_is_never_an_expression():
    data = DATA.assign(**{"1 / x": DATA.w, "x > 0": INSIDE, "state^year": DATA.age})
    got = bh.ols("y ~ z", data, weights="1 / x", subset="x > 0", cluster="state^year")
    assert_allclose(got.se, bh.ols("y ~ z", DATA[INSIDE], weights="w", cluster="age").se)


def test_groups_windows_folds_and_arrays():
    kept = DATA[INSIDE]
    got, want = (
        bh.ols_by("y ~ z", DATA, "state", **ASKED),
        bh.ols_by("y ~ z", kept, "state", weights="w"),
    )
    assert_frame_equal(got.coef, want.coef)
    assert_allclose(got["NY"].with_vcov("HC1").se, want["NY"].with_vcov("HC1").se)
    got, want = bh.rolling("y ~ z", DATA, 9, **ASKED), bh.rolling("y ~ z", kept, 9, weights="w")
    assert_frame_equal(got.coef, want.coef.reindex(DATA.index))
    got = bh.cross_validate("y ~ z", DATA, "state", **ASKED)
    assert_allclose(got.mse, bh.cross_validate("y ~ z", kept, "state", weights="w").mse)
    got = bh.ols(X=DATA[["z"]].values, y=DATA.y.values, subset=INSIDE.values)
    assert_allclose(got.coef, bh.ols("y ~ z", kept).coef)


def test_moments_and_saved_models_keep_the_options(tmp_path):
    want = bh.ols("y ~ z", DATA[INSIDE], weights="w")
    first, rest = (bh.moments("y ~ z", rows, **ASKED) for rows in (DATA[:99], DATA[99:]))
    first.fit().save(tmp_path / "fit.json")
    for fit in ((first + rest).fit(), bh.load(tmp_path / "fit.json").update(DATA[99:])):
        assert_frame_equal(*(each.predict_interval(DATA, "prediction") for each in (fit, want)))
    with pytest.raises(bh.BetahatError, match="subset"):
        first + bh.moments("y ~ z", DATA, weights="1 / x^2")


def test_with_vcov_combines_clusters():
    got = bh.ols("y ~ z | year", DATA, **ASKED).with_vcov(cluster="state ^ year")
    assert_allclose(got.se, bh.ols("y ~ z | year", DATA[INSIDE], weights="w", cluster="cell").se)


def test_the_command_line(tmp_path, capsys):
    words = ["fit", str(source("csv", tmp_path)), "y ~ z", "--subset", SUBSET, "--weights", "1/x^2"]
    options = parser().parse_args(words)
    options.load()(options)
    assert f"{(~INSIDE).sum()} rows (subset)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"subset": "age"}, "true or false"),
        ({"subset": "log(x) > 0"}, "undefined at"),
        ({"subset": "age = 40"}, "written =="),
        ({"subset": "aeg < 40"}, "no column 'aeg'"),
        ({"subset": "age > 99"}, "240 for subset"),
        ({"subset": "state"}, "holds text"),
        ({"subset": INSIDE}, "or an expression"),
        ({"weights": "1 / (x - x)"}, "finite number"),
        ({"weights": "sample weight"}, "no column named"),
        ({"cluster": "state^yaer"}, "no column 'yaer'"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols("y ~ z", DATA, **options)
