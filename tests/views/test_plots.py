import io
from functools import reduce

import cloudpickle
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from shown_fits import DOLLARS, fitted, frame

import betahat as bh
from betahat.views.charts import gallery
from betahat.views.charts.density import Bins, Histogram, count, histogram_of, trend
from betahat.views.charts.layers import Band, Cloud, Dots, Line, Tag
from betahat.views.charts.scatter import largest

matplotlib = pytest.importorskip("matplotlib")
DATA = frame()


def layers(fit, kind, layer, **options):
    plan = gallery.KINDS[kind](fit.model, **options)
    chart = plan.make(gallery.gather(fit.model, [plan]))
    return [each for each in chart.layers if isinstance(each, layer)]


def points(fit, kind, **options):
    dots = layers(fit, kind, Dots, **options)[0]
    return dots.x, dots.y


def close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-11)


def test_residual_plots_are_those_of_statsmodels():
    fit, X, root = fitted("weights"), sm.add_constant(DATA[["x", "z"]]), np.sqrt(DATA.w)
    peer = sm.OLS(DATA.y * root, X.mul(root, axis=0)).fit()
    fit_values, influence = X @ peer.params, peer.get_influence()
    standardised = influence.resid_studentized_internal
    close(points(fit, "residuals"), [fit_values, peer.resid])
    close(points(fit, "scale_location"), [fit_values, np.abs(standardised) ** 0.5])
    close(points(fit, "leverage"), [influence.hat_matrix_diag, standardised])
    quantiles = stats.norm.ppf((stats.rankdata(standardised) - 0.5) / len(DATA))
    close(points(fit, "qq"), [quantiles, standardised])
    assert layers(fit, "leverage", Tag)[0].text == f"row {influence.cooks_distance[0].argmax() + 1}"


@pytest.mark.parametrize(
    ("case", "term", "others", "scales"),
    [
        ("factor", "z", "x * g", (1, 1)),
        ("one effect", "x", "z + C(firm)", (1, 1)),
        ("huge", "huge", "z", (1e160, 1)),
        ("cubic", "year", "I(year^2) + I(year^3)", (1, 1)),
    ],
)
def test_partial_regression_shows_what_the_others_leave(case, term, others, scales):
    wanted = [bh.ols(f"{name} ~ {others}", DATA).residuals() for name in (term, "y")]
    found = points(fitted(case), "partial", term=term)
    close(np.divide(found, np.c_[list(scales)]), np.divide(wanted, np.c_[list(scales)]))


@pytest.mark.parametrize("formula", ["y ~ w", "y ~ log(w)", "y ~ poly(w, 3)", "y ~ bs(w, df=5)"])
def test_a_simple_line_passes_through_the_data_with_its_band(formula):
    fit = bh.ols(formula, DATA, vcov="HC1")
    (line,), (band,) = layers(fit, "line", Line), layers(fit, "line", Band, level=0.9)
    wanted = fit.predict_interval({"w": line.x}, level=0.9)
    close(points(fit, "line"), [DATA.w, DATA.y])
    close(line.y, wanted.fit)
    close(band.y, np.append(wanted.lower, wanted.upper[::-1]))


def test_each_level_has_a_line_with_the_other_columns_at_their_means():
    fit = fitted("factor")
    drawn = zip("abc", layers(fit, "line", Line), layers(fit, "line", Dots), strict=True)
    for level, line, dots in drawn:
        held = {"g": [level] * len(line.x), "z": np.full(len(line.x), DATA.z.mean())}
        close(line.y, fit.predict({"x": line.x, **held}))
        close(dots.y, (DATA.y - fit.coef["z"] * (DATA.z - DATA.z.mean()))[DATA.g == level])
    close(points(bh.ols(X=DATA[["x"]].to_numpy(), y=DATA.y), "line"), [DATA.x, DATA.y])


def test_every_cycle_of_a_fast_wave_is_drawn():
    fit = bh.ols("y ~ sin(2 * np.pi * days(day) / 7) + cos(2 * np.pi * days(day) / 7)", frame(1401))
    rises = np.diff(layers(fit, "line", Line)[0].y) > 0
    assert np.count_nonzero(rises[:-1] & ~rises[1:]) == 200


@pytest.mark.parametrize("rows", [120, 2000])
@pytest.mark.parametrize("term", ["C(days(day) % 7)", "weekday(zoned)", "C(count % 5)"])
def test_a_line_steps_through_the_values_that_a_factor_has(term, rows):
    data = frame(rows).assign(count=np.arange(rows) * 2)
    data["zoned"] = data.day.dt.tz_localize("Asia/Tokyo")
    fit = bh.ols(f"y ~ {term}", data)
    (line,) = layers(fit, "line", Line)
    if rows == 120:
        close(line.y, fit.fitted())
    assert line.y.min() == pytest.approx(fit.fitted().min())
    assert line.y.max() == pytest.approx(fit.fitted().max())


def test_an_interaction_has_its_lines_however_many_rows_there_are():
    data = frame(4000)
    fit = bh.ols("y ~ flag + x * g", data)
    for level, line in zip("abc", layers(fit, "line", Line), strict=True):
        slope = fit.coef.x + fit.coef.get(f"x:g[T.{level}]", 0)
        close(np.diff(line.y) / np.diff(line.x), slope)
    assert [c.counts.sum() for c in layers(fit, "line", Cloud)] == list(data.groupby("g").size())
    fit = bh.ols("y ~ x * flag", data)
    slopes = [np.diff(line.y)[0] / np.diff(line.x)[0] for line in layers(fit, "line", Line)]
    close(slopes, [fit.coef.x, fit.coef.x + fit.coef["x:flag"]])


def test_the_most_important_number_is_plotted():
    fit = bh.ols("y ~ month(day) + q + z + huge", DATA)
    assert [fit.plot(kind).axes[0].get_xlabel() for kind in ("line", "partial")] == [
        "huge",
        "huge | others",
    ]
    x, _ = points(fit, "coefficients")
    assert x[-1] > 0.8 and x[-2] < -0.8  # though one is 1e160 times the other


def test_actual_and_fitted_over_time_are_means_of_the_rows_used():
    data = frame(600).assign(day=lambda rows: rows.day[np.arange(600) % 50].to_numpy())
    fit = bh.ols("y ~ gaps + offset(r) | firm", [data[:77], data[77:]], weights="w")
    used = data.assign(fitted=np.asarray(fit.fitted())).dropna()
    means = used[["y", "fitted"]].mul(used.w, axis=0).groupby(used.day).sum()
    means = means.div(used.groupby("day").w.sum(), axis=0)
    close([line.y for line in layers(fit, "time", Line)], means.T)
    close(points(bh.ols("log(size) ~ x", DATA.set_index("day")), "time")[1], DATA["size"])
    long = frame(9000)
    whole, batched = (points(bh.ols("y ~ x", d), "time") for d in (long, [long[:9], long[9:]]))
    close(whole, batched)
    assert 1000 <= len(whole[0]) <= 2000 and whole[1].mean() == pytest.approx(long.y.mean(), 0.01)
    with pytest.raises(bh.BetahatError, match="exactly"):
        bh.ols("y ~ x | day", data).plot("time")


def test_rings_are_contours_of_the_loss_with_the_others_refitted():
    fit = fitted("weights")
    for ring, rise in zip(layers(fit, "loss", Line), (16, 9, 4, 1), strict=True):
        rest = DATA.y - ring.x[17] * DATA.x - ring.y[17] * DATA.z
        beta = [np.average(rest, weights=DATA.w), ring.x[17], ring.y[17]]
        assert fit.loss(beta) == pytest.approx(fit.rss + rise * fit.sigma**2, 1e-12)


def test_many_rows_are_counted_and_the_extreme_ones_kept_however_they_are_batched():
    data = frame(9000)
    data.loc[7002, "y"] += 40
    batches = [data[:0], data[:10], data[10:4000], data[4000:]]
    fits = [bh.ols("y ~ x + gaps", rows, frequency="times") for rows in (data, batches)]
    whole, batched = (layers(fit, "residuals", Cloud)[0] for fit in fits)
    used = data.gaps.notna()
    rows = (fits[0].fitted()[used], fits[0].residuals()[used])
    wanted = np.histogram2d(*rows, (whole.x, whole.y), weights=data.times[used])[0]
    assert np.array_equal(whole.counts, wanted) and np.array_equal(batched.counts, wanted)
    for fit in fits:
        assert layers(fit, "residuals", Tag)[0].text == "row 7,003"
        assert points(fit, "residuals")[1].max() == pytest.approx(rows[1].max())
    assert layers(fits[0], "line", Cloud)[0].counts.sum() == fits[0].nobs


def test_quantiles_of_many_rows_are_exact():
    fit = fitted("simple", 5000)
    line, ordered = layers(fit, "qq", Line)[1], np.sort(fit.influence().standardised)
    close(line.x, stats.norm.ppf(np.searchsorted(ordered, line.y) / 5000))


def test_the_pass_can_travel_without_the_rows():
    model = fitted("factor", 5000).model
    plans = [plan(model) for kind, plan in gallery.KINDS.items() if kind != "event"]
    assert len(cloudpickle.dumps(gallery.scatterer_for(model, plans))) < 20_000


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e160, 0), (1e-170, 0), (1e-3, 1.7e9)])
def test_grids_merge_to_the_histogram_of_the_whole(scale, offset):
    x, y = np.random.default_rng(1).standard_t(2, (2, 3000))
    x, y[5] = np.append(np.zeros(3), x[3:]) * scale + offset, np.nan
    whole = histogram_of(x, y, None)
    parts = [histogram_of(x[at], y[at], None) for at in np.split(np.arange(3000), [3, 4, 50, 2000])]
    compiled = count(x, y, (Bins.of(x), Bins.of(y)), None, compiled=True)
    assert whole.counts.sum() == 2999 and 64 <= len(whole.counts) <= 128
    assert np.array_equal(reduce(Histogram.merge, parts).counts, whole.counts)
    assert np.array_equal(compiled.counts, whole.counts)


def test_the_trend_follows_a_curve():
    x, noise = np.random.default_rng(2).uniform(-2, 2, (2, 50_000))
    along, heights = trend(histogram_of(x, x**2 + noise, None))
    np.testing.assert_allclose(heights, along**2, atol=0.1)


def test_largest_is_a_stable_sort_that_skips_nan():
    scores = np.random.default_rng(3).integers(0, 900, 9000).astype(float)
    scores[::5] = np.nan
    assert np.array_equal(largest(scores, 20), np.argsort(-scores, kind="stable")[:20])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("case", "rows"), [("dates", 120), ("tiny", 3000), ("both", 120)])
def test_the_overview_draws_and_changes_no_global_state(case, rows):
    from matplotlib import pyplot

    before = dict(matplotlib.rcParams.copy()), pyplot.get_fignums()
    figure = fitted(case, rows).plot()
    assert len(figure.axes) >= 4 and figure._repr_png_().startswith(b"\x89PNG")
    assert (dict(matplotlib.rcParams.copy()), pyplot.get_fignums()) == before


def test_names_stay_text_in_the_callers_axes():
    from matplotlib.figure import Figure

    figure, fit = Figure(), bh.ols("y ~ `$a$ </svg><b>` + odd", DATA)
    for ax, kind in zip(figure.subplots(3), ("line", "coefficients", "partial"), strict=True):
        assert fit.plot(kind, ax) is figure
    figure.savefig(io.BytesIO())  # the unbalanced formula would raise here
    legend = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert DOLLARS in legend and "_b|*c*[d](e)" in legend and r"\x1b[2J\u202e\nevil" in legend
    assert not figure.axes[0].xaxis.label.get_parse_math()


def test_rolling_coefficients_by_group_and_the_ridge_path():
    windows = bh.rolling("y ~ x + z", DATA, window=15, by="g")
    first, second = windows.plot().axes
    assert (first.get_title("left"), second.get_title("left")) == ("x", "z")
    for line, name in zip(first.lines, first.get_legend().get_texts(), strict=True):
        wanted = windows.coef.x[DATA.g == name.get_text()]
        close(line.get_data(), [wanted.index + 1, wanted])
    many = bh.rolling("y ~ x", frame(5000), window=30)
    assert np.nanmax(many.plot("x").axes[0].lines[0].get_ydata()) == many.coef.x.max()
    path = bh.moments("y ~ x + z", DATA).ridge([10, 0, 1])
    close(path.plot().axes[0].lines[1].get_ydata(), path.coef.x.sort_index())


@pytest.mark.parametrize(
    ("case", "kind", "options", "words"),
    [
        ("simple", "pie", {}, "Choose from 'line'"),
        ("simple", "line", {"levels": 0.9}, "Did you mean 'level'"),
        ("simple", "line", {"level": 95}, "between 0 and 1"),
        ("simple", "line", {"ax": 3}, "matplotlib Axes"),
        ("simple", None, {"term": "x"}, "Name a kind"),
        ("factor", "line", {"term": "g"}, "numbers or dates"),
        ("aliased", "partial", {"term": "total"}, "aliased"),
        ("aliased", "line", {}, "no estimate"),
        ("exact", "qq", {}, "exact"),
        ("one effect", "leverage", {}, "absorbed effects"),
        ("instruments", "loss", {}, "two-stage"),
        ("simple", "time", {"column": "g"}, "not a date"),
    ],
)
def test_refusals(case, kind, options, words):
    with pytest.raises(bh.BetahatError, match=words):
        fitted(case).plot(kind, **options)
