from itertools import pairwise

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import betahat as bh
from betahat.sources.tables.source import TableSource

pytestmark = pytest.mark.filterwarnings("error")


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "g": rng.choice([*"abc"], rows)})
    frame["y"] = frame.x + (frame.g == "b") + rng.normal(size=rows)
    frame["w"], frame["n"] = rng.uniform(0.5, 2, rows), rng.integers(0, 3, rows)
    return frame.assign(
        time=1.7e9 + rng.normal(size=rows), one=1.0, year=2000 + np.arange(rows) % 25
    )


def refitted(formula, frame, folds, **options):
    errors, weights = [], frame.w * frame.n if options else frame.w**0
    for fold in np.unique(folds):
        held = folds == fold
        squares = (
            frame.y[held] - bh.ols(formula, frame[~held], **options).predict(frame[held])
        ) ** 2
        errors.append([(squares * weights[held]).sum(), weights[held][squares.notna()].sum()])
    return np.array(errors).T


@pytest.mark.parametrize("rows", [200, 6000])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "frequency": "n"}])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * g + time",
        "y ~ year + I(year^2) + I(year^3) + offset(x)",
        "y ~ 0 + one + time + I(x * 1e160) + I(w * 1e-170)",
        "y ~ 0 + poly(x, 1):g + g",
    ],
)
def test_least_squares(rows, options, formula):
    frame = table(rows)
    frame.loc[3, "x"] = frame.loc[7, "y"] = np.nan
    found = bh.cross_validate(formula, frame, folds=4, **options)
    losses, weights = refitted(formula, frame, found.folds(), **options)
    assert_allclose(found.by_fold[0.0], losses / weights, 1e-11)
    assert_allclose(found.mse[0.0], losses.sum() / weights.sum(), 1e-11)
    assert found.dropped == bh.ols(formula, frame, **options).dropped


@pytest.mark.parametrize("shape", [(90, 6), (12, 20), (420_000, 9)])
def test_ridge(shape):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(2, 1, shape), rng.uniform(1, 2, shape[0])
    y, alphas = X.sum(1) + 3 * rng.normal(size=shape[0]), [0.1, 1.0, 10.0, 1000.0]
    found = bh.cross_validate(X=X, y=y, weights=weights, folds=3, alphas=alphas)
    folds = found.folds()
    for fold, row in found.by_fold.iterrows():
        held = folds == fold
        model = Ridge(np.array(alphas)).fit(X[~held], np.tile(y[~held, None], 4), weights[~held])
        squares = (y[held, None] - model.predict(X[held])) ** 2
        assert_allclose(row[alphas], np.average(squares, 0, weights[held]), 1e-10)
    assert found.best_alpha == found.mse.idxmin()
    assert_allclose(found.best.coef[1:], Ridge(found.best_alpha).fit(X, y, weights).coef_, 1e-9)


@pytest.mark.parametrize("rows", [300, 5000, 5001, 12_000])
def test_folds_depend_on_neither_batches_nor_source(rows, tmp_path):
    frame, options = table(rows), {"folds": 7, "alphas": [1, 10], "seed": 3}
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_csv(tmp_path / "rows.csv")
    cuts = [0, 0, 1, 120, 120, 290, rows // 2 + 150, rows]
    pieces = [frame[a:b] for a, b in pairwise(cuts)]
    whole = bh.cross_validate("y ~ x + g", frame, **options)
    assert_array_equal(np.bincount(whole.folds()), whole.sizes)
    for data in (pieces, iter(pieces), tmp_path / "rows.parquet", tmp_path / "rows.csv"):
        assert_allclose(
            bh.cross_validate("y ~ x + g", data, **options).by_fold, whole.by_fold, 1e-12
        )
    assert_array_equal(bh.cross_validate("y ~ time", frame, 7, seed=3).folds(), whole.folds())
    assert (bh.cross_validate("y ~ x + g", frame, 7, seed=4).folds() != whole.folds()).mean() > 0.7


def test_the_fold_travels_and_merges_in_any_grouping():
    class Travelling(TableSource):
        def run(self, request, fold):
            fold, edges = cloudpickle.loads(cloudpickle.dumps(fold)), [0, 10, 5500, 5600, 9000]
            kinds = self.kinds(request.names)
            a, b, c, d = (
                cloudpickle.loads(cloudpickle.dumps(fold.start(self._batch(request, kinds, *edge))))
                for edge in pairwise(edges)
            )
            return fold.merge(a, fold.merge(b, fold.merge(c, d)))

    frame = table(9000)
    source = Travelling(bh.sources.as_frame(frame))
    got, want = (bh.cross_validate("y ~ x + g", data).by_fold for data in (source, frame))
    assert_allclose(got, want, 1e-12)


def test_small_data_is_dealt_evenly_and_leave_one_out_is_press():
    frame = table(43)
    assert set(bh.cross_validate("y ~ x", frame).sizes) == {4, 5}
    X = np.column_stack([frame.one, frame.x])
    press = bh.ols("y ~ x", frame).residuals() / (1 - np.diag(X @ np.linalg.pinv(X)))
    assert_allclose(bh.cross_validate("y ~ x", frame, folds=43).mse, np.mean(press**2), 1e-12)


def test_repeated_rows_in_a_cycle_reach_every_fold():
    year, y = np.arange(40_000) % 10, np.random.default_rng(0).integers(0, 2, 40_000)
    folds = bh.cross_validate("y ~ C(year)", {"y": y, "year": year}).folds()
    counts = np.bincount(folds * 20 + year * 2 + y)
    assert len(counts) == 200 and 140 < counts.min() < counts.max() < 260


def test_given_folds_and_an_outlier_that_leaves_no_trace():
    frame = table(120).assign(site=np.arange(120) % 12)
    frame.loc[0, "x"] = 1e15
    losses, weights = refitted("y ~ x", frame, frame.site)
    by_name = bh.cross_validate("y ~ x", [frame[:5], frame[5:]], folds="site")
    by_array = bh.cross_validate(X=frame[["x"]], y=frame.y, folds=frame.site)
    assert_allclose([by_name.by_fold[0.0], by_array.by_fold[0.0]], [losses / weights] * 2, 1e-11)


@pytest.mark.parametrize(("rare", "rows"), [("A", 100), ("z", 100), ("z", 6000)])
@pytest.mark.parametrize("stream", [False, True])
def test_rows_with_no_estimate_when_held_out_are_left_out_and_counted(rare, rows, stream):
    frame = table(rows).assign(spike=lambda frame: 1.0 * (frame.index == 9))
    frame.loc[5, "g"], formula = rare, "y ~ x + spike + g"
    data = iter([frame[:50], frame[50:]]) if stream else frame
    with pytest.warns(bh.BetahatWarning, match=r"2 of the rows .* cannot estimate"):
        found = bh.cross_validate(formula, data, folds=4, alphas=[1])
    assert found.dropped == {"no estimate when held out": 2} and found.sizes.sum() == rows - 2
    folds, X = found.folds(), pd.get_dummies(frame[["x", "spike", "g"]], drop_first=True)
    with pytest.warns(bh.BetahatWarning):
        losses, counts = refitted(formula, frame, folds)
    assert_allclose(
        [*found.by_fold[0.0], found.mse[0]], [*losses / counts, losses.sum() / (rows - 2)]
    )
    held = folds == folds[5]
    errors = frame.y[held] - Ridge(1).fit(X[~held], frame.y[~held]).predict(X[held])
    want = np.mean(errors.drop([5, 9], errors="ignore") ** 2)
    assert_allclose(found.by_fold.loc[folds[5], 1.0], want, 1e-11)


def test_a_fold_may_lose_all_its_rows_but_most_rows_may_not_be_lost():
    frame = table(90).assign(site=np.arange(90) // 10)
    with pytest.warns(bh.BetahatWarning, match="10 of the rows"):
        found = bh.cross_validate("y ~ x + I(site == 0)", frame, folds="site")
    assert len(found.by_fold) == 8 and found.se.notna().all()
    with pytest.warns(bh.BetahatWarning, match="no cross-validated error"):
        found = bh.cross_validate("y ~ x + C(site)", frame, folds="site", alphas=[0, 1])
    assert found.best_alpha == 1 and found.sizes.sum() == 90 and "NaN" in repr(found)


def test_a_column_that_is_constant_outside_one_fold():
    frame = table(60)
    frame.loc[5, "one"] = 0
    found = bh.cross_validate("y ~ 0 + one + w", frame, folds=3)
    losses, _ = refitted("y ~ 0 + one + w", frame, found.folds())
    assert_allclose(found.mse, losses.sum() / 60, 1e-12)


def test_aliased_terms_and_several_responses():
    frame = table(100)
    both = bh.cross_validate("w + y ~ x + I(2 * x)", frame)
    assert_allclose(both["y"].mse, bh.cross_validate("y ~ x", frame).mse, 1e-12)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"folds": 1}, "two or more"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": 21}, "20 rows"),
        ({"folds": 10**9}, "limit"),
        ({"folds": "one"}, "one fold"),
        ({"seed": -1}, "seed"),
        ({"alphas": [1, -1]}, "zero or more"),
        ({"fold": 3}, "folds"),
        ({"formula": "y ~ x | g"}, "effects"),
        ({"formula": "y ~ 1 | x ~ w"}, "instruments"),
        ({"data": table(0)}, "no rows"),
        ({"data": table(20).assign(x=np.inf)}, "infinite"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.cross_validate(**{"formula": "y ~ x", "data": table(20)} | options)
