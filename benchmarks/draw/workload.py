"""What every kind of workload is drawn from, and what it gives."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.draw.tables import INTERFACES, MOST_TEXT_ROWS, log_uniform, pick
from benchmarks.harness import Race

MOST_CELLS = 60_000_000  # which every peer can hold in memory
SLOW_PEER_CELLS = 3_000_000  # past this, a peer that is never the fastest is left out


class Workload(NamedTuple):
    name: str
    prepare: Callable[[Path], Race]  # nothing large is made until this is called


def draw_width(rng: np.random.Generator, rows: int, most: int) -> int:
    return log_uniform(rng, 1, min(most, rows // 20, MOST_CELLS // rows) + 0.9)


def draw_interface(rng: np.random.Generator, rows: int) -> str:
    text = ("CSV", "gzip") if rows > MOST_TEXT_ROWS else ()
    return pick(rng, {name: share for name, share in INTERFACES.items() if name not in text})
