"""Streams are batched evenly, and a later pass sees the rows of the first or is refused."""

import errno
import io
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from source_helpers import BATCHES, batches, labels_of, numbers_of, plain, values_of

from betahat import BetahatError
from betahat.data.batch import Request
from betahat.numerics import tuning
from betahat.sources import as_source

X = Request(("x",))


def frames(sizes):
    start = 0
    for size in sizes:
        yield {"x": np.arange(start, start + size)}
        start += size


@pytest.mark.parametrize("sizes", [[600_000], [1_000] * 600, [0, 1, 599_998, 0, 1]])
@pytest.mark.parametrize("container", [list, iter])
def test_frame_sizes_do_not_change_batches(sizes, container):
    parts = batches(container(frames(sizes)), "x")
    assert [part.size for part in parts] == [262_144, 262_144, 75_712]
    assert (np.concatenate([part.values["x"] for part in parts]) == np.arange(600_000)).all()


@pytest.mark.parametrize(
    "make", [dict, pa.table, pl.DataFrame, lambda d: pd.DataFrame(d, copy=False)]
)
def test_a_refilled_buffer_corrupts_nothing(make):
    def refill():
        buffer = np.empty(100_000)
        for value in range(12):
            buffer[:] = value
            yield make({"x": buffer})

    assert (numbers_of(refill(), "x") == np.repeat(np.arange(12), 100_000)).all()


def test_a_stream_holds_few_frames():
    alive, most = weakref.WeakValueDictionary(), 0

    def produce():
        nonlocal most
        for number in range(40):
            alive[number] = array = np.zeros(262_144)
            most = max(most, len(alive))
            yield {"x": array}

    assert sum(as_source(produce(), threads=2).each(X, lambda batch: batch.size)) == 40 * 262_144
    assert most <= 3


def test_frames_of_different_libraries_combine_by_name():
    parts = [
        pd.DataFrame({"x": [1], "g": [np.nan]}),
        pl.DataFrame({"g": ["a"], "x": [2.5]}),
        pa.table({"x": [True], "g": [None]}),
        {"x": [None], "g": pd.Categorical(["b"])},
    ]
    assert values_of(parts, "x") == [1, 2.5, 1, None]
    assert values_of(parts, "g") == labels_of(iter(parts), "g") == [None, "a", None, "b"]
    with pytest.raises(BetahatError, match=r"'g' holds text at row 0 of frame 1.*all missing"):
        values_of(iter(parts), "g")
    with pytest.raises(BetahatError, match="no column 'g' in frame 4"):
        values_of([*parts, {"x": [1]}], "g")


def test_a_spent_stream_is_refused():
    for stream in (frames([3]), pa.table({"x": [0, 1, 2]}).to_reader()):
        source = as_source(stream)
        assert not source.replayable
        assert plain(source.run(X, BATCHES)[0].values["x"]) == [0, 1, 2]
        with pytest.raises(BetahatError, match="only once"):
            source.run(X, BATCHES)
        with pytest.raises(BetahatError, match="used before"):
            values_of(stream, "x")


def test_a_kept_stream_replays_from_a_file_with_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    stream = ({**part, "g": part["x"] // 1000, "z": part["x"]} for part in frames([200_000] * 3))
    request = Request(("x",), ("g",))
    source = as_source(stream).find(["x", "g"]).kept(request)
    assert source.replayable
    assert not source.run(X, BATCHES)[0].labels
    for _ in range(2):
        parts = source.run(request, BATCHES)
        assert (np.concatenate([part.values["x"] for part in parts]) == np.arange(600_000)).all()
        assert plain(parts[2].labels["g"]) == (parts[2].values["x"] // 1000).tolist()
    assert source.rows == 600_000
    assert not list(tmp_path.iterdir())
    with pytest.raises(BetahatError, match="only once"):
        source.find(["z"]).run(Request(("z",)), BATCHES)


def test_a_full_disk_is_explained(monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    file = Full()
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: file)
    with pytest.raises(BetahatError, match=r"No space left.*TMPDIR"):
        as_source(frames([3])).kept(X).run(X, BATCHES)
    assert file.closed


def test_lazy_frame_runs_only_the_columns_needed():
    query = pl.LazyFrame({"^x$": np.arange(300_000), "word": "a"})
    query = query.with_columns(broken=pl.col("word").cast(int)).filter(pl.nth(0) % 10 > 0)
    assert values_of(query, "^x$") == [row for row in range(300_000) if row % 10]
    assert values_of(query.head(0), "word") == []
    with pytest.raises(BetahatError, match="polars cannot run"):
        values_of(query, "broken")


@pytest.mark.parametrize(
    ("rows", "change"),
    [
        (100, lambda x: x.put(51, -1)),
        (100_000, lambda x: x.put(51, -1)),
        (100_000, np.random.default_rng(0).shuffle),
        (1_000_000, lambda x: np.add(x, 1, out=x)),
    ],
)
@pytest.mark.parametrize("container", [lambda frame: frame, lambda frame: [frame]])
def test_changed_arrays_are_refused(rows, change, container):
    x = np.arange(rows, dtype=float)
    source = as_source(container({"x": x, **dict.fromkeys("abcdefghij", x.copy())}))
    source.run(X, BATCHES)
    source.run(Request(tuple("xabcdefghij")), BATCHES)
    change(x)
    with pytest.raises(BetahatError, match="'x' has other values"):
        source.run(X, BATCHES)


def test_changed_text_is_refused():
    g = np.array(["a", "b", "a"], object)
    source = as_source({"g": g})
    source.run(Request(labels=("g",)), BATCHES)
    g[1] = "c"
    with pytest.raises(BetahatError, match="'g' has other values"):
        source.run(Request(labels=("g",)), BATCHES)


@pytest.mark.parametrize("make", [pd.DataFrame, dict])
def test_later_assignment_does_not_reach_the_source(make):
    data = make({"x": np.array([1.0, 2.0]), "late": np.array([3, 4])})
    source = as_source(data)
    source.run(X, BATCHES)
    data["x"] = data["x"] * 10
    del data["late"]
    (batch,) = source.run(Request(("x", "late")), BATCHES)
    assert (plain(batch.values["x"]), plain(batch.values["late"])) == ([1, 2], [3, 4])


def test_pickling_drops_only_what_cannot_travel(tmp_path):
    frame = pd.DataFrame({"x": pd.array([0, 1], "Int64")})
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (frame, [frame], pl.from_pandas(frame), pa.table(frame), tmp_path):
        source = as_source(data)
        source.run(X, BATCHES)
        assert values_of(pickle.loads(pickle.dumps(source)), "x") == [0, 1]
    for source in (as_source(frames([2])), as_source(frames([2])).kept(X)):
        source.run(X, BATCHES)
        with pytest.raises(BetahatError, match="leaves behind"):
            values_of(pickle.loads(pickle.dumps(source)), "x")


def test_failed_passes_leave_no_work_running_and_share_their_threads():
    running, used = set(), set()

    def fail(batch):
        running.add(batch.start)
        used.add(threading.current_thread())
        time.sleep(0.01 if batch.start else 0.002)
        running.remove(batch.start)
        raise ZeroDivisionError

    for _ in range(4):
        with pytest.raises(ZeroDivisionError):
            list(as_source({"x": np.zeros(2_000_000)}, threads=3).each(X, fail))
        assert not running
    assert len(used) <= 3


@pytest.mark.parametrize(
    ("option", "terminal", "patience", "shown"),
    [
        (None, True, 0, True),
        (None, True, 60, False),
        (None, False, 0, False),
        (True, False, 60, True),
        (False, True, 0, False),
    ],
)
def test_progress_is_shown_on_long_watched_work(
    capsys, monkeypatch, option, terminal, patience, shown
):
    monkeypatch.setattr(tuning, "SECONDS_BEFORE_PROGRESS", patience)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(tuning, "THREADED_CELLS", 0)
    batches({"x": np.zeros(400_000)}, "x", progress=option)
    out, err = capsys.readouterr()
    assert not out
    assert ("200,000 rows, 50%, 0:0" in err) if shown else not err


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_interrupt_stops_an_endless_stream_and_leaves_no_file(tmp_path):
    script = """
import signal, sys, tempfile, time, numpy as np
from betahat.data.batch import Request
from betahat.sources import as_source
signal.signal(signal.SIGINT, signal.default_int_handler)
tempfile.tempdir, request = sys.argv[1], Request(("x",))
source = as_source(iter(lambda: {"x": np.zeros(300_000, "i1")}, None)).kept(request)
for _ in source.each(request, lambda batch: time.sleep(0.05)):
    print(flush=True)
"""
    command = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert not list(tmp_path.iterdir())
