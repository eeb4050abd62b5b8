"""Random models are right within their `digits`, or refused for a reason that is true.

BETAHAT_RANDOM_MODELS sets how many are tried.
"""

import math
import os
import warnings
from collections import Counter

import numpy as np
import pytest
from flint import fmpq
from random_model_oracle import Truth
from random_models import random_case
from rationals import rational, root

import betahat as bh
from betahat.numerics import tuning

MODELS = int(os.environ.get("BETAHAT_RANDOM_MODELS", "150"))
MUST_ALIAS, MUST_KEEP = 2e-15, 2e-14  # either side of the rule's 4e-15


def fitted_by_betahat(case, folder):
    if case.source == "moments":
        return sum(bh.moments(case.formula, part, **case.options) for part in case.parts()).fit()
    return bh.ols(case.formula, case.data(folder), **case.options)


def is_true(message, truth):
    if not truth.n:
        return "No row is left" in message
    clusters = [len(truth.table[name].unique()) for name in truth.options.get("cluster", ())]
    reasons = {
        "infinite or undefined": truth.overflows,
        "has one cluster": 1 in clusters,
        "needs more than": truth.options.get("lags", 0) >= truth.n,
        "more than once": "time" in truth.options and len(set(truth.rows)) < truth.n,
        "must lie between": any(
            not fmpq(10) ** -270 < unit / truth.units[-1] < fmpq(10) ** 270 for unit in truth.units
        ),
    }
    return any(words in message and holds for words, holds in reasons.items())


def check_aliasing(fit, truth):
    """Returns the columns that are kept."""
    assert list(fit.coef.index) == truth.names, "names"
    kept = []
    for column, name in enumerate(truth.names):
        left = truth.left_over(column, kept)
        if name in fit.aliased:
            explained = left < MUST_KEEP or truth.within_float32(column, kept)
            assert explained, f"aliased: {name} has {left:.1e} left"
        else:
            assert left > MUST_ALIAS, f"kept: {name} has {left:.1e} left"
            kept.append(column)
    assert np.isnan(fit.coef.drop([truth.names[j] for j in kept])).all()
    assert (fit.nobs, fit.rank, fit.df_resid) == (truth.n, len(kept), truth.n - len(kept)), "counts"
    return kept


def in_units(values, units):
    assert np.isfinite(values).all(), "not finite"
    return [rational(value) / unit for value, unit in zip(values, units, strict=True)]


def check_estimates(fit, truth, kept, repaired):
    allowed = 10.0**-fit.digits
    classical = [truth.variance * truth.bread[j, j] for j in range(truth.k)]
    for j, got in enumerate(in_units(fit.coef.values[kept], truth.coef_units)):
        want = truth.coef[j, 0]
        scale = float(abs(want)) + root(classical[j])
        if not fit.sigma > 0 and not got:  # in a perfect fit, what is only rounding becomes zero
            scale += root(truth.total(False) * truth.bread[j, j])
        error = float(abs(got - want))
        assert error <= allowed * scale, f"coef: {error / scale:.1e} with {fit.digits} digits"
    se = fit.se.values[kept]
    if not fit.df_resid:
        assert np.isnan(se).all(), "se with no degrees of freedom"
    elif fit.sigma == 0:
        assert truth.left_over(len(truth.names), kept) < MUST_KEEP, "called perfect"
        assert not np.nansum(se), "se of a perfect fit"
    elif not {"vcov", "cluster"} & set(truth.options):
        for got, want in zip(in_units(se, truth.coef_units), classical, strict=True):
            error = abs(float(got) / root(want) - 1) if want else math.inf
            assert error <= allowed or not fit.digits, f"se: {error:.1e} with {fit.digits} digits"
    elif not repaired:
        covariance, undefined = truth.robust_covariance()
        rest = min(float(1 - w * length) for w, length in zip(truth.w, truth.lengths, strict=True))
        # With few digits, a leverage near one cannot be told from one.
        doubtful = truth.options.get("vcov") in ("HC2", "HC3") and 0 < rest < min(allowed, 1e-3)
        for j in range(truth.k):
            want = covariance[j, j]
            if math.isnan(se[j]) and j not in undefined:
                assert doubtful or want < classical[j] / 10**10, "no robust error, though not zero"
            elif j not in undefined:
                (got,) = in_units(se[j : j + 1], truth.coef_units[j : j + 1])
                error, size = float(abs(got**2 - want)), float(want)
                # A variance that is all but zero is measured against the classical one.
                room = 2 * max(10 * allowed, 1e-8) * size + 1e-10 * float(classical[j])
                assert error <= room, f"robust: {error / (size or 1):.1e} with {fit.digits} digits"


def check_r2(fit, truth):
    centred = fit.model.fit.centred
    assert centred or 0 not in truth.unevenness, "a constant column was missed"
    assert not centred or min(truth.unevenness) < 1e-9, "no constant column"
    total = truth.total(centred)
    if not fit.sigma > 0 and math.isnan(fit.r2):
        assert float(total) <= 1e-26 * float(truth.total(False)), "r2 is NaN"
    elif not total:
        assert math.isnan(fit.r2), "r2 of a constant"
    else:
        want = 1.0 if not fit.sigma > 0 else float(1 - truth.rss / total)
        assert abs(fit.r2 - want) <= max(10.0**-fit.digits, 1e-11), f"r2: {fit.r2} for {want}"


def check_predictions(fit, case, truth):
    allowed = max(10.0**-fit.digits, 1e-10)
    found = {"predict": fit.predict(truth.table)}
    if case.source not in ("stream", "moments"):
        found["fitted"] = fit.fitted()[truth.rows]
    largest = float(max(map(abs, truth.fitted)))
    for name, values in found.items():
        for row, value in enumerate(values):
            # A row of slight weight may break the relation behind an aliased term.
            if math.isnan(value) and fit.aliased and float(truth.w[row]) < 1e-4:
                continue
            error = float(abs(in_units([value], truth.units[-1:])[0] - truth.fitted[row]))
            scale = largest + root(truth.variance * truth.lengths[row])
            assert error <= allowed * scale, f"{name}: {error:.1e} with {fit.digits} digits"


def outcome(seed, folder):
    case = random_case(seed)
    truth = Truth(case)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(record=True) as told:
        patch.setattr(tuning, "MOST_PIECES", 1)  # short frames are otherwise joined
        patch.setattr(tuning, "COMPILED_CELLS", 0 if case.compiled else 1e18)
        patch.setattr(tuning, "CODED_COLUMNS", 1)
        warnings.simplefilter("error")
        warnings.simplefilter("always", bh.BetahatWarning)
        try:
            fit = fitted_by_betahat(case, folder)
        except bh.BetahatError as refusal:
            assert is_true(str(refusal), truth), f"refused: {refusal}"
            return "refused"
        kept = check_aliasing(fit, truth)
        truth.solve(kept)
        check_estimates(
            fit, truth, kept, any("negative eigenvalues" in str(w.message) for w in told)
        )
        check_r2(fit, truth)
        check_predictions(fit, case, truth)
        assert fit.summary() and fit.tidy().shape[0] == fit.cov.shape[0] == len(truth.names)
    return "right"


@pytest.mark.parametrize(
    "seed", [278, 439, 493, 888, 914, 936, 1029, 6636, 6951, 7386, 7951, 8136, 8600, 9234]
)
def test_models_that_have_shown_a_fault(seed, tmp_path):
    assert outcome(seed, tmp_path) == "right"


def test_each_is_right_or_truly_refused(tmp_path):
    outcomes = Counter()
    for seed in range(MODELS):
        try:
            outcomes[outcome(seed, tmp_path)] += 1
        except Exception as error:
            error.add_note(f"seed {seed}: {random_case(seed).formula}")
            raise
    print(dict(outcomes))
    assert outcomes["right"] > 0.85 * MODELS
