"""Models of every shape that can be saved, and all that a saved one must still answer."""

import json
import warnings

import numpy as np
import pandas as pd

import betahat as bh
from betahat.storage.document import checksum
from betahat.views.explain import explain


def table(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.normal(size=(3, rows))
    data = pd.DataFrame({"x": x, "z": z, "y": 1 + 2 * x - z + noise, "y2": z + noise**2})
    data["g"] = rng.choice(["a", "b", "c", "ü <b>"], rows)
    data["size"] = pd.Categorical(rng.choice(["S", "M", "L"], rows), ["S", "M", "L", "XL"])
    data["code"] = 2**53 + rng.integers(0, 3, rows)
    data["dose"] = rng.choice([0.1, 0.2, 0.7], rows).astype(np.float32)
    data["flag"] = rng.random(rows) < 0.5
    data["day"] = np.datetime64("2024-01-01") + rng.integers(0, 3, rows)
    data["firm"] = rng.integers(0, 9, rows)
    data["w"], data["n"] = rng.uniform(0.5, 2, rows), rng.integers(0, 4, rows)
    data["t"], data["year"] = rng.permutation(rows), rng.integers(1990, 2025, rows)
    data["epoch"], data["huge"], data["tiny"] = 1.7e9 + 100 * x, 1e160 * x, 1e-170 * z
    data["twice"], data["near"], data["two"] = 2 * x, x + 1e-9 * z, 2.0
    data["alone"], data["heavy"] = np.arange(rows) == 5, 1e100 * data.w
    data.loc[3, "y"] = np.nan
    return data


MODELS = {
    "plain": ("y ~ x + z", {}),
    "mean": ("y ~ 1", {}),
    "factors": ("y ~ x * g + C(size, Sum)", {}),
    "labels": ("y ~ C(code) + C(dose) + C(flag) + C(day)", {}),
    "transforms": ("y ~ scale(x) + bs(z, df=4) + poly(w, 2) + offset(n)", {}),
    "weights": ("y ~ x + g", {"weights": "heavy", "frequency": "n"}),
    "cubic": ("y ~ year + I(year^2) + I(year^3) + epoch", {}),
    "scales": ("y ~ huge + tiny + g", {}),
    "no intercept": ("y ~ 0 + x + two + epoch:z", {}),
    "aliased": ("y ~ x + twice + near", {}),
    "nothing kept": ("y ~ 0 + I(0 * x)", {}),
    "min_norm": ("y ~ x + twice + g", {"singular": "min_norm"}),
    "exact": ("twice ~ x", {}),
    "HC0": ("y ~ 0 + x + z + w", {"vcov": "HC0"}),
    "HC1": ("y ~ year + I(year^2) + g", {"vcov": "HC1", "weights": "w"}),
    "CR2": ("y ~ x + twice", {"vcov": "CR2", "cluster": "g"}),
    "HC2": ("y ~ x + twice + g", {"vcov": "HC2"}),
    "leverage one": ("y ~ x + alone", {"vcov": "HC3"}),
    "HAC": ("y ~ x + g", {"vcov": "HAC", "time": "t", "lags": 3}),
    "cluster": ("y ~ x + g", {"cluster": "firm"}),
    "two clusters": ("y ~ x + z", {"cluster": ["firm", "year"]}),
    "effects": ("y ~ x + twice + g | firm + year", {"cluster": "firm", "weights": "w"}),
    "instruments": ("y ~ g | x + epoch:z ~ w + t + size", {"vcov": "HC1"}),
    "both": ("y ~ huge | g + firm^flag + day | z ~ w + t", {}),
}


def fitted(name, data):
    formula, options = MODELS[name]
    with warnings.catch_warnings(action="ignore"):
        return bh.ols(formula, data, **options)


def answers(fit, data):
    """Everything that needs no rows, as bytes or text. A refusal is an answer too."""
    calls = {
        "summary": fit.summary,
        "explain": lambda: explain(fit.model, with_rows=False),
        "tidy": fit.tidy,
        "cov": lambda: fit.cov,
        "numbers": lambda: [fit.rss, fit.r2, fit.fstat, fit.loglik, fit.condition, fit.digits],
        "test": lambda: fit.test(f"{fit.model.names[-1]} = 0.5").pvalue,
        "anova": fit.anova,
        "vif": fit.vif,
        "gradient": lambda: fit.gradient(np.ones(len(fit.coef))),
        "predict": lambda: fit.predict(data),
        "confidence": lambda: fit.predict_interval(data),
        "prediction": lambda: fit.predict_interval(data, "prediction", 0.9),
    }
    if fit.model.absorbed:  # then intervals need the rows
        del calls["confidence"], calls["prediction"]
    with warnings.catch_warnings(action="ignore"):
        return {name: _answer(call) for name, call in calls.items()}


def _answer(call):
    try:
        value = call()
    except bh.BetahatError as error:
        return str(error)
    return str(value) if isinstance(value, str) else repr(np.asarray(value, float).tolist())


def sealed(document):
    """The text of an edited document, with a checksum that agrees."""
    return json.dumps(document | {"checksum": checksum(document)})
