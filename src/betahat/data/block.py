"""A batch as a design sees it: numbers, codes and weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels
from betahat.numerics.device import HOST, Host
from betahat.numerics.strip import Strip


@dataclass(slots=True)
class Block:
    """One entry per row of the batch, incomplete rows included.

    NaN and the code -1 mean missing. A value that is undefined though its inputs are present,
    such as log(-1) or 0 / 0, is infinite, so that it is refused and not dropped.
    """

    size: int
    strips: tuple[Strip, ...]  # Structure.numerics after the constant; no responses in prediction
    factors: tuple[Labels, ...]  # one for each of Structure.factors
    where: Callable[[int], str]
    weights: np.ndarray | None = None  # float64
    frequency: np.ndarray | None = None  # float64
    offset: np.ndarray | None = None  # float64; already taken off the responses
    labels: Mapping[str, Labels] = field(default_factory=dict)  # of effects and labelled roles
    effect_codes: np.ndarray | None = None  # of demeaned rows: their levels, effects x rows
    time: np.ndarray | None = None  # numbers or datetime64
    slopes: tuple[Strip, ...] = ()  # a column for each of Design.slopes
    coords: tuple[np.ndarray, ...] = ()
    excluded: Mapping[str, np.ndarray] = field(default_factory=dict)  # reason: rows to leave out
    outside: np.ndarray | None = None  # rows that `subset` leaves out, whatever they hold
    batch: Batch | None = None  # the columns that a formula made it from, for plotting against
    device: Host = HOST  # where the strips, weights and frequencies are
    left_out: Mapping[str, int] = field(default_factory=dict)  # by the reader, as in `Batch`
