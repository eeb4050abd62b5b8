import pickle
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shown_fits import CASES, PENGUINS, SCRIPT, fitted, frame, penguins

import betahat as bh
from betahat.numerics.unit import Scaled, Unit
from betahat.views.numbers import brief_scaled, number, share
from betahat.views.text import shorten, text_table, visible, width, wrap


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize("case", CASES)
def test_it_fits_80_columns_and_its_numbers_read_back(case):
    fit = fitted(case)
    lines = fit.summary().splitlines()
    assert max(map(width, lines)) <= 80
    rule = next(at for at, line in enumerate(lines) if set(line) == {"-"})
    rows = [line.split() for line in lines[rule + 1 : lines.index("", rule)]]
    shown = [list(map(float, row[-6:-3] + row[-2:])) for row in rows if len(row) >= 6]
    expected = fit.tidy().dropna(subset="coef")
    np.testing.assert_allclose(np.delete(shown, 2, 1), expected.iloc[:, [0, 1, 4, 5]], rtol=6e-4)


def test_decimal_points_line_up_after_wide_characters():
    lines = bh.ols("y ~ x + 体重の測定値", frame()).summary().splitlines()[4:7]
    assert {width(line[: line.index(".")]) for line in lines} == {16}


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("missing", "Dropped: 18 rows (missing gaps)."),
        ("missing", "clustered by firm (9 clusters), times G / (G - 1)"),
        ("aliased", "Aliased: total = x + z."),
        ("min_norm", "least norm"),
        ("weights", "Weights: w, not normalised."),
        ("weights", "HC3"),
        ("frequency", "each row counts as times observations"),
        ("no intercept", "R-squared (uncentred)"),
        ("exact", "every residual is 0"),
        ("one effect", "Absorbed effects: firm (9 levels)."),
        ("one effect", "Within R-squared"),
        ("instruments", "First-stage F (endogenous): F(2, 116)"),
    ],
)
def test_it_states_what_qualifies_the_fit(case, words):
    assert words in flat(fitted(case).summary())


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_it_flags_weak_instruments_near_duplicates_and_few_digits():
    data = frame().assign(rounded=lambda d: d.x.round(9), closer=lambda d: d.x + 1e-13 * d.q)
    assert "Weak instruments" in bh.ols("y ~ x | endogenous ~ w", data).summary()
    assert "Weak" not in fitted("instruments").summary()
    assert "to seven digits, rounded = x" in bh.ols("y ~ x + rounded", data).summary()
    poor = bh.ols("y ~ x + closer", data)
    assert poor.digits < 12 and f"only {poor.digits} digit" in flat(poor.summary())


def test_many_levels_are_elided_but_the_other_terms_stay():
    data = frame(3000).assign(level=np.arange(3000) % 500)
    summary = bh.ols("y ~ C(level) + x", data).summary()
    assert len(summary.splitlines()) < 30
    assert "(489 more)" in summary and "\nx " in summary


def test_names_stay_text():
    data = frame().rename(columns={"x": "\x1b[2J\u202ex"})
    fit = bh.ols("y ~ `\x1b[2J\u202ex` + odd", data, weights="w")
    assert fit.summary().replace("\n", "").isprintable()
    assert r"\x1b[2J\u202ex" in fit.summary()
    html = fitted("hostile")._repr_html_()
    assert SCRIPT not in html and "&lt;script&gt;" in html
    assert html.count("$") == html.count("<span>$</span>") > 0


def test_it_is_a_string_that_the_prompt_shows_as_it_is():
    summary = penguins().summary()
    assert repr(summary) == str(summary) == repr(penguins()) == pickle.loads(pickle.dumps(summary))


def test_views_of_a_small_file_import_nothing_heavy(tmp_path):
    code = (
        f"import sys, betahat; fit = betahat.ols('body_mass_g ~ year + sex', {str(PENGUINS)!r});"
        f"fit.summary(); fit.explain(); fit.report({str(tmp_path / 'report.html')!r});"
        "assert not {'pandas', 'rich.console', 'numba', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@given(st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300))
@settings(derandomize=True)
def test_any_number_is_short_and_keeps_its_digits(value):
    assert len(number(value)) <= 12
    assert float(number(value)) == pytest.approx(value, rel=5.1e-5, abs=0)


def test_numbers_at_the_edges():
    assert [number(x) for x in (-0.0, 9.99999, 123456.7)] == ["0", "10.000", "123457"]
    assert brief_scaled(Scaled(1.5, Unit(2000)), 6) == "1.7222e+602"
    assert share(1 - 3e-9) == "0.9999999970"


@given(st.text(max_size=300))
@settings(derandomize=True)
def test_any_text_is_made_harmless_and_fits(text):
    shown = visible(text)
    assert not any(unicodedata.category(letter) == "Cc" for letter in shown)
    assert width(shorten(shown, 20)) <= 20
    assert "".join(wrap(shown, most=30)).replace(" ", "") == shown.replace(" ", "")
    assert max(map(width, text_table(["a", "b"], [[text, "1"]]).splitlines())) <= 80
