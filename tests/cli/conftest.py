import io
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from betahat.cli import run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, which holds penguins.csv."""
    shutil.copy(Path(__file__).parents[2] / "examples/penguins.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def betahat(capsys, monkeypatch):
    """Runs the command in this process, and checks its exit status."""

    def call(*arguments, status=0, stdin=None):
        if stdin is not None:
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            returned = run([str(argument) for argument in arguments])
        except SystemExit as stop:
            returned = stop.code
        out, err = capsys.readouterr()
        assert returned == status, err
        return SimpleNamespace(out=out, err=err)

    return call
