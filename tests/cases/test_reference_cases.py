"""Fits whose answers are known: R's on real data, exact ones on traps, and NIST's certified ones.

A case.json has a formula, options, and what to expect. Its data lies beside it, or in the package
that it names. null stands for NaN, and `error_mentions` for a refusal with those words. A case may
have a `call` in place of a formula, and then expects values of expressions in its `result`.
"""

import importlib
import json
import math
from pathlib import Path

import pandas as pd
import pytest

import betahat as bh

HERE = Path(__file__).parent
NIST = HERE.parents[2] / "shared" / "cases" / "nist"
ATTRIBUTES = {"p": "pvalue", "f": "fstat"}

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


def cases(folder):
    return [
        pytest.param(file.parent, id=file.parent.name) for file in sorted(folder.glob("*/*.json"))
    ]


def assert_agrees(got, want, case, what):
    if want is None:
        assert math.isnan(got), what
    elif want == 0:
        assert abs(got) <= case.get("atol", 1e-300), what
    else:
        # A tail probability magnifies the error of its statistic by about -2 log p.
        growth = max(1, -2 * math.log(want)) if what[0] == "p" or "pvalue" in what[0] else 1
        assert got == pytest.approx(want, rel=case["rtol"] * growth, abs=0), what


def outcome(call, expect):
    """The call's result, or None after the refusal that was expected."""
    if "error_mentions" not in expect:
        return call()
    with pytest.raises(bh.BetahatError) as refusal:
        call()
    assert [word for word in expect["error_mentions"] if word not in str(refusal.value)] == []
    return None


def check(folder, data):
    case = json.loads((folder / "case.json").read_text())
    if data is None:
        data = importlib.import_module(case["data"]["package"]).data(*case["data"]["args"])
    options = {key: case[key] for key in ("weights", "vcov", "cluster", "lags") if key in case}
    if "call" in case:
        fit = eval(case["call"], {"bh": bh, "data": data})
    else:
        fit = outcome(lambda: bh.ols(case["formula"], data, **options), case["expect"])
    if fit is None:
        return
    for key, want in case["expect"].items():
        got = (
            eval(key, {"result": fit}) if "call" in case else getattr(fit, ATTRIBUTES.get(key, key))
        )
        if isinstance(want, dict):
            assert set(got.index) == set(want)
            for term, value in want.items():
                assert_agrees(got[term], value, case, (key, term))
        else:
            assert_agrees(got, want, case, (key,))
    if new := case.get("predict"):
        values = outcome(lambda: fit.predict(folder / new["data"]), new["expect"])
        if values is not None:
            for row, (got, want) in enumerate(zip(values, new["expect"]["values"], strict=True)):
                assert_agrees(got, want, case, ("row", row))


def stored(folder, form):
    (path,) = folder.glob("data.*")
    if form == "path":
        return path
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)


@pytest.mark.parametrize(
    "folder", cases(HERE / "golden") + cases(HERE / "answers") + cases(HERE / "panels")
)
def test_matches_r(folder):
    check(folder, None)


@pytest.mark.parametrize("form", ["path", "frame"])
@pytest.mark.parametrize("folder", cases(HERE / "traps"))
def test_avoids_the_trap(folder, form):
    check(folder, stored(folder, form))


NO_NIST = pytest.param(None, marks=pytest.mark.skip(reason=f"NIST's data sets are not in {NIST}"))


@pytest.mark.parametrize("form", ["path", "frame"])
@pytest.mark.parametrize("folder", cases(NIST) or [NO_NIST])
def test_matches_nist(folder, form):
    check(folder, stored(folder, form))
