"""What only a whole process shows: imports, pipes and signals."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import betahat as bh

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")
BETAHAT = [sys.executable, "-m", "betahat"]
FIT = ["fit", "penguins.csv", "body_mass_g ~ flipper_length_mm + species"]
PIPE = subprocess.PIPE


@pytest.fixture(autouse=True)
def model(folder):
    bh.ols(FIT[2], "penguins.csv").save("model.json")


@pytest.mark.parametrize(
    "arguments",
    [
        [*FIT, "--vcov", "HC1", "--explain", "--save", "saved.json"],
        [*FIT, "--by", "island"],
        ["predict", "model.json", "penguins.csv", "--interval", "confidence"],
    ],
)
def test_a_small_job_imports_neither_pandas_nor_numba(arguments):
    command = [sys.executable, "-X", "importtime", *BETAHAT[1:], *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"pandas", "numba"}


@pytest.mark.parametrize("arguments", [FIT, ["predict", "model.json", "penguins.csv"]])
def test_a_closed_pipe_is_quiet(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*BETAHAT, *arguments], stdout=writer, stderr=PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_under_standard_output():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*BETAHAT, *FIT], stdout=full, stderr=PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr == "Error: The output cannot be written: No space left on device.\n"


def test_a_file_behind_standard_input_is_not_overwritten():
    with open("penguins.csv") as data:
        command = [*BETAHAT, "predict", "model.json", "-", "-o", "penguins.csv"]
        done = subprocess.run(command, stdin=data, capture_output=True, text=True)
    assert "would overwrite" in done.stderr


@pytest.mark.parametrize(
    "arguments, number",
    [
        (["predict", "model.json", "-", "-o", "out.csv"], signal.SIGINT),
        (["predict", "model.json", "-", "-o", "out.parquet"], signal.SIGTERM),
        (["fit", "-", FIT[2], "--vcov", "HC1", "--save", "out.json"], signal.SIGINT),
    ],
)
def test_a_signal_stops_it_quietly_and_leaves_nothing(folder, arguments, number):
    """Standard input is never closed, so only the signal can end the command."""
    header, rows = Path("penguins.csv").read_bytes().split(b"\n", 1)
    before = set(os.listdir())
    with subprocess.Popen(
        [*BETAHAT, *arguments],
        stdin=PIPE,
        stderr=PIPE,
        env=os.environ | {"TMPDIR": str(folder)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(header + b"\n" + rows * 2000)
        process.stdin.flush()
        while arguments[0] == "predict" and set(os.listdir()) == before:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        assert process.wait(60) in (-number, 128 + number) and not process.stderr.read()
    assert set(os.listdir()) == before
