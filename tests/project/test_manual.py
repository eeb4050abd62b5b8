"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import betahat as bh

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "page.py").write_text("\n".join(examples(page)))
    monkeypatch.setenv("MPLBACKEND", "agg")
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_shows_the_real_summary_and_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    fit = bh.ols("body_mass_g ~ flipper_length_mm + species", ROOT / "examples" / "penguins.csv")
    assert fit.summary() in readme
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text()
    public = [*bh.__all__, *(name for name in dir(bh.Fit) if name[0] != "_" and name != "model")]
    assert [name for name in public if not re.search(rf"[`.]{name}[`(]", reference)] == []
