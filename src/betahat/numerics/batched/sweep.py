"""Many small regressions solved side by side, by symmetric elimination in double-double.

This is `numerics.elimination` under the rules of `numerics.tolerances`, with no branch on any
value, so that each regression can have a lane of a vector. It runs as it is on NumPy arrays, whose
last axis is the regressions, and it is also compiled.

Row j of `work` stands for a combination of the columns, which starts as column j and ends as what
the earlier terms leave of it. For a response that is its residual, (-beta, 1). The row holds:

    work[j, :width]       the combination's products with the columns
    work[j, width]        its value in the row to predict
    work[j, width + 1]    its value where every unshifted column is zero, which is its intercept
    work[j, width + 2:]   its coefficients
"""

import math
from typing import Any

from betahat.numerics import tolerances
from betahat.numerics.arithmetic import if_above
from betahat.numerics.batched.records import (
    CENTRED,
    COEFFICIENTS,
    DUPLICATES,
    ERROR,
    EXPLAINED,
    PREDICTION,
    RANK,
    RSS,
    SPREAD,
)
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import ALIAS_TOLERANCE

ROUNDING = 1e-30  # of the sums and their elimination, against the product of two columns' norms

# Rows of `notes`, which has an entry for each column. The caller fills the first two. Then come
# three norms of the column, (X'WX)^-1_jj, whether its coefficient is NaN, and its size in the
# row to predict.
SHIFT, SYSTEM, _SHIFTED, _UNCENTRED, _CENTRED, _VARIANCE, _UNDEFINED, _AHEAD = range(8)
# After those, the caller fills four rows with `NormalEquations.precision`.
PRECISION, NOTES = _AHEAD + 1, _AHEAD + 5
# The entries of SYSTEM. LACKS_LEVEL is 1 where a factor's reference level is absent. Dropping the
# aliased term would then change what the others mean, so none in the relation has a coefficient.
NOBS, LACKS_LEVEL = range(2)


def sweep(work: Any, notes: Any, report: Any, shape: Any) -> None:
    """The caller fills the upper triangle of `work`, and column `width` with the row to predict."""
    first, stop, width = shape
    nobs, weight = notes[SYSTEM, NOBS], work[0, 0].high
    zero = nobs * 0.0
    centred, amplification = _measure(work, notes, shape, zero)
    _begin(work, notes, shape, zero)
    rank = duplicates = broken = zero
    for j in range(first, stop):
        remainder = work[j, j].high
        single, printed = _storage_bounds(work, notes, shape, j)
        bound = _bound(work, notes, shape, j, _UNCENTRED) + single
        kept = if_above(remainder, bound * bound, 1.0, 0.0)
        inverse = Double(kept, zero) / (work[j, j] * kept + (1.0 - kept))
        for i in range(j + 1, width):
            subtract_multiple(work, i, j, i, width + 3 + j, work[j, i] * inverse)

        reach, nearest = zero, tolerances.duplicate_bound(notes[_CENTRED, j], printed)
        for i in range(first, j + 1):
            original, shifted = _original(work, shape, j, i), work[j, width + 2 + i].high
            scaled = shifted * notes[_SHIFTED, i]
            involved = if_above(original * original, bound * bound * notes[_VARIANCE, i], 1.0, 0.0)
            involved = involved * notes[SYSTEM, LACKS_LEVEL] if i < j else zero + 1.0
            notes[_UNDEFINED, i] = notes[_UNDEFINED, i] + (1.0 - kept) * involved
            notes[_VARIANCE, i] = notes[_VARIANCE, i] + original * original * inverse.high
            amplification = amplification + scaled * scaled * inverse.high
            reach = reach + abs(shifted * notes[_AHEAD, i])
        # A row that breaks the relation of an aliased column has no prediction.
        tolerance = tolerances.relation_bound(bound * (nobs / weight) ** 0.5, reach)
        broken = broken + if_above(abs(work[j, width].high), tolerance, 1.0 - kept, 0.0)
        duplicates = duplicates + if_above(remainder, nearest * nearest, 0.0, kept)
        rank = rank + kept

    for j in range(stop, width):
        row = j - stop
        report[row, RANK], report[row, CENTRED], report[row, DUPLICATES] = rank, centred, duplicates
        report[row, SPREAD] = notes[_CENTRED, j] / weight**0.5
        report[row, PREDICTION] = if_above(broken, 0.0, math.nan, 0.0 - work[j, width].high)
        _report(work, notes, report, shape, j, amplification**0.5)


def subtract_multiple(work: Any, target: int, source: int, start: int, stop: int, by: Any) -> None:
    """One row operation. Compiled code has a loop in its place."""
    work[target, start:stop] = work[target, start:stop] - work[source, start:stop] * by


def _measure(work: Any, notes: Any, shape: Any, zero: Any) -> tuple[Any, Any]:
    """Whether some term is a constant, and how much the shift amplifies the squared rounding.

    That is little, unless the row that is the shift is both far out and of next to no weight. This
    also notes the columns' norms.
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
        if j >= stop:  # below the diagonal there is room for the total sum of squares
            work[j, 0] = centred
    if first:
        _unshift(work, notes, width, zero)
    for j in range(width):
        notes[_CENTRED, j] = if_above(constant, 0.0, notes[_CENTRED, j], notes[_UNCENTRED, j])
        if j >= stop:
            work[j, 0] = work[j, 0] * constant + work[j, j] * (1.0 - constant)
    return constant, cost


def _unshift(work: Any, notes: Any, width: int, zero: Any) -> None:
    """Undo the shift. With no intercept to take it up, it would change the model."""
    for j in range(1, width):
        total = work[0, j] + work[0, 0] * notes[SHIFT, j]
        for i in range(j, width):
            work[j, i] = work[j, i] + work[0, i] * notes[SHIFT, j] + total * notes[SHIFT, i]
        notes[SHIFT, j] = zero


def _begin(work: Any, notes: Any, shape: Any, zero: Any) -> None:
    """Let each row stand for its own column, and fill in that column's two values."""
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
    """An unshifted column's coefficient in the combination that a row stands for."""
    return work[row, shape[2] + (2 + column if column else 1)].high


def _bound(work: Any, notes: Any, shape: Any, row: int, norms: int) -> Any:
    """The norm at or below which a row's combination cannot be told from zero."""
    stored, computed = notes[norms, row], notes[_SHIFTED, row]
    for i in range(shape[0], row if row < shape[1] else shape[1]):
        stored = stored + abs(_original(work, shape, row, i)) * notes[norms, i]
        computed = computed + abs(work[row, shape[2] + 2 + i].high) * notes[_SHIFTED, i]
    return tolerances.zero_bound(stored, 0.0, computed, ROUNDING)


def _storage_bounds(work: Any, notes: Any, shape: Any, row: int) -> tuple[Any, Any]:
    """What rounding to float32, and to seven digits, could explain of a row's combination."""
    single = single_tied = printed = printed_tied = notes[_UNCENTRED, row] * 0.0
    for i in range(1, row + 1):
        share = _original(work, shape, row, i) * notes[_UNCENTRED, i]
        square = share * share
        single = single + square * notes[PRECISION, i]
        single_tied = single_tied + square * notes[PRECISION + 1, i]
        printed = printed + square * notes[PRECISION + 2, i]
        printed_tied = printed_tied + square * notes[PRECISION + 3, i]
    return tolerances.storage_bound(single, single_tied), tolerances.storage_bound(
        printed, printed_tied
    )


def _report(work: Any, notes: Any, report: Any, shape: Any, j: int, magnification: Any) -> None:
    """The results of response j. `magnification` is a Frobenius norm, so it errs high."""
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
    length = length**0.5

    noise = if_above(rss, 0.0, 0.0, tolerances.coefficient_noise(ROUNDING, magnification, length))
    least = rank + math.inf
    for i in range(first, stop):
        value, deviation = 0.0 - _original(work, shape, j, i), notes[_VARIANCE, i] ** 0.5
        value = if_above(abs(value), noise * deviation, value, 0.0)
        size = abs(value) / deviation + if_above(rss, 0.0, sigma, 0.0)
        least = if_above(size, 0.0, if_above(least, size, size, least), least)
        gap = if_above(notes[_UNDEFINED, i], 0.0, math.nan, 0.0)
        report[row, COEFFICIENTS + i - first] = value + gap
        report[row, COEFFICIENTS + i + stop - 2 * first] = sigma * deviation + gap
    error = tolerances.relative_error(ROUNDING, ROUNDING, magnification, length, least, rss)
    report[row, ERROR] = tolerances.LEAST_ERROR + error

    explained = (work[j, 0] - work[j, j]).high
    varies = if_above(notes[_CENTRED, j], tolerances.CONSTANT_SPREAD * notes[_SHIFTED, j], 1.0, rss)
    explained = if_above(varies * explained, 0.0, explained, 0.0)
    report[row, EXPLAINED] = if_above(rank, report[row, CENTRED], explained, 0.0)
    report[row, RSS] = rss


STEPS: tuple[Any, ...] = (
    sweep,
    _measure,
    _unshift,
    _begin,
    _original,
    _bound,
    _storage_bounds,
    _report,
)
