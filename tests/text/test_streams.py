"""Compressed files, pipes, several files, and the limits."""

import bz2
import gzip
import io
import lzma
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest
from text_reading import read, shrink_chunks, source_of, write

from betahat.data.batch import Request
from betahat.errors import BetahatError

TEXT = b"y,x\n" + b"".join(b"%d.5,%d\n" % (i, i * i) for i in range(2000))
CLEAN = {"y": [i + 0.5 for i in range(2000)], "x": [i * i for i in range(2000)]}


def zipped(data, names=("data.csv",)):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return buffer.getvalue()


PACKERS = {
    "gz": lambda data: gzip.compress(data[:5000]) + gzip.compress(data[5000:]),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": zipped,
}


@pytest.fixture(params=["whole", "chunks"])
def either_size(request, monkeypatch):
    if request.param == "chunks":
        shrink_chunks(monkeypatch, compiled=False)


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed(tmp_path, suffix):
    packed, name = PACKERS[suffix](TEXT), f"data.csv.{suffix}"
    assert read(write(tmp_path, packed, name), ["y", "x"]) == CLEAN
    for size in (len(packed) - 3, len(packed) * 3 // 4):
        with pytest.raises(BetahatError, match=f"{name} .* truncated"):
            read(write(tmp_path, packed[:size], name), ["y", "x"])


def test_an_archive_holds_one_file(tmp_path):
    with pytest.raises(BetahatError, match=r"2 files \('a.csv', 'b.csv'\)"):
        read(write(tmp_path, zipped(TEXT, ["a.csv", "b.csv"]), "data.zip"), ["y"])


@pytest.mark.usefixtures("either_size")
def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(b"A title\n" + TEXT)))
    assert read("-", ["y", "x"]) == CLEAN
    assert not sys.stdin.buffer.closed


def test_a_pipe_is_not_used_up_to_settle_a_doubt(monkeypatch):
    shrink_chunks(monkeypatch, compiled=False)
    text = b"y;x\n" + b"1.234;1\n" * 2000 + b"0,5;1\n"
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(text)))
    with pytest.raises(BetahatError, match=r"line 2 of standard input.* decimal="):
        read("-", ["y", "x"])


def test_files_combine_by_name(tmp_path):
    paths = [
        write(tmp_path, "y,x,g\n1,2,\n", "a.csv"),
        write(tmp_path, "Title\nG;X;extra;Y\nb;2,5;0;3\n", "b.csv"),
        write(tmp_path, "y\tx\tg\n", "c.tsv"),
    ]
    assert read(paths, ["y", "x", "g"]) == {"y": [1, 3], "x": [2, 2.5], "g": [None, "b"]}
    with pytest.raises(BetahatError, match=r"no column 'x' in .*d\.csv"):
        read([*paths, write(tmp_path, "y,g\n1,a\n", "d.csv")], ["y", "x", "g"])


def test_a_changed_file_is_refused(tmp_path):
    source = source_of(write(tmp_path, TEXT), ["y"])
    write(tmp_path, TEXT + b"1,2\n")
    with pytest.raises(BetahatError, match="changed"):
        list(source.each(Request(("y",)), lambda batch: batch.size))


@pytest.mark.parametrize("before", [b"", b"y,x\n", TEXT * 150], ids=["header", "first", "late"])
def test_endless_rows_are_refused(tmp_path, before):
    with pytest.raises(BetahatError, match="limit of 2 MB"):
        read(write(tmp_path, before + b'1,"' + b"a\n" * 5_000_000), ["y", "x"])


def test_too_many_columns_are_refused(tmp_path):
    with pytest.raises(BetahatError, match="100,001 columns"):
        read(write(tmp_path, "y,x" + "," * 99_999), ["y", "x"])


def test_a_small_file_needs_neither_pandas_nor_numba(tmp_path):
    text = "y;g;d;b\n1.234,5 €;a;31.01.2024;true\nNA;NA;2024-02-01;\nTotal;;;\n"
    script = (
        "import sys; from text_reading import read;"
        "read(sys.argv[1], ['y', 'g', 'd', 'b']); read(sys.argv[1], [], ['y', 'g', 'd', 'b']);"
        "assert not {'pandas', 'numba'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, write(tmp_path, text)]
    subprocess.run(
        command, check=True, cwd=Path(__file__).parents[1] / "helpers", capture_output=True
    )


def test_a_pickled_source_holds_no_rows(tmp_path):
    source = source_of(write(tmp_path, TEXT), ["y"])
    source.kinds(["y"])
    pickled = pickle.dumps(source)
    assert b"1999.5" not in pickled
    assert list(pickle.loads(pickled).each(Request(("y",)), lambda batch: batch.size)) == [2000]


@pytest.mark.parametrize("above", [1, 150, 30_000])
def test_a_row_of_nearly_2_mb_is_read_wherever_it_lies(tmp_path, above):
    text = "x,note\n" + "1,a\n" * above + f'2,"{"word " * 390_000}"\n' + "3,b\n" * 10
    assert read(write(tmp_path, text), ["x"])["x"] == [1] * above + [2] + [3] * 10
