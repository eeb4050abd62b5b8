"""Absorbed slopes, as in y ~ x | firm[year]: columns of D that are a variable within one level.

Within each level, a slope's variable t is made orthogonal to the constant and to earlier slopes:

    u = (t - a_0 - a_1 u_1 - ...) * scale

That spans the same columns, keeps an effect's own block of D'WD diagonal, and takes the digits that
a calendar year would cancel out of the equations. Where nothing is left of t, u is zero.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.errors import BetahatError
from betahat.estimators.effects.coded import CodedData, CodedRows
from betahat.estimators.effects.level_sums import LevelSums, sums_of_values, total
from betahat.numerics.by_level import Entries
from betahat.numerics.double import Double
from betahat.numerics.tolerances import ALIAS_TOLERANCE
from betahat.numerics.unit import Unit
from betahat.sums.group_sums import GroupSums


@dataclass(frozen=True, slots=True)
class Slope:
    """Its arrays have an entry for each level of its effect."""

    effect: int
    first_level: int  # the number of the effect's first level
    span: slice  # its own rows in the tables of effects, which come after those of all levels
    earlier: tuple[int, ...]  # the other slopes of its effect that precede it
    shares: tuple[Double, ...]  # a: of the constant, and then of each of those
    scale: np.ndarray  # a power of two that brings u near one; 0 where the slope is not identified
    weights: np.ndarray  # the sums of w u^2
    size: np.ndarray  # the root mean square of t


def slope_columns(slopes: tuple[Slope, ...], coded: CodedRows, exact: bool) -> list[Entries]:
    """For each slope, the rows' places in the tables, and their u."""
    columns: list[Entries] = []
    exact_values: list[Double] = []
    exact = exact or any(slope.earlier for slope in slopes)  # year and its square cancel
    for slope, variable in zip(slopes, coded.rows.block.slopes, strict=False):
        levels = coded.codes[slope.effect] - np.intp(slope.first_level)
        (constant, *others), scale = slope.shares, slope.scale.take(levels)
        high = coded.rows.take(variable.high[:, 0])
        low = None if variable.low is None else coded.rows.take(variable.low[:, 0])
        if exact or low is not None:
            values = Double(high, low) - constant[levels]
            for share, at in zip(others, slope.earlier, strict=True):
                values = values - share[levels] * exact_values[at]
            values = values * scale
            high, low, exact_values = values.high, values.low, [*exact_values, values]
        else:
            high = high - constant.high.take(levels)
            high -= constant.low.take(levels)
            high *= scale
        columns.append(Entries((levels + slope.span.start).astype(np.int32), high, low))
    return columns


def orthogonal_slopes(coded: CodedData, weight_unit: Unit, compiled: bool) -> tuple[Slope, ...]:
    """By Gram and Schmidt's method in each level, done twice: two passes for each slope."""
    design, spans, start = coded.data.design, coded.numbering.spans, coded.numbering.count
    slopes: tuple[Slope, ...] = ()
    for name, variable in design.slopes:
        effect = design.effects.index(name)
        count = spans[effect].stop - spans[effect].start
        earlier = tuple(at for at, other in enumerate(slopes) if other.effect == effect)
        shares, ones = (Double.zeros(count),) * (1 + len(earlier)), np.ones(count)
        span, start = slice(start, start + count), start + count
        slope = Slope(effect, spans[effect].start, span, earlier, shares, ones, ones, ones)
        for attempt in range(2):
            weight, squares, absolute, *products = _sums(
                coded, (*slopes, slope), weight_unit, compiled
            )
            if not attempt:
                _refuse_out_of_range(variable, squares, absolute)
                uncentred = squares
            norms = [weight, *(slopes[at].weights for at in earlier)]
            steps = [_ratio(*pair) for pair in zip(products, norms, strict=True)]
            slope = replace(slope, shares=tuple(map(Double.__add__, slope.shares, steps)))
        left = squares - np.vecdot(np.array(steps).T, np.array(products).T)
        identified = (left > ALIAS_TOLERANCE**2 * uncentred) & (left > 1e-8 * squares)
        scale = Unit.near(np.sqrt(_ratio(left.clip(0), weight))) ** -1 * (1.0 * identified)
        size = np.sqrt(_ratio(uncentred, weight))
        slopes += (replace(slope, scale=scale, weights=left * scale**2, size=size),)
    return slopes


def _sums(
    coded: CodedData, slopes: tuple[Slope, ...], weight_unit: Unit, compiled: bool
) -> np.ndarray:
    """By level, for the last slope's u: the sums of w, w u^2, w |u|, w u and each w u u_j."""
    last = slopes[-1]

    @np.errstate(all="ignore")
    def start(each: CodedRows) -> LevelSums:
        columns: list[Any] = slope_columns(slopes, each, False)
        own, values = columns[-1].high, np.empty((4 + len(last.earlier), each.rows.size))
        values[0], values[1], values[2], values[3] = 1, own * own, np.abs(own), own
        for place, at in enumerate(last.earlier, 4):
            values[place] = own * columns[at].high
        if (weights := each.rows.total_weights) is not None:
            values *= weight_unit**-1 * weights
        levels = columns[-1].codes[None] - last.span.start
        return sums_of_values(values.T, levels, len(last.scale), compiled)

    return total(coded.fold(start, GroupSums.merge))[:, 0].T[: 4 + len(last.earlier)]


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=denominator > 0)


def _refuse_out_of_range(variable: str, squares: np.ndarray, absolute: np.ndarray) -> None:
    if not ((squares < 1e200) & ((squares > 1e-200) | (absolute == 0))).all():
        raise BetahatError(
            f"The absorbed slope {variable!r} is beyond 1e100, or within 1e-100 of zero, in some "
            "level. Change its units."
        )


def of_variables(slopes: tuple[Slope, ...], values: Double) -> Double:
    """Tables of coefficients on each level's 1 and u, as those on its 1 and t."""
    values = values.copy()
    for slope in reversed(slopes):
        values[slope.span] = values[slope.span] * slope.scale[:, None]
        _spread(slopes, slope, values)
    return values


def _spread(slopes: tuple[Slope, ...], slope: Slope, values: Double) -> None:
    """Move what a coefficient on t - a_0 - a_1 u_1 - ... puts on the constant and on each u."""
    levels = slice(slope.first_level, slope.first_level + len(slope.scale))
    for span, share in zip(
        [levels, *(slopes[at].span for at in slope.earlier)], slope.shares, strict=True
    ):
        values[span] -= values[slope.span] * share[:, None]


def unidentified_gaps(slopes: tuple[Slope, ...], count: int) -> np.ndarray:
    """For each slope, a table that is zero on rows of the levels where it is identified, and in
    the others on rows whose t is what the fitted rows' was. So it tells which have an estimate."""
    gaps = Double.zeros(count, len(slopes))
    for at, slope in reversed(list(enumerate(slopes))):
        gaps[slope.span] = gaps[slope.span] * slope.scale[:, None]
        gaps[slope.span, at] = (slope.scale == 0) * 1e7 / np.where(slope.size > 0, slope.size, 1)
        _spread(slopes, slope, gaps)
    return gaps.high
