"""A script's one fit, timed as a whole process. All but the last find their kernels on disk."""

import subprocess
import sys
from functools import partial
from tempfile import mkdtemp

import numpy as np

from benchmarks.harness import Case, Race

DATA = "import numpy as np; X = np.random.default_rng(0).normal(size=({}, 10)); y = X[:, 0] ** 3"
OURS = "import betahat as bh; print(*bh.ols(X=X, y=y).se)"
STATSMODELS = "import statsmodels.api as sm; print(*sm.OLS(y, sm.add_constant(X)).fit().bse)"


def script(rows, code):
    printed = subprocess.check_output([sys.executable, "-c", f"{DATA.format(rows)}; {code}"])
    return np.array(printed.split(), float)


def race(_folder, rows):
    return Race(partial(script, rows, OURS), {"statsmodels": partial(script, rows, STATSMODELS)})


def first_ever(folder):
    def ours():
        cache = f"import os; os.environ['NUMBA_CACHE_DIR'] = {mkdtemp(dir=folder)!r}"
        return script(100_000, f"{cache}; {OURS}")

    return Race(ours, {"statsmodels": partial(script, 100_000, STATSMODELS)})


CASES = [
    Case(f"New process, {name} x 10", partial(race, rows=rows), {"fastest": 1})
    for name, rows in {"1k": 1_000, "10k": 10_000, "100k": 100_000, "1M": 1_000_000}.items()
] + [Case("New process, 100k x 10, compiling", first_ever)]
