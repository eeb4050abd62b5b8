"""Fits in a process that is short of memory or disk, or that has other threads or forks."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import betahat as bh

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and fork")

PRELUDE = """
import os, resource, threading, warnings
import numpy as np, pandas as pd
import betahat as bh

warnings.simplefilter("ignore")
rng = np.random.default_rng(0)

def numbers(rows, columns):
    return {name: rng.standard_normal(rows) for name in ["y", *(f"x{j}" for j in range(columns))]}

def allow_megabytes(more):
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) for line in status if line.startswith("VmData"))
    resource.setrlimit(resource.RLIMIT_DATA, (used * 1024 + more * 2**20,) * 2)

def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except bh.BetahatError as error:
        return str(error)
"""


def printed_by(script, folder):
    # With no -B, Python would keep bytecode that a limit on the size of files had cut short.
    command = [sys.executable, "-B", "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_hundreds_of_products_take_little_memory(tmp_path):
    script = """
        import tracemalloc
        data = numbers(150_000, 25)
        formula = f"y ~ ({' + '.join(list(data)[1:])})^2"
        bh.ols(formula, {name: column[:9000] for name, column in data.items()})
        tracemalloc.start()
        print(bh.ols(formula, data, threads=1).rank, tracemalloc.get_traced_memory()[1], sep="\\n")
    """
    rank, peak = map(int, printed_by(script, tmp_path))
    assert rank == 326 and peak < 100e6


def test_wide_designs_fit_in_bounded_memory_or_are_refused(tmp_path):
    script = """
        data = numbers(2500, 0) | {name: rng.integers(0, 70, 2500) for name in "ab"}
        cells = pd.DataFrame(data).groupby(["a", "b"]).y
        ids = numbers(50_000, 0) | {"id": [f"u{row}" for row in range(50_000)]}
        bh.ols("y ~ C(a) + C(b)", data)
        allow_megabytes(1500)
        fit = bh.ols("y ~ C(a) * C(b)", data)
        error = np.abs(fit.fitted() - cells.transform("mean")).max()
        print(fit.rank == cells.ngroups, error < 1e-12)
        print(refusal(bh.ols, "y ~ id", ids))
        print(refusal(bh.ols, "y ~ .", numbers(20, 9000), threads=1))
    """
    crossed, unique, wide = printed_by(script, tmp_path)
    assert crossed == "True True"
    assert "the limit is 10,000" in unique and "not enough memory" in wide


def test_a_full_disk_is_refused_and_keeps_the_old_file(tmp_path):
    script = """
        bh.ols("y ~ x0", numbers(50, 1)).save("model.json")
        fit = bh.ols("y ~ .", numbers(500, 60))
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        print(refusal(fit.save, "model.json"))
        print(refusal(bh.ols, "y ~ x0", (numbers(5000, 1) for _ in range(3)), vcov="HC1"))
        print(bh.load("model.json").nobs, *os.listdir())
    """
    saving, spooling, left = printed_by(script, tmp_path)
    assert "model.json cannot be written" in saving and "TMPDIR" in spooling
    assert left == "50 model.json"


def test_a_fork_fits_while_its_parent_is_fitting(tmp_path):
    script = """
        import signal
        data, stop = numbers(900_000, 9), threading.Event()
        fit = lambda: bh.ols("y ~ .", data, vcov="HC1", threads=2).se.values.tobytes()
        expected = fit()

        def keep_fitting():
            while not stop.is_set():
                fit()

        threading.Thread(target=keep_fitting).start()
        for _ in range(4):
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(fit() != expected)
            print(os.waitpid(child, 0)[1], flush=True)
        stop.set()
    """
    assert printed_by(script, tmp_path) == ["0"] * 4


def test_compiling_survives_a_fork_and_a_full_disk(tmp_path):
    script = """
        import signal
        os.environ["NUMBA_CACHE_DIR"] = "cache"
        from numba.core import event
        from betahat.numerics import tuning
        from betahat.numerics.kernels import vector_kernel

        class Begun(event.Listener, threading.Event):
            def on_start(self, _):
                self.set()

            def on_end(self, _):
                pass

        tuning.COMPILED_CELLS, data = 0, numbers(100, 1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        event.register("numba:compile", begun := Begun())
        threading.Thread(target=bh.ols, args=("y ~ x0", data)).start()
        begun.wait(60)
        if not (child := os.fork()):
            signal.alarm(60)
            slope = np.polyfit(data["x0"], data["y"], 1)[0]
            os._exit(int(abs(bh.ols("y ~ x0", data).coef["x0"] - slope) > 1e-12))
        print(os.waitpid(child, 0)[1])
    """
    assert printed_by(script, tmp_path) == ["0"]


def test_fits_on_many_threads_have_the_bits_of_fits_on_one():
    rng = np.random.default_rng(0)
    data = {name: rng.standard_normal(120_000) for name in "yxz"}
    data["g"] = rng.integers(0, 30, 120_000)
    formulas = ["y ~ x + z", "y ~ poly(x, 3) + C(g)", "y ~ x * z | g"] * 4

    def bits(formula):
        return bh.ols(formula, data, cluster="g").tidy().values.tobytes()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(bits, formulas)) == list(map(bits, formulas[:3])) * 4
