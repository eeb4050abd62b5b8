import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def table(seed, rows=80):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)) + rng.normal(size=(rows, 1)), columns=[*"abcd"])
    frame["g"], frame["h"] = rng.choice([*"pqr"], rows), rng.choice([*"uv"], rows)
    frame["y"] = frame.a - frame.b + (frame.g == "q") * frame.c + rng.normal(size=rows)
    frame["w"], frame["n"] = rng.uniform(0.5, 2, rows), rng.integers(1, 4, rows)
    return frame.assign(
        total=frame.a + frame.b,
        time=1.7e9 + frame.a,
        huge=frame.b * 1e160,
        tiny=frame.c * 1e-170,
        one=1.0,
        year=rng.integers(1990, 2025, rows),
    )


@pytest.mark.parametrize(
    "narrow",
    ["y ~ d", "y ~ h + d", "d ~ h * a + g", "y ~ 0 + g:h", "y ~ 1", "y + d ~ a:g", "y ~ ."],
)
def test_a_sub_formula_equals_its_own_fit(narrow):
    frame = table(0)[[*"aghdyw"]].assign(d=lambda f: f.d + 1.7e9)
    halves = [bh.moments("y ~ a * g * h + d", frame[i::2], weights="w") for i in (0, 1)]
    got, want = (halves[0] + halves[1]).fit(narrow), bh.ols(narrow, frame, weights="w")
    got, want = (got["d"], want["d"]) if "+ d ~" in narrow else (got, want)
    assert list(got.coef.index) == list(want.coef.index)
    assert_allclose([got.coef, got.se], [want.coef, want.se], 1e-11)


def test_a_sub_formula_keeps_the_wide_rows_and_needs_its_products():
    frame = table(0)
    frame.loc[:4, "b"] = np.nan
    moments = bh.moments("y ~ a + b + g + h", frame)
    assert_allclose(moments.fit("y ~ a").coef, bh.ols("y ~ a", frame[5:]).coef, 1e-12)
    for formula in ("y ~ a:g", "y ~ g * h", "y ~ a:b", "y ~ c", "y ~ a | g"):
        with pytest.raises(bh.BetahatError):
            moments.fit(formula)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize(
    ("start", "terms", "needs"),
    [
        ("1", ["a", "b", "c", "g", "bs(d, df=4)", "h"], {}),
        ("1", ["a", "c", "g", "h", "c:g", "g:h"], {"c:g": {"c", "g"}, "g:h": {"g", "h"}}),
        ("1", ["a", "b", "total", "one", "c", "g"], {}),
        ("1", ["time", "huge", "tiny", "year", "I(year**2)", "I(year**3)"], {}),
        ("0", ["a", "b", "g", "h", "c"], {"h": {"g"}}),
        ("0", ["one", "time", "b", "c"], {}),
        ("offset(d)", ["a", "b", "c:g", "c:h"], {"c:h": {"c:g"}}),
    ],
)
def test_every_size(seed, criterion, start, terms, needs):
    frame, options = table(seed), {"weights": "w", "frequency": "n"} if seed else {}
    found = bh.moments(f"y ~ {' + '.join([start, *terms])}", frame, **options).best_subsets(
        criterion
    )
    for size, row in found.table.iterrows():
        fits = [
            bh.ols(f"y ~ {' + '.join([start, *chosen])}", frame, **options)
            for chosen in itertools.combinations(terms, size)
            if all(needs.get(term, set()) <= set(chosen) for term in chosen)
        ]
        assert_allclose(row[criterion], min(getattr(fit, criterion) for fit in fits), 1e-9)
        own = bh.ols(row["formula"], frame, **options)
        assert_allclose([own.rss, own.rank, own.aic], row[["rss", "rank", "aic"]].tolist(), 1e-9)
    assert found.method == "exact" and found.formula == found.fit.formula
    assert_allclose(getattr(found.fit, criterion), found.table[criterion].min(), 1e-11)


@pytest.mark.parametrize("seed", range(3))
def test_where_stepwise_goes_wrong(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 13)) @ rng.normal(size=(13, 13))
    y = X @ np.linalg.svd(X)[2][-3:].sum(0) + rng.normal(size=60)
    X, centred = X - X.mean(0), y - y.mean()
    gram, products = X.T @ X, X.T @ centred
    for size, rss in bh.moments(X=X, y=y).best_subsets().table["rss"][1:].items():
        sets = np.array(list(itertools.combinations(range(13), size)))
        coef = np.linalg.solve(gram[sets[:, :, None], sets[:, None]], products[sets][..., None])
        assert_allclose(
            rss, centred @ centred - np.vecdot(coef[..., 0], products[sets]).max(), 1e-7
        )


def test_stepwise_is_labelled_and_finds_a_plain_truth():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 40))
    y = X[:, 3] - X[:, 30] + rng.normal(size=3000)
    found = bh.moments(X=X, y=y).best_subsets()
    assert (found.method, found.terms) == ("stepwise", ["x4", "x31"]) and "stepwise" in repr(found)
    for _, row in found.table[::8].iterrows():
        assert_allclose(row["bic"], bh.moments(X=X, y=y).fit(row["formula"]).bic, 1e-12)


def test_a_perfect_fit_takes_the_fewest_terms():
    X = np.random.default_rng(0).integers(0, 50, (30, 6))
    assert bh.moments(X=X, y=X[:, 1] + 2 * X[:, 4]).best_subsets().terms == ["x2", "x5"]
    assert bh.moments(X=X, y=np.full(30, 0.1)).best_subsets().terms == []
    assert bh.moments("y ~ 1", {"y": [1, 2, 4]}).best_subsets().formula == "y ~ 1"
    with pytest.raises(bh.BetahatError, match="exactly"):
        bh.moments(X=X[:5], y=X[5:10, 0]).best_subsets()
    with pytest.raises(bh.BetahatError, match="criterion"):
        bh.moments(X=X, y=X[:, 0]).best_subsets("cp")
