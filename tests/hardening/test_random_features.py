"""Random models with effects, instruments and the features of panels equal the textbook's.

Each takes its own routes through the package. BETAHAT_RANDOM_MODELS sets how many are tried.
"""

import os
import random

import numpy as np
import pytest
from crossed import SOURCES, drawn, spelt
from lag_oracle import merged
from numpy.testing import assert_allclose
from scipy import stats
from textbook import POWERS, Textbook, panel

import betahat as bh
from betahat.numerics import tuning

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

MODELS = int(os.environ.get("BETAHAT_RANDOM_MODELS", "100"))
PLACES = {"panel": "unit", "time": "period"}
ROUTES = {
    "COMPILED_CELLS": (0, 1e18),
    "COMPILED_CELLS_OF_MANY": (0, 1e18),
    "THREADED_CELLS": (0, 1e18),
    "CODED_COLUMNS": (1, 10**9),
    "HELD_CELLS": (0, 10**9),
    "HELD_FILE_CELLS": (0, 10**9),
    "MOST_PIECES": (1, 1000),
    "TEXTS_FOR_ARROW": (0, 10**9),
    "DEFERRED_SUMS": (0, 10**9),
    "HELD_CODES": (0, 10**9),
    "DEALT_CELLS": (500, 10**9),
    "DEMEANED_CELLS": (500, 10**9),
    "BLOCK_CELLS": (500, 10**9),
    "DENSE_EFFECTS": (0, 10**9),
    "REFINED_TERMS": (0, 10**9),
}


def with_a_feature(feature, data):
    """Its terms, and the columns that the textbook needs for them, by the names of ours."""
    if feature == "event study":
        periods = sorted(set(data.period) - {2})
        events = {f"period[{at}]:exposure": (data.period == at) * data.exposure for at in periods}
        return ["i(period, exposure, ref=2)"], events
    if feature == "lags":
        change = data.z3 - merged(data, "z3", 1, **PLACES)
        return ["diff(z3)", "lead(e)"], {
            "diff(z3)": change,
            "lead(e)": merged(data, "e", -1, **PLACES),
        }
    return [], {}


def check(seed, folder, patch):
    formula, (terms, endogenous, instruments, effects), weights, covariance, source = drawn(seed)
    rng = random.Random(-1 - seed)
    for name, settings in ROUTES.items():
        patch.setattr(tuning, name, rng.choice(settings))
    data = panel(seed, 2 * rng.randint(12, 18), rng.randint(7, 9))
    data["exposure"] = np.random.default_rng(seed).uniform(size=40)[data.unit]
    data["other"], data["whole"] = data.y.shift() + data.b, "all"
    feature = rng.choice(["", "event study", "lags", "trends", "responses", "subset", "groups"])
    options, parts = weights | covariance, formula.split(" | ")
    if feature == "lags":
        options |= PLACES
        covariance = covariance | PLACES if covariance.get("vcov") == "HAC" else covariance
    trends = feature == "trends" and bool(effects) and covariance.get("vcov") not in POWERS
    if trends:
        parts[1] = parts[1].replace(effects[0], f"{effects[0]}[period]", 1)
    added, columns = with_a_feature(feature, data)
    formula = " | ".join([" + ".join([parts[0], *added]), *parts[1:]])
    said = f"seed {seed}: {formula} {options} {source} {feature}"

    given = SOURCES["parts" if source == "dask" else source](data, folder)
    if feature == "responses":
        fit = bh.ols(f"other + {formula}", given, **options)["y"]
    elif feature == "groups":
        fit = bh.ols_by(formula, given, by="whole", **options)["all"]
    elif feature == "subset":
        fit, data = bh.ols(formula, given, subset="lat < 49.5", **options), data[data.lat < 49.5]
    else:
        fit = bh.ols(formula, given, **options)

    names = {f"added{at}": name for at, name in enumerate(columns)}
    built = data.drop(columns="other").assign(**{key: columns[name] for key, name in names.items()})
    model = " + ".join([terms, *names]), endogenous, instruments, effects
    if any(reason.startswith("singleton") for reason in fit.dropped):
        return False  # the textbook keeps them
    book = Textbook(built, *model, **weights, trends=trends)
    matrix, df = book.covariance(book.projected, book.residuals, **covariance)
    table = fit.tidy().rename(index=spelt).loc[[spelt(names.get(n, n)) for n in book.names]]
    se = np.sqrt(np.diag(matrix))
    assert len(fit.coef) == len(book.names) and fit.nobs == book.n, said
    assert_allclose(table.coef, book.beta, 1e-8, 1e-10, err_msg=said)
    assert_allclose(table.se, se, 1e-7, err_msg=said)
    assert_allclose(table.pvalue, 2 * stats.t.sf(abs(book.beta / se), df), 1e-5, err_msg=said)
    return True


def test_each_is_the_textbooks(tmp_path, monkeypatch):
    compared = sum(check(seed, tmp_path, monkeypatch) for seed in range(MODELS))
    print(compared, "compared")
    assert compared > 0.9 * MODELS
