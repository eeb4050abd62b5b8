"""Every test of instruments follows the fit's covariance. The oracle is the papers' formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import eigh, null_space
from textbook import Textbook, panel, residuals_of

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

COVARIANCES = [
    {},
    {"vcov": "HC1"},
    {"cluster": "unit"},
    {"vcov": "HAC", "time": "order", "lags": 2},
]
INSTRUMENTS = "z1 + z2 + z3 + judge"


def by_the_formulas(book, options):
    Z, E, y = (residuals_of(each, book.W) for each in (book.Z, book.E.to_numpy(), book.y))
    P = np.linalg.lstsq(Z, E)[0]
    V, (L, m), both = E - Z @ P, P.shape, np.hstack([book.W, Z])

    def first_stage_covariance(residuals):
        return book.covariance(both, residuals, **options)[0][-L:, -L:]

    want = {
        f"First-stage F ({x})": book.wald(book.E[x].values, book.W, book.Z, **options)
        for x in book.E
    }
    want["Wu-Hausman"] = book.wald(book.y, book.X, V, **options)
    c = eigh(P.T @ Z.T @ Z @ P, V.T @ V)[1]
    N = null_space((Z.T @ Z @ P @ c[:, 1:]).T) if m > 1 else np.eye(L)
    of_slopes = np.linalg.solve(N.T @ Z.T @ Z @ N, N.T @ Z.T @ Z)
    slopes = of_slopes @ P @ c[:, 0]
    spread = of_slopes @ first_stage_covariance(V @ c[:, 0]) @ of_slopes.T
    want["Kleibergen-Paap F"] = slopes @ np.linalg.solve(spread, slopes) / L
    if m == 1:
        noise = np.trace(first_stage_covariance(V[:, 0]) @ Z.T @ Z)
        want["Effective F"] = np.square(Z @ P).sum() / noise
    for at, name in enumerate(book.E if m > 1 else ()):
        others = np.delete(np.arange(m), at)
        rest = E[:, at] - E[:, others] @ np.linalg.lstsq(Z @ P[:, others], E[:, at])[0]
        want[f"Conditional F ({name})"] = book.wald(rest, book.W, Z, **options) * L / (L - m + 1)
    e = book.residuals
    if not options:
        want["Sargan"] = (book.n - book.absorbed) * (1 - residuals_of(e, Z) @ e / (e @ e))
        return want
    scores = Z * e[:, None]
    weight = np.linalg.inv(scores.T @ book.kernel(0, **options)[0] @ scores)
    gap = Z.T @ (y - E @ np.linalg.solve(E.T @ Z @ weight @ Z.T @ E, E.T @ Z @ weight @ Z.T @ y))
    return want | {"Hansen J": gap @ weight @ gap}


@pytest.mark.parametrize("options", COVARIANCES, ids=str)
@pytest.mark.parametrize("endogenous", ["x", "x + q"])
@pytest.mark.parametrize("effects", [(), ("unit", "period")], ids=str)
def test_each_is_its_formula(options, endogenous, effects):
    parts = ["y ~ a + g", " + ".join(effects), f"{endogenous} ~ {INSTRUMENTS}"]
    fit = bh.ols(" | ".join(filter(None, parts)), panel(1), weights="w", **options)
    book = Textbook(panel(1), "a + g", endogenous, INSTRUMENTS, effects, "w")
    assert dict(fit.instrument_tests.statistic) == pytest.approx(
        by_the_formulas(book, options), 1e-8
    )


def test_noise_that_is_shared_in_clusters_is_seldom_taken_for_a_strong_instrument():
    rng, unit, flagged = np.random.default_rng(0), np.arange(600) // 20, 0
    for _ in range(20):
        z, x = rng.normal(size=(2, 30))[:, unit] + 0.1 * rng.normal(size=(2, 600))
        data = {"y": x + rng.normal(size=600), "x": x, "z": z, "unit": unit}
        flagged += "Weak instruments" in str(bh.ols("y ~ 1 | x ~ z", data, cluster="unit"))
    assert flagged >= 19


def test_the_summary_and_tables_show_the_fits_own_tests_and_only_instruments_in_use():
    data = panel(0).assign(twice=lambda d: 2 * d.z1)
    fit = bh.ols("y ~ a | x ~ z1 + twice", data, cluster="unit")
    want = bh.ols("x ~ a + z1", data.dropna(), cluster="unit").tvalue["z1"] ** 2
    assert f"F(1, 23) = {want:.2f}" in str(fit) and "(clustered)" in str(fit)
    assert f"{want:.2f}" in str(bh.table([fit])) and "Instrumented: x, by z1." in str(fit)


@pytest.mark.parametrize("exogenous", ["g + x:g", "I(2 * x)", "a + I(x - a)"])
def test_an_endogenous_term_that_the_controls_span_is_refused(exogenous):
    with pytest.raises(bh.BetahatError, match="endogenous term 'x' adds nothing"):
        bh.ols(f"y ~ {exogenous} | x ~ z1", panel(0))


@pytest.mark.parametrize(
    ("endogenous", "term", "column"),
    [
        ("x", "x", "x"),
        ("x + x:b", "x:b", "I(x * b)"),
        ("took + q", "took[T.yes]", "I(x > 0)"),
        ("scale(x)", "scale(x)", "I((x - {mean}) / {sd})"),
    ],
)
@pytest.mark.parametrize("effects", ["", "| state[b] + period"])
def test_a_first_stage_is_a_whole_fit_on_the_same_rows(endogenous, term, column, effects, tmp_path):
    data, options = panel(0), {"cluster": "unit", "weights": "w", "subset": "wave > 0"}
    fit = bh.ols(f"y ~ a {effects} | {endogenous} ~ {INSTRUMENTS}", data, **options)
    column = column.format(mean=data.x.mean(), sd=data.x.std())
    want = bh.ols(f"{column} ~ a + {INSTRUMENTS} {effects}", data.dropna(), **options)
    fit.first_stage[term].save(tmp_path / "first.json")
    first = bh.load(tmp_path / "first.json")
    assert first.nobs == fit.nobs
    np.testing.assert_allclose(first.tidy(), want.tidy(), 1e-8)
    np.testing.assert_allclose(first.predict(data), want.predict(data), 1e-8)


@pytest.mark.parametrize(
    "right", ["a | x ~ z1 + z2", "g + a:g | x + q ~ z1 + judge", "0 + center(a) | exp(x) ~ z1 * g"]
)
@pytest.mark.parametrize("method", ["2sls", "liml"])
def test_a_classical_first_stage_needs_no_rows(right, method, tmp_path):
    data, options = panel(0), {"weights": "w", "subset": "b < 1", "method": method}
    fit = bh.ols(f"y ~ {right}", data, **options)
    fit.save(tmp_path / "fit.json")
    for other in (bh.load(tmp_path / "fit.json"), bh.ols(fit.formula, iter([data]), **options)):
        for term, want in fit.first_stage.items():
            other.first_stage[term].save(tmp_path / "first.json")
            got = bh.load(tmp_path / "first.json")
            assert_allclose(got.tidy(), want.tidy(), 1e-8)
            assert_allclose([got.r2, *got.predict(data)], [want.r2, *want.predict(data)])
