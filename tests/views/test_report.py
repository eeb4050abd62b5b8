import html
import re
import shutil

import numpy as np
import pytest
from shown_fits import CASES, DOLLARS, SCRIPT, fitted, frame, penguins

import betahat as bh
from betahat.cli import run
from betahat.scores.sample import Sample
from betahat.views.charts.axes import date_ticks, ticks
from betahat.views.report import page

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def words(fit):
    return html.unescape(re.sub("<.*?>", "", page(fit.model)))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.mark.parametrize(("columns", "scheme"), [(1200, "light"), (360, "dark")])
def test_a_browser_shows_it_with_no_error_request_or_script(browser, tmp_path, columns, scheme):
    path, trouble, requests = tmp_path / "report.html", [], []
    fitted("hostile").report(path)
    tab = browser.new_page(viewport={"width": columns, "height": 800}, color_scheme=scheme)
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda happening: trouble.append(happening))
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(path.as_uri())
    assert not trouble and requests == [path.as_uri()]
    assert tab.locator("script").count() == 0
    assert SCRIPT in tab.inner_text("table") and DOLLARS in "".join(
        tab.locator(".legend").all_inner_texts()
    )
    assert "$a$ </svg><b>" in "".join(tab.locator(".chart").all_text_contents())
    assert tab.locator("figure").count() >= 11
    assert tab.locator("mtable").first.bounding_box()["height"] > 40
    assert tab.evaluate("document.documentElement.scrollWidth") == columns
    red = int(re.search(r"\d+", tab.evaluate("getComputedStyle(document.body).background"))[0])
    assert (red < 128) == (scheme == "dark")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [120, 2000])
@pytest.mark.parametrize("case", CASES)
def test_every_fit_has_a_page_with_well_formed_pictures(case, rows):
    pictures = re.findall("<svg class.*?</g></svg>", page(fitted(case, rows).model))
    assert len(pictures) >= 3
    assert not re.search(r"\bnan\b|\binf\b", "".join(pictures))


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("case", ["simple", "factor", "cell means", "only a factor", "dates"])
def test_a_handful_of_rows_is_enough(case, rows):
    assert f"rests on {rows} row" in words(fitted(case, rows))


@pytest.mark.parametrize("rows", [1500, 8000])
def test_it_is_small_and_takes_two_passes_at_most(rows, monkeypatch):
    rng, passes, fold = np.random.default_rng(0), [], Sample.fold
    fit = bh.ols(X=rng.uniform(size=(rows, 130)), y=rng.uniform(size=rows))
    monkeypatch.setattr(Sample, "fold", lambda *given: passes.append(1) or fold(*given))
    assert len(page(fit.model).encode()) < 1_200_000
    assert len(passes) in (1, 2)  # a lone batch is held for RESET


def test_it_says_what_the_coefficients_mean_and_what_the_checks_found():
    fit = penguins()
    said = words(fit)
    assert "account for 86.7% of the variation in body_mass_g" in said
    assert "Dropped: 11 rows (missing sex)." in said
    assert "more of flipper_length_mm goes with body_mass_g that is 20.02 higher" in said
    assert "with Adelie, rows where species is Chinstrap have body_mass_g that is 87.63 low" in said
    assert all(finding.meaning in said for finding in fit.diagnose().values())


@pytest.mark.parametrize(
    ("formula", "term", "sentence"),
    [
        ("log(size) ~ x", "x", lambda b: f"size that is {100 * np.expm1(b):.3g}% higher"),
        ("log(size) ~ log(w)", "log(w)", lambda b: f"{100 * abs(1.01**b - 1):.3g}%"),
        ("y ~ log2(size)", "log2(size)", lambda b: f"y that is {b * np.log2(1.01):.4g} higher"),
        ("y ~ x * g", "x", lambda b: f"{b:.4g} higher on average, where g is a."),
        ("y ~ x * g", "x:g[T.c]", lambda b: f"slope of x where g is c is {abs(b):.4g}"),
        ("y ~ g | firm", "g[T.b]", lambda b: f"g is b have y that is {b:.4g} higher"),
        ("y ~ x + offset(x + z)", "x", lambda b: f"y - (x + z) that is {b:.4g} higher"),
        (
            "log(size) ~ x + offset(log(w))",
            "x",
            lambda b: f"size / w that is {100 * np.expm1(b):.3g}%",
        ),
        ("y ~ days(day) + month(day)", None, lambda _: "Each day later in day goes with"),
        ("y ~ fillna(gaps, 0) + isna(gaps)", None, lambda _: "Rows where isna(gaps) is true"),
        ("y ~ x | firm[z]", None, lambda _: "same firm, apart from each one's own slope in z."),
        ("y ~ i(g, w, ref='b')", None, lambda _: "gap that goes with w where g is c"),
        ("y ~ x + I(x^2)", "x", lambda _: "One part of a curve in x"),
        ("y ~ C(g, Treatment('b'))", None, lambda _: "Compared with b, rows where g is c"),
    ],
)
def test_logarithms_levels_and_interactions_are_read_rightly(formula, term, sentence):
    fit = bh.ols(formula, frame())
    assert sentence(fit.coef.get(term)) in words(fit)


def test_a_logged_responses_miss_is_a_share():
    fit = bh.ols("log10(size) ~ x", frame())
    assert f"typical miss is about {100 * np.log(10) * fit.sigma:.2g}%" in words(fit)
    fit = bh.ols("log(size) ~ q", frame())
    assert f"about a factor of {np.exp(fit.sigma):.3g}" in words(fit)


def test_curves_and_interactions_are_told_by_slopes_and_means():
    data = frame()
    fit = bh.ols("y ~ x * g + z + I(z^2)", data)
    said, coef = words(fit), fit.coef
    assert f"rises by {coef.x + coef['x:g[T.c]']:.3g} where g is c" in said
    high = float(f"{data.z.quantile(0.9, 'nearest'):.4g}")
    assert f"falls by {-coef.z - 2 * coef['I(z ** 2)'] * high:.3g} where z is {high}" in said
    gaps = [0, *(coef[f"g[T.{g}]"] + coef[f"x:g[T.{g}]"] * data.x.mean() for g in "bc")]
    assert f"rows where g is b have y that is {np.ptp(gaps):.4g} higher" in said
    fit = bh.ols("y ~ flag * g", data)
    assert f"It falls by {-fit.coef.flag:.3g} where g is a;" in words(fit)
    assert words(bh.ols("y ~ g * C(times)", data)).count("The widest gap") == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x | endogenous ~ q + r", {"method": "liml"}),
        ("y ~ x + z", {"vcov": "DK", "time": "year"}),
        ("y ~ x * lag(x) + diff(z)", {"time": "day"}),
        ("y ~ bs(x, df=4) | firm[z]", {"cluster": "firm", "vcov": "CR2"}),
        ("y ~ i(g, flag, ref='a') | firm + g", {"vcov": "DK", "time": "year"}),
        ("y ~ month(day) * flag + cut(x, [-9, 0, 9])", {"subset": "w > 1"}),
        ("y ~ g * C(times)", {"vcov": "Conley", "coords": ("x", "z"), "cutoff": 20}),
    ],
)
def test_every_kind_of_term_and_covariance_has_a_page(formula, options):
    said = words(bh.ols(formula, frame(300), **options))
    assert "Actual and fitted over time" in said and "left out." not in said
    assert not re.search(r"\bnan\b", said.partition("Details\n  ")[0], re.IGNORECASE)


def test_advice_is_for_whoever_asked(tmp_path):
    data = frame(300)
    data["y"] = data.y.cumsum() * data["size"]
    data.loc[5, ["y", "size"]] = 1e4, 30
    data.to_csv(tmp_path / "data.csv", index=False)
    assert "vcov='HC3'" in (said := words(bh.ols("y ~ size", data))) and "influence()" in said
    command = ["fit", str(tmp_path / "data.csv"), "y ~ size", "--report", str(tmp_path / "r.html")]
    assert run(command) == 0
    said = (tmp_path / "r.html").read_text()
    assert "--vcov HC3" in said and "vcov=" not in said and "influence()" not in said
    assert "Actual and fitted over time" in said


def test_without_rows_it_holds_what_needs_none(tmp_path):
    fitted("weights").save(tmp_path / "model.json")
    for fit in (bh.load(tmp_path / "model.json"), bh.ols("y ~ x + z", iter([frame()]))):
        assert page(fit.model).count("<figure>") == 2
        assert "rows are not at hand" in words(fit) and "The normal equations" in words(fit)


def test_a_failure_leaves_the_old_file(tmp_path):
    data, path = {"x": np.arange(9.0), "y": np.arange(9.0) ** 2}, tmp_path / "report.html"
    fit = bh.ols("y ~ x", data)
    fit.report(path)
    before, data["y"][3] = path.read_bytes(), 0
    with pytest.raises(bh.BetahatError, match="changed"):
        fit.report(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_ticks_are_round_and_say_what_they_leave_out():
    assert ticks((0.08, 0.52), 5).labels == ["0.1", "0.2", "0.3", "0.4", "0.5"]
    assert ticks((0.5e160, 3.5e160), 4)[1:] == (["1", "2", "3"], " (in units of 1e160)")
    assert ticks((1.7e9 + 0.5, 1.7e9 + 3.5), 4)[1:] == (["1", "2", "3"], ", minus 1,700,000,000")
    assert date_ticks((-10, 800), 4)[:2] == ([0, 365, 730], ["1970", "1971", "1972"])
