import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from shown_fits import CASES, SCRIPT, fitted, frame, penguins

import betahat as bh
from betahat.views.text import width

NUMBER = r"-?\d[\d.]*(?:e[+-]\d+)?"
DATA = frame()
ONES = np.ones(len(DATA))


def matrices(explanation):
    """X'X, X'y, the inverse, the solution and the gradient, read back from the text."""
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
    *shown, gradient = matrices(explanation)
    for found, wanted in zip(shown, (gram, cross, np.linalg.inv(gram), beta), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=5e-5)
    assert np.abs(gradient).max() < 1e-11
    assert scalar(explanation, "'W?y~?") == pytest.approx(w @ y[:, 0] ** 2, 1e-5)
    assert scalar(explanation, "e'W?e") == pytest.approx(w @ (y - own @ beta)[:, 0] ** 2, 1e-5)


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
    gram, cross, inverse, beta, _ = matrices(fit.explain())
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
    assert bh.load(tmp_path / "model.json").explain() == explanation


def test_names_stay_text_and_the_forms_agree():
    hostile = fitted("hostile").explain()
    assert SCRIPT not in hostile.to_html() and "</svg>" not in hostile.to_html()
    assert r"\$a\$ \textless{}/svg\textgreater{}" in hostile.to_latex()
    explanation = pickle.loads(pickle.dumps(penguins().explain()))
    assert "13514330" in explanation
    assert "<mn>13514330</mn>" in explanation.to_html() and "& 13514330 &" in explanation.to_latex()
