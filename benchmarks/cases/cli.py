"""The command line, as whole processes; and saving and loading, against statsmodels' pickles."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import betahat as bh
from benchmarks.harness import Case, Race

FORMULA = "y ~ x + z + g"
FIT_SCRIPT = """
import sys, pandas as pd, statsmodels.formula.api as smf
print(smf.ols(sys.argv[2], pd.read_csv(sys.argv[1])).fit().summary())
"""
PREDICT_SCRIPT = """
import sys, pandas as pd, statsmodels.api as sm
fit = sm.load(sys.argv[1])
fit.predict(pd.read_csv(sys.argv[2])).to_frame("prediction").to_csv(sys.argv[3], index=False)
"""
KEEP_SCRIPT = """
import sys, pandas as pd, statsmodels.api as sm
data = pd.read_parquet(sys.argv[2])
data.assign(prediction=sm.load(sys.argv[1]).predict(data)).to_parquet(sys.argv[3])
"""


def table(rows, levels=3):
    rng = np.random.default_rng(rows)
    x, z, noise = rng.standard_normal((3, rows))
    g = np.char.add("g", (np.arange(rows) % levels).astype(str))
    return pd.DataFrame({"y": 1 + x - z + noise, "x": x, "z": z, "g": g}).round(6)


def peer_fit(data):
    import statsmodels.formula.api as smf

    return smf.ols(FORMULA, data).fit()


def python(*arguments, env=None):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


def small_fit(folder, first_run):
    """A first run has no byte code for betahat. Its peer's, and the libraries', is compiled."""
    data, path = table(200), folder / "small.csv"
    data.to_csv(path, index=False)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    if first_run:
        package, ignore = Path(bh.__file__).parent, shutil.ignore_patterns("__pycache__")
        shutil.copytree(package, folder / "fresh" / "betahat", ignore=ignore)
        env |= {"PYTHONPATH": str(folder / "fresh"), "PYTHONDONTWRITEBYTECODE": "1"}
    r2 = json.loads(python("-m", "betahat", "fit", path, FORMULA, "--json", env=env))["r2"]
    peer_r2 = peer_fit(data).rsquared

    def ours():
        python("-m", "betahat", "fit", path, FORMULA, env=env)
        return r2

    def theirs():
        python("-c", FIT_SCRIPT, path, FORMULA, env=env)
        return peer_r2

    return Race(ours, {"statsmodels": theirs})


def predict(folder, rows):
    data, output = folder / "new.csv", folder / "out.csv"
    table(rows).to_csv(data, index=False)
    bh.ols(FORMULA, table(200)).save(folder / "model.json")
    peer_fit(table(200)).save(folder / "model.pickle")

    def ours():
        python("-m", "betahat", "predict", folder / "model.json", data, "-o", output)
        return np.loadtxt(output, skiprows=1, max_rows=100)

    def theirs():
        python("-c", PREDICT_SCRIPT, folder / "model.pickle", data, output)
        return np.loadtxt(output, skiprows=1, max_rows=100)

    return Race(ours, {"statsmodels": theirs})


def keep_all(folder, millions):
    import pyarrow as pa
    from pyarrow import parquet

    data, output = folder / "new.parquet", folder / "out.parquet"
    part = pa.table(table(10**6).assign(id=np.arange(10**6)))
    with parquet.ParquetWriter(data, part.schema) as writer:
        for _ in range(millions):
            writer.write_table(part)
    bh.ols(FORMULA, table(200)).save(folder / "model.json")
    peer_fit(table(200)).save(folder / "model.pickle")

    def after(*command):
        python(*command)
        return next(parquet.ParquetFile(output).iter_batches(100))["prediction"]

    ours = ("-m", "betahat", "predict", folder / "model.json", data, "--keep", "all", "-o", output)
    theirs = ("-c", KEEP_SCRIPT, folder / "model.pickle", data, output)
    return Race(lambda: after(*ours), {"statsmodels": lambda: after(*theirs)})


def save_and_load(folder, rows, levels):
    data = table(rows, levels)
    fit, peer = bh.ols(FORMULA, data), peer_fit(data)

    def ours():
        fit.save(folder / "model.json")
        return bh.load(folder / "model.json").coef[["x", "z"]]

    def theirs():
        peer.save(folder / "model.pickle")
        return type(peer).load(folder / "model.pickle").params[["x", "z"]]

    return Race(ours, {"statsmodels": theirs})


CASES = [
    Case("Command line, 200 rows", lambda folder: small_fit(folder, False), {"fastest": 2}),
    Case("Command line, first run", lambda folder: small_fit(folder, True), {"fastest": 2}),
    Case("Command line, predict 1M rows", lambda folder: predict(folder, 10**6), {"fastest": 1}),
    Case(
        "Command line, predict --keep all, 20M rows of Parquet",
        lambda folder: keep_all(folder, 20),
        {"fastest": 2},
    ),
    Case("Save and load, 200 rows", lambda folder: save_and_load(folder, 200, 3), {"fastest": 1}),
    Case(
        "Save and load, 2,000 levels",
        lambda folder: save_and_load(folder, 6000, 2000),
        {"fastest": 1},
    ),
]
