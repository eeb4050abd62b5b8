"""Elimination of many small cross-product matrices, side by side.

This is `numerics.elimination` under the rules of `numerics.solve`, with no branch on any value, so
that each system can have a lane of a vector. It runs as it is on NumPy arrays, and is compiled.

Row j of `work` is column j's row of the matrix, its value at two points, and then the combination
of columns that it stands for. The first point is the origin of the unshifted columns, where a
combination's value is its intercept. The second is a row to predict.
"""

import math
from typing import Any

from betahat.numerics.arithmetic import UNIT, if_above
from betahat.numerics.batched.records import (
    CENTRED,
    COEFFICIENTS,
    DUPLICATES,
    ERROR,
    EXPLAINED,
    PREDICTION,
    RANK,
    RSS,
)
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import ALIAS_TOLERANCE
from betahat.numerics.solve import NEAR_DUPLICATE

ROUNDING = 1e-30  # of the sums and their elimination, against the product of two columns' norms
_RESOLUTION = math.sqrt(2 * ROUNDING)

# Rows of `notes`, which has an entry for each column. The caller fills the first two.
SHIFT, SYSTEM, _SHIFTED, _UNCENTRED, _CENTRED, _VARIANCE, _UNDEFINED, _AHEAD, NOTES = range(9)
# The entries of SYSTEM. LACKS_LEVEL is 1 where a factor's reference level is absent. Dropping the
# aliased term would then change what the others mean, so none in the relation has a coefficient.
NOBS, LACKS_LEVEL = range(2)


def sweep(work: Any, notes: Any, report: Any, shape: Any) -> None:
    """The caller fills the upper triangle of `work`, and column `width` with the row to predict."""
    first, stop, width = shape
    nobs, weight = notes[SYSTEM, NOBS], work[0, 0].high
    zero = nobs * 0.0
    centred, magnification = _measure(work, notes, shape, zero)
    _begin(work, notes, shape, zero)
    rank = duplicates = broken = zero
    for j in range(first, stop):
        remainder = work[j, j].high
        bound = _bound(work, notes, shape, j, _UNCENTRED)
        kept = if_above(remainder, bound * bound, 1.0, 0.0)
        inverse = Double(kept, zero) / (work[j, j] * kept + (1.0 - kept))
        for i in range(j + 1, width):
            subtract_multiple(work, i, j, i, width + 3 + j, work[j, i] * inverse)

        reach, nearest = zero, NEAR_DUPLICATE * notes[_CENTRED, j]
        for i in range(first, j + 1):
            original, shifted = _original(work, shape, j, i), work[j, width + 2 + i].high
            scaled = shifted * notes[_SHIFTED, i]
            involved = if_above(original * original, bound * bound * notes[_VARIANCE, i], 1.0, 0.0)
            involved = involved * notes[SYSTEM, LACKS_LEVEL] if i < j else zero + 1.0
            notes[_UNDEFINED, i] = notes[_UNDEFINED, i] + (1.0 - kept) * involved
            notes[_VARIANCE, i] = notes[_VARIANCE, i] + original * original * inverse.high
            magnification = magnification + scaled * scaled * inverse.high
            reach = reach + abs(shifted * notes[_AHEAD, i])
        # A row that breaks the relation of an aliased column has no prediction.
        tolerance = 100.0 * bound * (nobs / weight) ** 0.5 + 1e-13 * reach
        broken = broken + if_above(abs(work[j, width].high), tolerance, 1.0 - kept, 0.0)
        duplicates = duplicates + if_above(remainder, nearest * nearest, 0.0, kept)
        rank = rank + kept

    for j in range(stop, width):
        row = j - stop
        report[row, RANK], report[row, CENTRED], report[row, DUPLICATES] = rank, centred, duplicates
        report[row, PREDICTION] = if_above(broken, 0.0, math.nan, 0.0 - work[j, width].high)
        _report(work, notes, report, shape, j, magnification)


def subtract_multiple(work: Any, target: int, source: int, start: int, stop: int, by: Any) -> None:
    """One row operation. Compiled code has a loop in its place."""
    work[target, start:stop] = work[target, start:stop] - work[source, start:stop] * by


def _measure(work: Any, notes: Any, shape: Any, zero: Any) -> tuple[Any, Any]:
    """Note the columns' norms. Gives 1 where some term is a constant, and what the shift has cost.

    The cost is small unless the row that is the shift is both far out and of next to no weight.
    """
    first, stop, width = shape
    weight, per_weight = work[0, 0].high, Double(zero + 1.0, zero) / work[0, 0]
    constant, cost = zero + (1.0 - first), zero
    for j in range(width):
        mean, shifted = work[0, j] * per_weight, work[j, j].high ** 0.5
        centred = work[j, j] - mean * work[0, j]
        about_mean, level = abs(centred.high) ** 0.5, (mean + notes[SHIFT, j]).high
        about_zero = (about_mean * about_mean + level * level * weight) ** 0.5
        notes[_SHIFTED, j] = if_above(first * about_zero, shifted, about_zero, shifted)
        notes[_UNCENTRED, j], notes[_CENTRED, j] = about_zero, about_mean
        if j:
            ratio = shifted / (about_mean + ALIAS_TOLERANCE * about_zero)
            cost = cost + if_above(shifted, 0.0, ratio * ratio, 0.0)
        if 0 < j < stop:
            constant = if_above(ALIAS_TOLERANCE * about_zero, about_mean, 1.0, constant)
        if j >= stop:  # below the diagonal there is room for the sum of squares of R2
            work[j, 0] = centred
    if first:
        _unshift(work, notes, width, zero)
    for j in range(width):
        notes[_CENTRED, j] = if_above(constant, 0.0, notes[_CENTRED, j], notes[_UNCENTRED, j])
        if j >= stop:
            work[j, 0] = work[j, 0] * constant + work[j, j] * (1.0 - constant)
    return constant, cost


def _unshift(work: Any, notes: Any, width: int, zero: Any) -> None:
    """With no intercept to take it up, a shift would change the model."""
    for j in range(1, width):
        total = work[0, j] + work[0, 0] * notes[SHIFT, j]
        for i in range(j, width):
            work[j, i] = work[j, i] + work[0, i] * notes[SHIFT, j] + total * notes[SHIFT, i]
        notes[SHIFT, j] = zero


def _begin(work: Any, notes: Any, shape: Any, zero: Any) -> None:
    """Shift the two points, and let each row stand for its own column."""
    _, stop, width = shape
    for j in range(width):
        origin = Double(zero + (1.0 if j == 0 else 0.0) - notes[SHIFT, j], zero)
        notes[_AHEAD, j] = abs(work[j, width].high)
        notes[_VARIANCE, j] = notes[_UNDEFINED, j] = zero
        work[j, width] = work[j, width] - notes[SHIFT, j] if 0 < j < stop else origin
        work[j, width + 1] = origin
        for i in range(width):
            work[j, width + 2 + i] = Double(zero + (1.0 if i == j else 0.0), zero)


def _original(work: Any, shape: Any, row: int, column: int) -> Any:
    """An unshifted column's part in the combination that a row stands for."""
    return work[row, shape[2] + (2 + column if column else 1)].high


def _bound(work: Any, notes: Any, shape: Any, row: int, norms: int) -> Any:
    """The norm at or below which a row's combination cannot be told from zero."""
    stored, computed = notes[norms, row], notes[_SHIFTED, row]
    for i in range(shape[0], min(row, shape[1])):
        stored = stored + abs(_original(work, shape, row, i)) * notes[norms, i]
        computed = computed + abs(work[row, shape[2] + 2 + i].high) * notes[_SHIFTED, i]
    stored, computed = ALIAS_TOLERANCE * stored, _RESOLUTION * computed
    return if_above(stored, computed, stored, computed)


def _report(work: Any, notes: Any, report: Any, shape: Any, j: int, magnification: Any) -> None:
    """The results of response j. `magnification` is a bound on the square of the solver's."""
    first, stop, width = shape
    row = j - stop
    rank, bound = report[row, RANK], _bound(work, notes, shape, j, _CENTRED)
    freedom = notes[SYSTEM, NOBS] - rank
    rss = if_above(work[j, j].high, bound * bound, work[j, j].high, 0.0)
    rss = if_above(freedom, 0.0, rss, 0.0)
    sigma = (rss / freedom) ** 0.5

    length = notes[_SHIFTED, j] * notes[_SHIFTED, j]
    for i in range(first, stop):
        scaled = work[j, width + 2 + i].high * notes[_SHIFTED, i]
        length = length + scaled * scaled
    movement = ROUNDING * magnification**0.5 * length**0.5
    error = if_above(rss, 0.0, movement / sigma + ROUNDING / 2 * length / rss, 0.0)
    report[row, ERROR] = error + ROUNDING / 2 * magnification + 8 * UNIT

    # With no residual to measure against, rounding noise would pass for an effect.
    noise = if_above(rss, 0.0, 0.0, 4.0 * movement)
    for i in range(first, stop):
        value, deviation = 0.0 - _original(work, shape, j, i), notes[_VARIANCE, i] ** 0.5
        value = if_above(abs(value), noise * deviation, value, 0.0)
        gap = if_above(notes[_UNDEFINED, i], 0.0, math.nan, 0.0)
        report[row, COEFFICIENTS + i - first] = value + gap
        report[row, COEFFICIENTS + i + stop - 2 * first] = sigma * deviation + gap

    explained = (work[j, 0] - work[j, j]).high
    varies = if_above(notes[_CENTRED, j], 1e-14 * notes[_SHIFTED, j], 1.0, rss)
    explained = if_above(varies * explained, 0.0, explained, 0.0)
    report[row, EXPLAINED] = if_above(rank, report[row, CENTRED], explained, 0.0)
    report[row, RSS] = rss


STEPS: tuple[Any, ...] = (sweep, _measure, _unshift, _begin, _original, _bound, _report)
