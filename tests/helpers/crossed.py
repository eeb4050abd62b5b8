"""Kinds of fit, terms, covariances, weights and sources, drawn at random.

To extend it, add to a table below, and teach `textbook` any new covariance.
"""

import random
from itertools import pairwise

from source_helpers import written

TERMS = [
    "1",
    "a",
    "0 + a + b",
    "a + g",
    "0 + g + a",
    "a * g",
    "np.exp(a) + I(b**2)",
    "C(g, Sum) + a:b",
]
EFFECTS = [(), (), ("unit",), ("unit", "period"), ("state", "period", "wave")]
INSTRUMENTS = [
    ("", ""),
    ("", ""),
    ("", ""),
    ("x", "z1"),
    ("x", "judge"),
    ("x", "z1 + z2:judge"),
    ("took", "z1 + judge"),
    ("x + q", "z1 + z2 + z3"),
    ("x + x:b", "z1 + z1:b + C(judge, Sum)"),
]
COVARIANCES = [
    {},
    {"vcov": "HC0"},
    {"vcov": "HC1"},
    {"cluster": "state"},
    {"cluster": "wave"},
    {"vcov": "HAC", "time": "order", "lags": 2},
    {"vcov": "DK", "time": "period", "lags": 1},
    {"vcov": "HAC", "panel": "unit", "time": "period", "lags": 2},
    {"vcov": "Conley", "coords": ("lat", "lon"), "cutoff": 150},
    {"cluster": ["state", "wave"]},
    {"cluster": ["unit", "wave", "period"]},
    {"vcov": "HC2"},
    {"vcov": "HC3"},
    {"vcov": "CR2", "cluster": "state"},
    {"vcov": "CR3", "cluster": "wave"},
]
WEIGHTS = [{}, {"weights": "w"}, {"frequency": "n"}, {"weights": "w", "frequency": "n"}]


def in_parts(data):
    return [data[start:stop] for start, stop in pairwise([0, 1, 50, 50, 120, len(data)])]


def on_dask(data):
    import dask.dataframe as dd

    return dd.from_pandas(data, npartitions=3)


SOURCES = {
    "frame": lambda data, _: data,
    "parts": lambda data, _: in_parts(data),
    "stream": lambda data, _: iter(in_parts(data)),
    "csv": lambda data, folder: written(data, folder / "data.csv"),
    "parquet": lambda data, folder: written(data, folder / "data.parquet"),
    "dask": lambda data, _: on_dask(data),
}


def drawn(seed):
    """A formula, the textbook's arguments for it, the covariance, and the source."""
    choose = random.Random(seed).choice
    effects, (endogenous, instruments) = choose(EFFECTS), choose(INSTRUMENTS)
    # Beside effects there is a constant whatever the terms say, and there must be some term.
    terms = choose([t for t in TERMS if not effects or (t[0] != "0" and (t != "1" or endogenous))])
    covariance = choose(COVARIANCES)
    weights = choose(WEIGHTS[:2] if covariance.get("vcov") == "HAC" else WEIGHTS)
    parts = [f"y ~ {terms}", " + ".join(effects), endogenous and f"{endogenous} ~ {instruments}"]
    formula = " | ".join(filter(None, parts))
    return (
        formula,
        (terms, endogenous, instruments, effects),
        weights,
        covariance,
        choose([*SOURCES]),
    )


def spelt(name):
    """The libraries write a term's spaces and the order within a product differently."""
    return ":".join(sorted(name.replace(" ", "").replace("np.", "").split(":")))
