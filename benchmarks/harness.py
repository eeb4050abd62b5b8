"""Runs one case: checks that the answers agree, then times each contender in turn."""

import gc
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

Call = Callable[[], Any]

_ROUNDS = 5
_SECONDS_EACH = 3.0  # a contender stops repeating once it has used this much
_SECONDS_ONCE = 15.0  # a peer whose first call takes longer is not called again
_SETTLE = 0.15  # lets the last contender's worker threads stop spinning


@dataclass
class Race:
    """Each call returns numbers. A peer's must match as many of ours as it gives, from the first.

    A peer imports its library inside its call, so that the memory figure is betahat's own, and so
    that one that is not installed can be left out. It returns None if it has nothing to compare.
    """

    ours: Call
    peers: dict[str, Call]
    rtol: float = 1e-6  # of the largest number compared


@dataclass
class Case:
    name: str
    prepare: Callable[[Path], Race]  # given a scratch folder
    targets: dict[str, float] = field(default_factory=dict)  # by peer; "fastest" is any peer


def spell(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _memory(call: Call) -> tuple[Any, float, float]:
    """The result, and the megabytes that the call added and that the process peaked at."""
    process, done = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.001):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = call()
    finally:
        done.set()
        watcher.join()
    return result, (peak - before) / 1e6, peak / 1e6


def _load_libraries() -> None:
    import betahat

    X = np.random.default_rng(0).normal(size=(1_000_000, 8))
    assert betahat.ols(X=X, y=X[:, 0] ** 2).pvalue.notna().all()


def _seconds(call: Call, estimate: float) -> float:
    """The best of enough calls to fill about a tenth of a second, or of three."""
    best = np.inf
    for _ in range(1 if estimate > 0.5 else max(3, int(0.1 / estimate))):
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
    return best


def _flat(result: Any) -> np.ndarray:
    parts = result if isinstance(result, tuple) else (result,)
    return np.concatenate([np.asarray(part, float).ravel() for part in parts])


def _in_order_of(ours: Any, theirs: Any) -> Any:
    """Libraries order terms differently, so Series with the same labels are matched by label."""
    if isinstance(ours, tuple) and isinstance(theirs, tuple) and len(ours) == len(theirs):
        return tuple(map(_in_order_of, ours, theirs))
    labelled = isinstance(ours, pd.Series) and isinstance(theirs, pd.Series)
    return theirs[ours.index] if labelled and set(ours.index) == set(theirs.index) else theirs


def run(case: Case, folder: Path) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    _load_libraries()
    race = case.prepare(folder)
    gc.collect()
    answer, added, peak = _memory(race.ours)
    return compare(race, answer, _ROUNDS) | {"added": added, "peak": peak}


def compare(race: Race, answer: Any, rounds: int) -> dict[str, Any]:
    """Each contender's best time, and the peers that disagree with betahat's `answer`."""
    best, used = defaultdict(lambda: np.inf), defaultdict(float)
    ours, calls, disagree = _flat(answer), {"betahat": race.ours}, []
    for name, call in race.peers.items():
        start = time.perf_counter()
        try:
            result = call()
        except ModuleNotFoundError:
            continue
        if (seconds := time.perf_counter() - start) > _SECONDS_ONCE:
            best[name] = used[name] = seconds
        calls[name] = call
        if result is not None:
            theirs = _flat(_in_order_of(answer, result))
            tolerance = race.rtol * np.nanmax(np.abs(theirs))
            if not np.allclose(ours[: len(theirs)], theirs, 0, tolerance, equal_nan=True):
                disagree.append(name)
    for _ in range(rounds):
        for name, call in calls.items():
            if used[name] < _SECONDS_EACH:
                time.sleep(_SETTLE)
                start = time.perf_counter()
                best[name] = min(best[name], _seconds(call, best[name]))
                used[name] += time.perf_counter() - start
    return {"seconds": dict(best), "disagree": disagree}
