"""A fit leaves its process as it found it, and bears with the settings that it finds."""

import os
import signal
import subprocess
import sys
import textwrap
import threading

import polars as pl
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import betahat as bh
from betahat import cli
from betahat.sources.threads import ordered_map

DATA = {"x": [1.0, 2, 3, 5], "y": [1.0, 3, 2, 7]}


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def run(script, folder, **environment):
    path = folder / "script.py"
    path.write_text(textwrap.dedent(script))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | environment
    return subprocess.check_output([sys.executable, path], env=environment, text=True).split()


def test_a_damaged_kernel_cache_is_rebuilt(tmp_path):
    script = """
        from pathlib import Path
        from betahat.numerics.compiling import kernel

        def fresh():
            def twice(x):
                return 2 * x

            compiled = kernel(twice)
            print(compiled(4), sum(compiled.stats.cache_hits.values()), sep=",")

        def flipped(data):
            at = data.index(b"ELF")
            return data[: at + 64] + bytes(64) + data[at + 128 :]

        fresh()
        for pattern, damage in [
            ("*.nbi", lambda data: b""),
            ("*.nbi", lambda data: data[:60]),
            ("*.nbc", lambda data: data[:200]),
            ("*.nbc", flipped),
        ]:
            for path in Path(__file__).parent.rglob(pattern):
                path.write_bytes(damage(path.read_bytes()))
            fresh()
            fresh()
    """
    assert run(script, tmp_path) == ["8,0", *["8,0", "8,1"] * 4]


def test_kernels_run_where_numba_is_disabled_for_the_users_code(tmp_path):
    script = """
        import numba, numpy as np, betahat as bh
        from betahat.numerics import tuning

        tuning.COMPILED_CELLS = 0
        x = np.arange(100.0)
        print(bh.ols(X=x, y=3 * x + x % 2).coef.iloc[1].round(2))
        print(type(numba.njit(lambda: 0)).__name__)
    """
    assert run(script, tmp_path, NUMBA_DISABLE_JIT="1") == ["3.0", "function"]


def test_overlapping_passes_restore_blas_whichever_ends_first():
    before, first_in, second_in = blas_threads(), threading.Event(), threading.Event()
    first_out, done = threading.Event(), threading.Event()

    def first():
        for _ in ordered_map(int, range(3), 2):
            first_in.set()
            second_in.wait(30)
        first_out.set()
        done.wait(30)  # its thread lives on, as in a server's pool

    thread = threading.Thread(target=first)
    thread.start()
    first_in.wait(30)
    for _ in ordered_map(int, range(3), 2):
        second_in.set()
        first_out.wait(30)
        during = blas_threads()
    after = blas_threads()
    with threadpool_limits(1):
        limited = blas_threads()
    done.set()
    thread.join()
    assert (min(during), after, max(limited)) == (1, before, 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_pass_has_all_of_blas():
    before = blas_threads()
    for _ in ordered_map(int, range(2), 1):
        if not (child := os.fork()):
            os._exit(blas_threads() != before)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_finds_no_idle_thread_and_both_sides_go_on(tmp_path):
    script = """
        import os, threading, time
        from betahat.sources.threads import ordered_map

        def threads_in_a_pass():
            idents = ordered_map(lambda _: time.sleep(0.02) or threading.get_ident(), range(9), 2)
            return len(set(idents))

        threads_in_a_pass()
        if not (child := os.fork()):
            os._exit(threads_in_a_pass())
        print(threading.active_count(), os.waitpid(child, 0)[1] >> 8, threads_in_a_pass())
    """
    assert run(script, tmp_path) == ["1", "2", "2"]


def test_a_lone_pass_hands_the_limit_on_to_one_that_outlasts_it(tmp_path):
    script = """
        import numpy
        from threadpoolctl import threadpool_info
        from betahat.sources.threads import ordered_map

        def blas():
            return max(pool["num_threads"] for pool in threadpool_info())

        before, first, second = blas(), ordered_map(int, range(3), 2), ordered_map(int, range(3), 2)
        next(first), next(second), list(first)
        print(blas(), len(list(second)), blas() == before)
    """
    assert run(script, tmp_path) == ["1", "2", "True"]


@pytest.mark.parametrize(
    ("asked", "cores"), [("", 8), ("3", 3), ("2,4", 2), ("64", 8), ("0", 8), ("many", 8)]
)
def test_cores_follow_the_quota_and_omp_num_threads(tmp_path, asked, cores):
    script = """
        import joblib
        from betahat.sources.threads import available_cores

        joblib.cpu_count = lambda: 8
        print(available_cores())
    """
    assert run(script, tmp_path, OMP_NUM_THREADS=asked) == [str(cores)]


def test_compiling_is_announced_to_a_terminal_and_only_while_it_lasts(tmp_path):
    script = """
        import io, sys
        from betahat.numerics.compiling import kernel

        def said(terminal, number):
            def twice(x):
                return 2 * x

            sys.stderr = io.StringIO()
            sys.stderr.isatty = lambda: terminal
            kernel(twice)(number)
            shown = sys.stderr.getvalue()
            print("compiling" in shown, shown.endswith(" \\r"), sep=",")

        said(True, 1), said(True, 1), said(False, 1.5)
    """
    assert run(script, tmp_path) == ["True,True", "False,False", "False,False"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_a_closed_terminal_leaves_no_temporary_file(tmp_path):
    script = """
        import signal, sys, time
        from betahat.cli.signals import stop_on_signals
        from betahat.files import replacing

        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        stop_on_signals()
        with replacing(sys.argv[1]):
            print(flush=True)
            time.sleep(60)
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "out.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(list(tmp_path.iterdir())) == 1
        process.send_signal(signal.SIGHUP)
    assert process.returncode in (-signal.SIGHUP, 128 + signal.SIGHUP)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("version", "lazy"), [("1.1.0", False), ("1.33.1", True)])
def test_an_old_polars_is_refused_with_the_version_needed(monkeypatch, version, lazy):
    frame = pl.DataFrame(DATA).cast({"x": pl.Int16})  # plain floats need no Arrow
    monkeypatch.setattr(pl, "__version__", version)
    with pytest.raises(bh.BetahatError, match=rf"needs polars 1\.\d+ or later.*{version}"):
        bh.ols("y ~ x", frame.lazy() if lazy else frame)


@pytest.mark.parametrize("name", ["r.docx", "r.PDF", "r.md"])
def test_a_report_is_not_written_under_another_formats_name(tmp_path, capsys, name):
    with pytest.raises(bh.BetahatError, match=r"r\.html"):
        bh.ols("y ~ x", DATA).report(tmp_path / name)
    assert cli.run(["fit", "unread.csv", "y ~ x", "--report", str(tmp_path / name)]) == 1
    assert "HTML" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
