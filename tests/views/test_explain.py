import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from shown_fits import CASES, SCRIPT, fitted, frame, penguins

import betahat as bh
from betahat.views.explain import explain
from betahat.views.text import width

NUMBER = r"-?\d[\d.]*(?:e[+-]\d+)?"
DATA = frame()
ONES = np.ones(len(DATA))


def matrices(explanation):
    """X'X, X'y, the inverse, the solution, the gradient, V, se and t, read back from the text."""
    found = []
    for block in explanation.partition("The normal equations")[2].split("\n\n"):
        if rows := re.findall(r"\[ (.*) \]$", block, re.MULTILINE):
            found.append(np.array([n for row in rows if (n := re.findall(NUMBER, row))], float))
    return found


def scalar(explanation, before):
    return float(re.search(f"{before} = ({NUMBER}?)\\.?\\s", explanation)[1].rstrip("."))


def without(columns, others, weights=ONES):
    root = np.sqrt(weights)[:, None]
    return columns - others @ np.linalg.lstsq(root * others, root * columns)[0]


def design(*names):
    return np.column_stack([ONES if name == "1" else DATA[name] for name in names])


def oracle(case):
    """The columns of the last stage, the response, the weights, and the columns themselves."""
    y, w, firms = design("y"), DATA.w.to_numpy(), pd.get_dummies(DATA.firm).to_numpy(float)
    if case == "instruments":
        X = design("1", "x", "endogenous")
        return X - without(X, design("1", "x", "q", "r")), y, ONES, X
    if case == "both":
        X, Z = (without(design("x", *n), firms, w) for n in (["endogenous"], ["q", "r"]))
        return X - without(X, Z, w), without(y, firms, w), w, X
    if case == "one effect":
        X = without(design("x", "z"), firms)
        return X, without(y, firms), ONES, X
    X = design("x", "z") if case == "no intercept" else design("1", "x", "z")
    return X, y, {"weights": w, "frequency": w * DATA.times.to_numpy()}.get(case, ONES), X


@pytest.mark.parametrize(
    "case", ["no intercept", "weights", "frequency", "one effect", "instruments", "both"]
)
def test_its_numbers_are_numpys(case):
    explanation, (X, y, w, own) = fitted(case).explain(), oracle(case)
    gram, cross = X.T * w @ X, X.T * w @ y
    beta = np.linalg.solve(gram, cross)
    *shown, gradient, covariance, se, t = matrices(explanation)
    np.testing.assert_allclose(covariance, fitted(case).cov, rtol=5e-5)
    np.testing.assert_allclose(np.hstack([se, t]), fitted(case).tidy()[["se", "tvalue"]], rtol=5e-5)
    rss, total = re.search(f"= 1 - ({NUMBER}) / ({NUMBER})", explanation).groups()
    assert 1 - float(rss) / float(total) == pytest.approx(fitted(case).r2, 1e-4)
    for found, wanted in zip(shown, (gram, cross, np.linalg.inv(gram), beta), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=5e-5)
    assert np.abs(gradient).max() < 1e-11
    assert scalar(explanation, "'W?y~?") == pytest.approx(w @ y[:, 0] ** 2, 1e-5)
    assert scalar(explanation, "e'W?e") == pytest.approx(w @ (y - own @ beta)[:, 0] ** 2, 1e-5)


def test_liml_is_derived_as_the_k_class():
    fit = bh.ols("y ~ x | endogenous ~ q + r", DATA, method="liml")
    X, Z, both = (
        design("1", "x", "endogenous"),
        design("1", "x", "q", "r"),
        design("y", "endogenous"),
    )
    few, all_ = without(both, design("1", "x")), without(both, Z)
    kappa = np.linalg.eigvals(np.linalg.solve(all_.T @ all_, few.T @ few)).min()
    A, explanation = X - kappa * without(X, Z), fit.explain()
    assert scalar(explanation, "\n  kappa") == pytest.approx(kappa, 1e-7)
    gram, cross, *_ = matrices(explanation)
    np.testing.assert_allclose(np.hstack([gram, cross]), A.T @ np.c_[X, DATA.y], rtol=5e-5)
    assert "second stage" not in explanation and "bowl" not in explanation


def shown_rows(explanation):
    lines = explanation.partition("\n2. ")[0].splitlines()
    found = [re.findall(NUMBER, line) for line in lines if line.endswith(" ]")]
    return np.array([row for row in found if row], float)


@pytest.mark.parametrize("effects", ["", " | firm"])
def test_it_shows_rows_in_which_each_level_is_coded(effects):
    data = frame(3000).sort_values("g", ignore_index=True)
    explanation = bh.ols(f"y ~ gaps + C(g, Sum){effects}", [data[:7], data[7:]]).explain()
    numbers = re.search(r"data's rows (.*?)\. Dots", " ".join(explanation.split()))[1]
    rows = data.iloc[[int(each) - 1 for each in numbers.split(",")]]
    codes = [(rows.g == level) * 1 - (rows.g == "c") for level in "ab"]
    wanted = [rows.y, *([] if effects else [np.ones(len(rows))]), rows.gaps, *codes]
    np.testing.assert_allclose(shown_rows(explanation), np.transpose(wanted), rtol=5e-5)
    assert set(rows.g) == {*"abc"} and rows.index[-1] == data.gaps.last_valid_index()


def test_small_data_is_shown_whole_and_changed_data_not_at_all():
    data = {"x": np.arange(9.0), "y": np.arange(9.0) ** 2}
    fit = bh.ols("y ~ x", data)
    assert np.array_equal(shown_rows(fit.explain()), np.c_[data["y"], np.ones(9), data["x"]])
    data["y"][3] = 0
    assert "x[1,2]" in fit.explain()


def test_large_matrices_show_their_corners():
    X = design("1", "x", "z", "q", "r", "w", "year")
    explanation, corners = bh.ols(X=X[:, 1:], y=DATA.y).explain(), np.ix_(*[[0, 1, 2, 6]] * 2)
    gram, _, inverse, *_ = matrices(explanation)
    np.testing.assert_allclose(gram, (X.T @ X)[corners], rtol=5e-5)
    np.testing.assert_allclose(inverse, np.linalg.inv(X.T @ X)[corners], rtol=5e-5)
    assert "X is 120 x 7" in explanation and "column of ones" in " ".join(explanation.split())


@pytest.mark.parametrize("case", ["aliased", "min_norm"])
def test_with_no_inverse_it_says_why_and_shows_a_generalised_one(case):
    fit = fitted(case)
    gram, cross, inverse, beta, *_ = matrices(fit.explain())
    assert "total = x + z" in " ".join(fit.explain().split())
    np.testing.assert_allclose(gram @ inverse @ gram, gram, atol=0.02)
    np.testing.assert_allclose(inverse @ cross, beta, atol=1e-4)
    np.testing.assert_allclose(beta[:, 0], fit.coef.fillna(0), rtol=1e-5)


def test_products_beyond_float64_are_shown():
    mantissa, power = f"{DATA.x @ DATA.x:.4e}".split("e")
    assert f"{mantissa}e+{320 + int(power)}" in fitted("huge").explain()


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("case", CASES)
def test_every_fit_has_all_three_forms_and_keeps_them_when_saved(case, tmp_path):
    explanation = fitted(case).explain()
    assert max(map(width, explanation.splitlines())) <= 80
    page = ElementTree.fromstring(re.sub(r"&\w+;", "?", explanation._repr_html_()))
    assert len(page.findall(".//mtable")) >= 5
    assert explanation.to_latex().count(r"\left[") == len(page.findall(".//mtable"))
    fitted(case).save(tmp_path / "model.json")
    assert bh.load(tmp_path / "model.json").explain() == explain(fitted(case).model, False)


def test_names_stay_text_and_the_forms_agree():
    hostile = fitted("hostile").explain()
    assert SCRIPT not in hostile.to_html() and "</svg>" not in hostile.to_html()
    assert r"\$a\$ \textless{}/svg\textgreater{}" in hostile.to_latex()
    explanation = pickle.loads(pickle.dumps(penguins().explain()))
    assert "13514330" in explanation
    assert "<mn>13514330</mn>" in explanation.to_html() and "& 13514330 &" in explanation.to_latex()
