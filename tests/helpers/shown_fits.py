"""Fits of every kind and scale, which every view must be able to show."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import betahat as bh

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"
SCRIPT, DOLLARS = "<script>alert(1)</script>", r"$\frac{ & 50% $_#~^"
HOSTILE = ["a", SCRIPT, DOLLARS, "\x1b[2J\u202e\nevil", "_b|*c*[d](e)"]


def frame(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    x, z, q, r, noise = rng.normal(size=(5, rows))
    data = pd.DataFrame({"x": x, "z": z, "q": q, "r": r, "g": rng.choice(list("abc"), rows)})
    data["endogenous"] = q + r + noise + rng.normal(size=rows)
    data["y"] = 1 + 2 * x - z + (data.g == "b") + noise
    return data.assign(
        w=rng.uniform(0.5, 3, rows),
        times=rng.integers(1, 4, rows),
        firm=rng.integers(0, 9, rows),
        year=rng.integers(1990, 2020, rows),
        size=np.exp(x / 2 + z / 9),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(rows), "D"),
        flag=z > 0,
        total=x + z,
        gaps=np.where(np.arange(rows) % 7, z, np.nan),
        odd=rng.choice(HOSTILE, rows),
        alone=np.arange(rows) == 3,
        huge=x * 1e160,
        tiny=data.y * 1e-170,
        vast=data.y * 1e160,
        epoch=1.7e9 + x,
        exact=3 + 2 * x,
        constant=5.0,
        **{"体重の測定値": q, "long" * 30: r, "$a$ </svg><b>": z},
    )


CASES = {
    "simple": ("y ~ x", {}),
    "factor": ("y ~ x * g + z", {}),
    "only a factor": ("y ~ C(g, Sum)", {}),
    "only a mean": ("y ~ 1", {}),
    "no intercept": ("y ~ 0 + x + z", {}),
    "cell means": ("y ~ 0 + g + x", {}),
    "weights": ("y ~ x + z", {"weights": "w", "vcov": "HC3"}),
    "frequency": ("y ~ x + z", {"frequency": "times", "weights": "w"}),
    "missing": ("y ~ x + gaps", {"cluster": "firm"}),
    "aliased": ("y ~ x + z + total", {}),
    "min_norm": ("y ~ q + x + z + total", {"singular": "min_norm"}),
    "transforms": ("log(size) ~ bs(q, df=4) + log(w) + flag + offset(r)", {}),
    "dates": ("y ~ days(day)", {"vcov": "HAC", "time": "day"}),
    "cubic": ("y ~ year + I(year^2) + I(year^3)", {}),
    "huge": ("y ~ huge + z", {}),
    "tiny": ("tiny ~ x + z", {"weights": "w"}),
    "vast": ("vast ~ x + huge:z", {}),
    "epoch": ("y ~ epoch", {}),
    "exact": ("exact ~ x", {}),
    "constant": ("constant ~ x", {}),
    "leverage one": ("y ~ x + alone", {"vcov": "HC3"}),
    "hostile": (f"y ~ `$a$ </svg><b>` + odd + 体重の測定値 + {'long' * 30}", {}),
    "effects": ("y ~ x + g + gaps | firm + year", {"weights": "w"}),
    "one effect": ("y ~ x + z | firm", {}),
    "instruments": ("y ~ x | endogenous ~ q + r", {}),
    "both": ("y ~ x | firm | endogenous ~ q + r", {"weights": "w"}),
}


@cache
def fitted(case, rows=120):
    formula, options = CASES[case]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bh.BetahatWarning)
        return bh.ols(formula, frame(rows), **options)


def penguins():
    return bh.ols("body_mass_g ~ flipper_length_mm + species + sex", PENGUINS)
