"""With effects or instruments, each method is right or refuses."""

import numpy as np
import pytest
from inference_oracle import close, table

import betahat as bh

DATA = table().assign(firm=table().row % 7)
TERMS, DUMMIES = "x + g + z + x:g", "C(firm) + h + x + g + z + x:g"


def absorbed(terms=TERMS, effects="firm + h", **options):
    return bh.ols(f"late ~ {terms} | {effects}", DATA, weights="w", **options)


def written(terms=DUMMIES, **options):
    return bh.ols(f"late ~ {terms}", DATA, weights="w", **options)


@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}], ids=str)
def test_absorbing_equals_writing_the_effects_as_terms(options):
    fit, want = absorbed(**options), written(**options)
    assert fit.nobs == want.nobs
    result, same = (each.test("x = z + 1, g[T.b] = 1") for each in (fit, want))
    assert (result.fstat, result.pvalue, *result.se) == close((same.fstat, same.pvalue, *same.se))
    for type in (1, 2):
        assert fit.anova(type).to_numpy() == close(want.anova(type).to_numpy()[2:])
    for terms in ("x", "1"):
        result = bh.compare(absorbed(terms, **options), fit)
        same = bh.compare(written(f"C(firm) + h + {terms}", **options), want)
        assert result.to_numpy() == close(same.to_numpy())


def test_compare_tests_the_effects_themselves():
    result = bh.compare(written("x"), absorbed("x", "h"), absorbed())
    want = bh.compare(written("x"), written("x + h"), written())
    assert result.to_numpy() == close(want.to_numpy())
    with pytest.raises(bh.BetahatError, match="no robust covariance"):
        bh.compare(written("x"), absorbed(vcov="HC1"))
    for smaller in (written("year"), absorbed("year"), absorbed("x", "g")):
        with pytest.raises(bh.BetahatError, match="does not have all the terms and effects"):
            bh.compare(smaller, absorbed())


@pytest.mark.parametrize("formula", ["y ~ z | x ~ year + w", "y ~ z | h | x ~ year + w"])
@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}], ids=str)
def test_a_two_stage_test_uses_its_covariance(formula, options):
    fit = bh.ols(formula, DATA, **options)
    gaps = fit.coef[["x", "z"]].to_numpy() - [1, 0]
    want = gaps @ np.linalg.solve(fit.cov.loc[["x", "z"], ["x", "z"]], gaps) / 2
    assert fit.test("x = 1, z = 0").fstat == close(want)
    for call in (fit.anova, fit.vif, fit.influence, fit.diagnose, lambda: bh.compare(fit, fit)):
        with pytest.raises(bh.BetahatError, match="two-stage"):
            call()


def test_loaded_fits_are_tested_and_compared_alike(tmp_path):
    fits = [written("x"), absorbed("x"), absorbed(cluster="region")]
    for index, fit in enumerate(fits):
        fit.save(tmp_path / f"{index}.json")
    loaded = [bh.load(tmp_path / f"{index}.json") for index in range(3)]
    assert bh.compare(*loaded).to_numpy() == close(bh.compare(*fits).to_numpy())
    assert loaded[2].anova(2).to_numpy() == close(fits[2].anova(2).to_numpy())
    assert loaded[2].test("x = z").fstat == close(fits[2].test("x = z").fstat)
