"""Newey-West in a panel, Driscoll-Kraay and Conley: what the cross of all fits does not reach."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from textbook import Textbook, panel

import betahat as bh
from betahat.cli import run
from betahat.numerics import tuning

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

DATA = panel(0)
WITHIN = {"vcov": "HAC", "panel": "unit", "time": "period", "lags": 2}
NEAR = {"vcov": "Conley", "coords": ("lat", "lon"), "cutoff": 200}


def textbook_errors(data, options):
    book = Textbook(data, "a")
    return np.sqrt(book.covariance(book.X, book.residuals, **options)[0].diagonal())


def test_a_panel_too_large_to_hold_takes_several_passes(monkeypatch):
    monkeypatch.setattr(tuning, "HELD_SCORES", 150)
    data = DATA.assign(unit="u" + DATA.unit.astype(str))
    assert_allclose(bh.ols("y ~ a", data, **WITHIN).se, textbook_errors(data, WITHIN), 1e-10)


def test_whole_numbers_step_by_one_and_dates_through_those_that_occur():
    gapped = DATA.assign(period=DATA.period**2)
    assert_allclose(bh.ols("y ~ a", gapped, **WITHIN).se, textbook_errors(gapped, WITHIN), 1e-10)
    dated = DATA.assign(period=pd.Timestamp("2020-01-01") + pd.to_timedelta(gapped.period, "D"))
    for options in (WITHIN, {"vcov": "DK", "time": "period", "lags": 2}):
        assert_allclose(bh.ols("y ~ a", dated, **options).se, textbook_errors(DATA, options), 1e-10)


@pytest.mark.parametrize("cutoff", [0, 0.05, 300, 9000, 30_000])
def test_places_across_poles_and_the_date_line_at_any_cutoff(cutoff):
    rng, n = np.random.default_rng(0), 900
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "y"])
    spread = rng.choice([0, 1e-3, 1, 40], n)
    data["lat"] = (rng.choice([88, 0], n) + spread * rng.normal(size=n)).clip(-90, 90)
    data["lon"] = (180 + spread * rng.normal(size=n) + 180) % 360 - 180
    data = data[data.lat.abs() < 90]
    options = NEAR | {"cutoff": cutoff}
    # With every pair in, the scores sum to zero.
    want = textbook_errors(data, options) if cutoff < 30_000 else [np.nan] * 2
    assert_allclose(bh.ols("y ~ a", data, **options).se, want, 1e-9)


def test_arrays_and_the_command_line(tmp_path, capsys):
    X, y = DATA[["a"]].to_numpy(), DATA.y.to_numpy()
    near = bh.ols(X=X, y=y, **NEAR | {"coords": DATA[["lat", "lon"]].to_numpy()})
    within = bh.ols(X=X, y=y, **WITHIN | {"panel": DATA.unit, "time": DATA.period})
    DATA.to_csv(path := tmp_path / "data.csv")
    for fit, options, flags in [
        (near, NEAR, "--vcov conley --coords lat --coords lon --cutoff 200"),
        (within, WITHIN, "--vcov HAC --panel unit --time period --lags 2"),
    ]:
        assert_allclose(fit.se, textbook_errors(DATA, options), 1e-10)
        assert run(["fit", str(path), "y ~ a", *flags.split()]) == 0
        assert capsys.readouterr().out.strip() == str(bh.ols("y ~ a", DATA, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vcov": "DK"}, "needs the column of periods"),
        ({"vcov": "DK", "time": "period", "lags": 7}, "more than the 7 periods"),
        ({"vcov": "HAC", "panel": "unit"}, "needs the column of periods"),
        (WITHIN | {"panel": "state"}, "'state' has the time . more than once"),
        (WITHIN | {"frequency": "n"}, "more than once"),
        ({"vcov": "Conley", "cutoff": 5}, "latitude and longitude"),
        (NEAR | {"cutoff": -1}, "distance in km.*zero or more"),
        (NEAR | {"coords": ("lat", "lat")}, "one column twice"),
        ({"vcov": "DK", "time": "period", "subset": "period == 1"}, "two or more periods"),
        ({"cluster": "state + wave"}, r"cluster=\['state', 'wave'\]"),
        (NEAR | {"coords": ("order", "lon")}, "'order' is .* latitude is between -90 and 90"),
        (NEAR | {"coords": ("lat", "g")}, "'g'"),
        ({"cutoff": 5}, "vcov='Conley'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("y ~ a", DATA, **options)


@pytest.mark.parametrize("options", [WITHIN, {"vcov": "DK", "time": "period"}])
@pytest.mark.parametrize("formula", ["y ~ a | period", "y ~ lag(a)"])
def test_periods_held_as_categories_are_their_numbers(formula, options):
    data = DATA.assign(period=(DATA.period + 7).where(DATA.index != 5))
    options = options | {"panel": "unit"}
    for periods in (data.period, data.period.astype("Int64")):
        got = bh.ols(formula, data.assign(period=periods.astype("category")), **options)
        assert_allclose(got.tidy(), bh.ols(formula, data, **options).tidy())


def test_lags_that_reach_no_other_period_are_not_silent():
    with pytest.warns(bh.BetahatWarning, match="no serial correlation.*differ by 10"):
        bh.ols("y ~ a", DATA.assign(period=1950 + 10 * DATA.period), **WITHIN)


def test_arrays_take_a_frame_of_coordinates_or_clusters():
    for name, options in [("coords", NEAR), ("cluster", {"cluster": ["state", "wave"]})]:
        columns = {name: DATA[list(options[name])]}
        got = bh.ols(X=DATA[["a"]], y=DATA.y, **options | columns)
        assert_allclose(got.se, bh.ols("y ~ a", DATA, **options).se)


def test_other_lags_keep_the_panel():
    fit = bh.ols("y ~ a", DATA, **WITHIN)
    for options in [
        WITHIN | {"lags": 3},
        {"vcov": "DK", "time": "period"},
        {"cluster": "state"},
    ]:
        rest = {name: value for name, value in options.items() if name not in ("panel", "time")}
        assert_allclose(fit.with_vcov(**rest).se, bh.ols("y ~ a", DATA, **options).se)


@pytest.mark.parametrize("options", [WITHIN, {"vcov": "DK", "time": "period"}])
@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a | unit"])
def test_a_panel_has_every_diagnostic_but_that_of_one_series(formula, options):
    fit = bh.ols(formula, DATA, **options)
    got, want = fit.diagnose(), bh.ols(formula, DATA).diagnose()
    assert "as in a panel" in got["Durbin-Watson"].meaning
    assert got["RESET"].pvalue == pytest.approx(want["RESET"].pvalue)
