"""What the values show of how each column was rounded when it was stored.

The values decide, and not their type, since float32 data is often held in float64. A column was
rounded to float32 if every value fits in 24 bits, and some need all 24 in a way that exact data
would not: as a fine fraction, or at two different powers of two. So counts, years and their powers,
halves and epoch seconds at midnight are all exact.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.data.rows import Rows
from betahat.data.structure import Structure
from betahat.numerics import tolerances, tuning
from betahat.numerics.device import HOST, Host
from betahat.numerics.strip import Strip
from betahat.numerics.working_rows import WorkingRows

# The rows of `marks`. Of values that need exactly 24 bits, the last two have the largest size and
# the inverse of the smallest, each down to a power of two. All are 0 until a value shows otherwise.
_LONGER, _FRACTIONAL, _LARGEST, _FINEST, MARKS = range(5)
_FINE = 2.0**20  # below this, the 24th bit is a sixteenth or less
_SMALL = 2.0**23  # an integer below this needs fewer than 24 bits
_SEVEN_DIGITS = 1e6  # above this, a value of seven digits has no fraction
_PRINTED = 1e-14  # how far a float32 moves when it is printed to 15 digits
_SAMPLE, _GLANCE = 128, 4  # rows


@dataclass(frozen=True, slots=True)
class Precision:
    marks: np.ndarray  # MARKS x numeric columns
    log_sizes: np.ndarray  # of each column: about the mean of log |x|, where x is not 0
    counts: np.ndarray  # about how many rows that is a mean of

    @staticmethod
    @np.errstate(all="ignore")
    def of(rows: Rows, structure: Structure) -> "Precision":
        """A sample of the rows settles most columns, and only the others are read whole."""
        width = len(structure.numerics)
        marks = np.zeros((MARKS, width))
        if not rows.size:
            return Precision(marks, np.zeros(width), np.zeros(width))
        compiled = tuning.worth_compiling(None, rows.size, width)
        working, step = rows.working(np.zeros(width), None, compiled), rows.size // _SAMPLE | 1
        sizes = np.abs(working.device.fetch(working.unshifted(slice(0, rows.size, step))))
        zero = sizes == 0
        counts = sizes.shape[1] - np.add.reduce(zero, 1)
        log_sizes = np.add.reduce(np.log(sizes + zero), 1) / np.maximum(counts, 1)

        stored = _by_column(working, lambda strip: _is_floating(strip, working.device.xp))
        stored[list(structure.computed)] = stored[width - structure.responses :] = False
        first = sizes[stored, :_GLANCE]
        if (~_fits(first, 24) & (first % 1 > 0) & (first < _SEVEN_DIGITS)).any(1).all():
            marks[_LONGER] = marks[_FRACTIONAL] = stored  # as in most data
        else:
            marks[:, stored] = _marked(marks[:, stored], sizes[stored], HOST)
            if step > 1:
                _mark_unsettled(marks, stored, working)
        return Precision(marks, log_sizes, counts * float(step))

    def merge(self, later: "Precision") -> "Precision":
        counts = self.counts + later.counts
        logs = self.log_sizes * self.counts + later.log_sizes * later.counts
        return Precision(np.maximum(self.marks, later.marks), logs / counts.clip(1), counts)

    def narrowed(self, columns: np.ndarray) -> "Precision":
        """Of some of the numeric columns."""
        return Precision(self.marks[:, columns], self.log_sizes[columns], self.counts[columns])

    def loadings(self, structure: Structure) -> np.ndarray:
        """For `tolerances.storage_bound`: 4 x numeric columns, two rows for each of its uses."""
        rules = (
            (_is_single(self.marks), tolerances.SINGLE_ROUNDING),
            (self.marks[_FRACTIONAL] > 0, tolerances.SEVEN_DIGIT_ROUNDING),
        )
        inputs, loadings = list(structure.inputs), np.zeros((2, 2, self.marks.shape[1]))
        for (free, tied), (rounded, rounding) in zip(loadings, rules, strict=True):
            free[rounded] = rounding**2
            tied[inputs], free[inputs] = free[inputs], 0
            tied[list(structure.computed)] = -((tolerances.OUTWEIGHED * rounding) ** 2)
        return loadings.reshape(4, -1)


def _is_floating(strip: Strip, xp: Any) -> bool:
    dtype = strip.high.dtype
    floating = dtype.kind == "f" if xp is np else xp.isdtype(dtype, "real floating")  # it is slow
    return strip.low is None and bool(floating)


def _is_single(marks: np.ndarray) -> np.ndarray:
    largest, finest = marks[_LARGEST], marks[_FINEST]
    return (marks[_LONGER] == 0) & ((finest > 1 / _FINE) | (largest * finest > 1))


def _by_column(working: WorkingRows, of: Callable[[Strip], bool]) -> np.ndarray:
    widths = [1, *(strip.high.shape[1] for strip in working.strips)]
    return np.array([False, *map(of, working.strips)]).repeat(widths)


def _mark_unsettled(marks: np.ndarray, stored: np.ndarray, working: WorkingRows) -> None:
    """Read every row of the columns whose marks could still change what is concluded."""
    device, xp = working.device, working.device.xp
    narrow = _by_column(working, lambda strip: strip.high.dtype == xp.float32)
    known = (marks[_LONGER] > 0) | (narrow & _is_single(marks))
    unsettled = stored & ~(known & (marks[_FRACTIONAL] > 0))
    for columns, alone in _strips_with(unsettled, working):
        chosen = unsettled[columns]
        if working.compiled and not marks[:, columns[chosen]].any(0).all():
            from betahat.numerics.kernels.row_kernel import holds_small_integers

            chosen &= ~holds_small_integers(alone, _SMALL)  # those would add no mark
        own, positions = columns[chosen], device.put(1 + np.flatnonzero(chosen))
        for piece in alone.pieces() if len(own) else ():
            sizes = xp.abs(xp.take(alone.unshifted(piece), positions, axis=0))
            marks[:, own] = _marked(marks[:, own], sizes, device)


def _strips_with(
    chosen: np.ndarray, working: WorkingRows
) -> Iterator[tuple[np.ndarray, WorkingRows]]:
    """Of each strip, its columns from the first chosen one to the last, and their rows."""
    first = 1
    for strip in working.strips if chosen.any() else ():
        if len(own := np.flatnonzero(chosen[first : first + strip.high.shape[1]])):
            start, stop = int(own[0]), int(own[-1]) + 1
            part, shift = Strip(strip.high[:, start:stop]), np.zeros(1 + stop - start)
            yield first + np.arange(start, stop), replace(working, strips=(part,), shift=shift)
        first += strip.high.shape[1]


def _marked(marks: np.ndarray, sizes: Any, device: Host) -> np.ndarray:
    """The marks, changed in place by what these absolute values show, columns x rows."""
    xp, fetch = device.xp, device.fetch
    if not marks[_FRACTIONAL].all():
        fractional = xp.round(sizes) != sizes
        if not xp.any(fractional) and xp.max(sizes) < _SMALL:
            return marks
        marks[_FRACTIONAL, fetch(xp.any(fractional & (sizes < _SEVEN_DIGITS), axis=1))] = 1
    if not marks[_LONGER].all():
        marks[_LONGER, ~fetch(xp.all(_fits(sizes, 24), axis=1))] = 1
    if ((marks[_LONGER] > 0) | _is_single(marks)).all():
        return marks
    full = xp.where(_fits(sizes, 23), xp.zeros_like(sizes), sizes)
    largest = fetch(xp.max(full, axis=1))
    if (some := (largest > 0) & (marks[_LONGER] == 0)).any():
        smallest = fetch(xp.min(xp.where(full > 0, full, xp.full_like(full, np.inf)), axis=1))
        powers = np.exp2(np.floor(np.log2([largest[some], smallest[some]])).clip(-500, 500))
        marks[_LARGEST:, some] = np.maximum(marks[_LARGEST:, some], [powers[0], 1 / powers[1]])
    return marks


def _fits(sizes: Any, bits: int) -> Any:
    """Whether each needs no more than so many bits, by Veltkamp's split."""
    scaled = sizes * (2.0 ** (53 - bits) + 1)
    return abs(scaled - (scaled - sizes) - sizes) <= _PRINTED * sizes
