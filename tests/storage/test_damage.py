"""A bad file is refused by name, and a failed save leaves the old file whole."""

import base64
import copy
import errno
import json
import os
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest
from saved_models import MODELS, answers, fitted, sealed, table

import betahat as bh
from betahat.storage.document import MAX_BYTES, VERSION

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
DATA = table(60)
FIT = fitted("cluster", DATA)
ROUNDS = int(os.environ.get("BETAHAT_FUZZ_ROUNDS", "40"))
ODD = [None, True, 0, -1, 1, 3, 2**31, 2**63, 10**40, 0.0, -1.5, 1e308, 5e-324, "", "nan", "inf"]
ODD += ["x", "\x1b[2J", "\ud800", [], [0], [[]], ["x"], {}, {"a": 1}]


@pytest.fixture
def path(tmp_path):
    FIT.save(tmp_path / "model.json")
    return tmp_path / "model.json"


@pytest.mark.parametrize(
    "content",
    [b"", b"a,b\n1,2\n", b"[]", b'{"a": 1}', b'{"name": "betahat"}', b"\x80\x04\x95", b"PAR1"],
)
def test_a_foreign_file(content, path):
    path.write_bytes(content)
    with pytest.raises(bh.BetahatError, match=r"model\.json is not a saved betahat model"):
        bh.load(path)


def test_a_missing_file_a_folder_and_no_path(tmp_path):
    for given, said in [(tmp_path / "no", "No such file"), (tmp_path, "directory"), (3, "int")]:
        with pytest.raises(bh.BetahatError, match=said):
            bh.load(given)


def test_a_newer_file(path):
    path.write_text(path.read_text().replace(f'"version": {VERSION}', '"version": 99'))
    with pytest.raises(bh.BetahatError, match=r"newer betahat, in version 99.*Upgrade"):
        bh.load(path)


def test_an_edited_file(path):
    path.write_text(path.read_text().replace('"nobs": 59', '"nobs": 58'))
    with pytest.raises(bh.BetahatError, match=r"model\.json is damaged.*checksum"):
        bh.load(path)


def test_an_oversized_file_is_not_read(path):
    os.truncate(path, MAX_BYTES + 1)
    with pytest.raises(bh.BetahatError, match="larger than a saved model can be"):
        bh.load(path)


@pytest.mark.parametrize("value", ["NaN", "1e999", "9" * 5000, "[" * 100_000], ids=len)
def test_json_that_is_not_strict(value, path):
    path.write_text(path.read_text().replace('"nobs": 59', f'"nobs": {value}'))
    with pytest.raises(bh.BetahatError, match="not strict JSON"):
        bh.load(path)


def test_another_layout_of_the_same_values_loads(path):
    text = json.dumps(json.loads(path.read_text()), indent=4, sort_keys=True, ensure_ascii=False)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert bh.load(path).se.equals(FIT.se)


def test_a_formula_in_a_file_runs_no_code(path, tmp_path):
    document = json.loads(path.read_text())
    document["design"]["formula"] = f"y ~ I(open({str(tmp_path / 'ran')!r}, 'w'))"
    path.write_text(sealed(document))
    with pytest.raises(bh.BetahatError, match="cannot be loaded"):
        bh.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_fault_behind_a_good_checksum_is_named(path):
    document = json.loads(path.read_text())
    document["solution"]["whitener"]["high"]["shape"] = [10**9, 10**9]
    path.write_text(sealed(document))
    with pytest.raises(bh.BetahatError, match=r"'solution\.whitener\.high\.shape' does not agree"):
        bh.load(path)


def test_damaged_bytes_never_give_another_model(path):
    content, rng = path.read_bytes(), random.Random(0)
    for _ in range(20 * ROUNDS):
        at = rng.randrange(len(content))
        middle = rng.choice([b"", rng.randbytes(1), b"7", content[at : at + 9]])
        path.write_bytes(content[:at] + middle + rng.choice([b"", content[at + 1 :]]))
        try:
            loaded = bh.load(path)
        except bh.BetahatError as error:
            assert "model.json" in str(error)
        else:
            assert loaded.tidy().equals(FIT.tidy())


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutate(document, rng):
    everywhere = list(places(document))
    holder, key = rng.choice(everywhere)
    value, way = holder[key], rng.random()
    if key == "values" and isinstance(value, str) and value and way < 0.8:
        numbers = np.frombuffer(base64.b64decode(value)).copy()
        numbers[rng.randrange(len(numbers))] = rng.choice([0, -1, 1e308, 5e-324, np.nan, np.inf])
        holder[key] = base64.b64encode(numbers).decode()
    elif type(value) is int and way < 0.5:
        holder[key] += rng.choice([-1, 1, 1000])
    elif way < 0.15:
        del holder[key]
    elif way < 0.3:
        other, other_key = rng.choice(everywhere)
        holder[key] = copy.deepcopy(other[other_key])
    else:
        holder[key] = rng.choice(ODD)


@pytest.mark.parametrize("name", [*MODELS, "moments"])
def test_any_entry_may_be_wrong_behind_a_good_checksum(name, path):
    """The loader refuses, or gives a model that answers or refuses. Nothing else is raised."""
    saved = bh.moments("y ~ huge * g + size", DATA) if name == "moments" else fitted(name, DATA)
    saved.save(path)
    text, rng = path.read_text(), random.Random(name)
    path.write_text(sealed(json.loads(text)))  # or every round might stop at the checksum
    assert bh.load(path).nobs == saved.nobs
    for _ in range(ROUNDS):
        document = json.loads(text)
        mutate(document, rng)
        path.write_text(sealed(document))
        try:
            with warnings.catch_warnings(action="ignore"):
                loaded = bh.load(path)
                fit = (loaded + saved).fit() if name == "moments" else loaded
                answers(fit, DATA)
                fit.update(DATA)
        except bh.BetahatError:
            pass


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(bh.BetahatError, match=r"model\.json cannot be written: No space left"):
        fitted("plain", DATA).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_write_that_the_system_cuts_short_keeps_the_old_file(path):
    pytest.importorskip("resource")
    script = (
        "import resource, sys, betahat as bh; fit = bh.load(sys.argv[1]); "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)); fit.save(sys.argv[1])"
    )
    before = path.read_bytes()
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, path], capture_output=True, text=True
    )
    assert "model.json cannot be written: File too large" in done.stderr
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_follows_a_link_and_keeps_permissions(path):
    link = path.with_name("link.json")
    link.symlink_to(path)
    path.chmod(0o600)
    fitted("plain", DATA).save(link)
    assert link.is_symlink()
    assert bh.load(path).formula == "y ~ x + z"
    assert path.stat().st_mode & 0o777 == 0o600


def test_paths_that_cannot_be_written(tmp_path):
    for given in (tmp_path, tmp_path / "no" / "model.json", "", None):
        with pytest.raises(bh.BetahatError):
            FIT.save(given)
    assert not list(tmp_path.iterdir())
