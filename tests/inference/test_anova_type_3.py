"""A type 3 table is what leaving out each term gives under sum contrasts, however it was coded."""

import numpy as np
import pytest
from answer_oracle import workers
from formulaic import model_matrix

import betahat as bh

DATA = workers().assign(k=lambda frame: frame.k.astype(str) + "k")

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def summed(terms):
    return terms.format(**{name: f"C({name}, contr.sum)" for name in "ghk"})


def by_leaving_out(terms, data):
    """The df and sum of squares of each term."""
    matrix = model_matrix(summed(terms), data)

    def solved(columns):
        beta, _, rank, _ = np.linalg.lstsq(columns, data.y, rcond=1e-10)
        return np.array([-rank, np.sum((data.y - columns @ beta) ** 2)])

    x, spans = matrix.to_numpy(), matrix.model_spec.term_slices
    return [solved(np.delete(x, at, 1)) - solved(x) for term, at in spans.items() if term != "1"]


@pytest.mark.parametrize("empty_cell", [False, True])
@pytest.mark.parametrize(
    "terms",
    [
        "{g} * {h} * {k}",
        "{g} * x + {h} * {g} + z",
        "{g} * poly(x, 2) * {h}",
        "0 + {g} * {h}",
        "{g} / {h} + x",
        "{g}:{h} + {g}:{h}:{k}",
        "x * z + {k}:x",
    ],
)
def test_equals_leaving_out_each_term(terms, empty_cell):
    data = DATA.query("g != 'a' or h != 'v'") if empty_cell else DATA
    fit = bh.ols("y ~ " + terms.format(g="g", h="C(h, Sum)", k="C(k, Treatment('2k'))"), data)
    found = fit.anova(3)[["df", "sum_sq"]][:-1]
    np.testing.assert_allclose(found, by_leaving_out(terms, data), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("more", ["", " | firm", " | e ~ w"])
@pytest.mark.parametrize("options", [{}, {"vcov": "HC1", "weights": "n"}, {"cluster": "firm"}])
def test_f_is_the_wald_test_under_sum_contrasts(more, options):
    table = bh.ols(f"y ~ g * i(h, ref='v') * x{more}", DATA, **options).anova("III")
    recoded = bh.ols(f"y ~ C(g, Sum) * C(h, Sum) * x{more}", DATA, **options)
    terms = dict.fromkeys(part.term for part in recoded.model.design.structure.parts[1:])
    tests = [recoded.test(term) for term in terms if term != "w"]
    expected = [(test.df, test.fstat, test.pvalue) for test in tests]
    np.testing.assert_allclose(table[["df", "fstat", "pvalue"]][:-1], expected, rtol=1e-8)


def test_a_term_that_the_effects_absorb_has_no_test():
    data = DATA.assign(treated=np.where(DATA.firm < 6, "no", "yes"))
    table = bh.ols("y ~ treated * h | firm", data).anova(3)
    recoded = bh.ols("y ~ C(treated, Sum) * C(h, Sum) | firm", data)
    assert table.df.tolist()[:3] == [0, 1, 1]
    assert table.fstat["h"] == pytest.approx(recoded.tvalue["C(h, Sum)[S.u]"] ** 2)
