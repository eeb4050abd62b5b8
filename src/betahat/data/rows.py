"""Which rows of a block a fit uses, and why the others are left out."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from betahat.data.block import Block
from betahat.data.design import Design
from betahat.data.labels import Labels
from betahat.errors import BetahatError, listing
from betahat.numerics.device import HOST
from betahat.numerics.working_rows import WorkingRows

ZERO_WEIGHT, OUTSIDE_SUBSET = "zero weight", "subset"
BEYOND_BOUNDS = "beyond the bounds of"  # starts the reason of a new row outside a spline or a cut
_FLOAT = "real floating"


def missing_in(name: str) -> str:
    """The reason under which rows with no value in a column are counted."""
    return f"missing {name}"


def advice_on_missing(dropped: Mapping[str, int], terms: Container[str] | None = None) -> str:
    """Sentences on the variables, of these `terms` or of any, that cost the most rows."""
    prefix = missing_in("")
    lost = {why.removeprefix(prefix): n for why, n in dropped.items() if why.startswith(prefix)}
    blamed = sorted(
        (name for name in lost if terms is None or name in terms), key=lambda n: -lost[n]
    )
    if not blamed:
        return ""
    advice = (
        f"Values are most often missing in {listing(blamed)}. Leave out a term that is seldom "
        "known, or fill it in, as in fillna(x, 0) + isna(x) or fillna(g, 'none')."
    )
    if any(f"{call}(" in name for name in blamed for call in ("lag", "lead", "diff")):
        advice += " A lag needs a row exactly that many periods away, and numbers step by 1."
    return advice


class NoRowsLeft(BetahatError):
    """`dropped` has each row under its first reason, and `missing` may have it under several."""

    def __init__(self, dropped: Mapping[str, int], missing: Mapping[str, int]) -> None:
        reasons = ", ".join(f"{count:,} for {reason}" for reason, count in dropped.items())
        advice = advice_on_missing(missing)
        super().__init__(f"No row is left to fit. Dropped: {reasons}. {advice}".strip())
        self.dropped = dropped


@dataclass(slots=True)
class Rows:
    """The complete rows of a block. Arrays here have one entry for each of those."""

    block: Block
    size: int
    kept: np.ndarray | None  # their positions in the block; None where none is dropped
    dropped: dict[str, int]
    weights: np.ndarray | None = None
    frequency: np.ndarray | None = None
    reasons: list[tuple[str, np.ndarray]] = field(default_factory=list)  # masks over the block
    own_weights: bool = True  # those of the model, which enter its likelihood

    def take(self, values: np.ndarray) -> np.ndarray:
        return values if self.kept is None else values[self.kept]

    def numeric(self, index: int) -> np.ndarray:
        """One of the structure's numeric columns, as contiguous float64."""
        position = index - 1
        for strip in self.block.strips:
            if position < strip.high.shape[1]:
                break
            position -= strip.high.shape[1]
        return np.ascontiguousarray(self.take(strip.high[:, position]), np.float64)

    def take_labels(self, labels: Labels) -> Labels:
        return labels if self.kept is None else labels.take(self.kept)

    def labels(self, name: str) -> Labels:
        """Of an effect, or of the column in a role such as `cluster`."""
        return self.take_labels(self.block.labels[name])

    @property
    def effect_codes(self) -> np.ndarray:
        """Of demeaned rows: the number of each one's level in every effect, effects x rows."""
        codes = self.block.effect_codes
        assert codes is not None
        return codes if self.kept is None else codes.take(self.kept, 1)

    @property
    def times(self) -> np.ndarray | None:
        """Of the `time` column, if there is one."""
        return None if self.block.time is None else self.take(self.block.time)

    def reweighted(self, weights: np.ndarray) -> "Rows":
        """The same rows, once each, under other weights. Those of zero weight are left out."""
        if weights.all():
            return replace(self, weights=weights, frequency=None, own_weights=False)
        weighty = np.flatnonzero(weights)
        return self.subset(weighty).reweighted(weights[weighty])

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Back to one entry for each row of the block, with NaN at the dropped ones."""
        if self.kept is None:
            return values
        every = np.full((self.block.size, *values.shape[1:]), np.nan)
        every[self.kept] = values
        return every

    def subset(self, positions: np.ndarray) -> "Rows":
        """Some of these rows. It counts none as dropped."""
        weights, frequency = (
            w if w is None else w[positions] for w in (self.weights, self.frequency)
        )
        kept = positions if self.kept is None else self.kept[positions]
        return Rows(self.block, len(positions), kept, {}, weights, frequency)

    def split(self, codes: np.ndarray, count: int) -> Iterator["Rows"]:
        """The rows with each code, given for every row of the block."""
        codes = self.take(codes).astype(np.min_scalar_type(count))  # small types sort by radix
        order, start = np.argsort(codes, kind="stable"), 0
        for code, stop in enumerate(np.bincount(codes, minlength=count).cumsum().tolist()):
            part = self.subset(order[start:stop])
            part.dropped, start = {} if code else self.dropped, stop
            yield part

    def where(self, row: int) -> str:
        return self.block.where(int(row if self.kept is None else self.kept[row]))

    @property
    def nobs(self) -> int:
        return (
            self.size if self.frequency is None else int(self.block.device.xp.sum(self.frequency))
        )

    @property
    def total_weights(self) -> np.ndarray | None:
        """Each row's weight times its frequency."""
        if self.weights is None or self.frequency is None:
            return self.frequency if self.weights is None else self.weights
        return self.weights * self.frequency

    def working(
        self, shift: np.ndarray, exponents: np.ndarray | None, compiled: bool
    ) -> WorkingRows:
        strips, weights, device = self.block.strips, self.total_weights, self.block.device
        compiled = compiled and device is HOST
        return WorkingRows(
            strips, self.size, self.kept, weights, shift, exponents, compiled, 0, device
        )


def complete_rows(
    block: Block, design: Design, check_numbers: bool = True, refuse_infinite: bool = True
) -> Rows:
    """Drop incomplete rows, each under the first reason that applies, and refuse bad values.

    A caller whose kernel shows NaN and infinity in its result can skip checking the numbers
    until it does.
    """
    xp = block.device.xp
    drop: np.ndarray | None = None
    dropped = dict(block.left_out)
    reasons: list[tuple[str, np.ndarray]] = []

    def leave_out(reason: str, rows: np.ndarray) -> None:
        nonlocal drop
        fresh = rows if drop is None else rows & ~drop
        if count := int(xp.count_nonzero(fresh)):
            dropped[reason] = dropped.get(reason, 0) + count
            reasons.append((reason, fresh))
            drop = fresh if drop is None else drop | fresh

    for reason, rows in _missing_beside_numbers(block, design):
        leave_out(reason, block.device.put(rows))
    suspects = list(_columns_not_finite(block, design)) if check_numbers else []
    for name, values in suspects:
        leave_out(missing_in(name), xp.isnan(values) if refuse_infinite else ~xp.isfinite(values))
    for reason, rows in block.excluded.items():
        leave_out(reason, rows)
    for name, values in suspects:
        infinite = xp.isinf(values) if drop is None else xp.isinf(values) & ~drop
        if xp.any(infinite):
            raise BetahatError(
                f"{name!r} is infinite or undefined at {block.where(_first(infinite, xp))}. "
                "Correct the value, or make it missing to leave the row out."
            )
    kept = None if drop is None else xp.nonzero(~drop)[0]
    result = Rows(
        block, block.size if kept is None else kept.shape[0], kept, dropped, reasons=reasons
    )
    if block.weights is not None:
        result.weights = result.take(block.weights)
    if block.frequency is not None:
        result.frequency = result.take(block.frequency)
    return result


def count_missing(design: Design, complete: Rows) -> Counter[str]:
    """The rows of a batch that each reason leaves out, whether or not another does too."""
    block = complete.block
    numbers = _columns_not_finite(block, design)
    missing = ((missing_in(name), np.isnan(values)) for name, values in numbers)
    reasons = (*_missing_beside_numbers(block, design), *missing)
    inside = True if block.outside is None else ~block.outside
    return +Counter({reason: int(np.count_nonzero(rows & inside)) for reason, rows in reasons})


def _first(marked: np.ndarray, xp: Any) -> int:
    return int(xp.nonzero(marked)[0][0])


def _missing_beside_numbers(block: Block, design: Design) -> Iterator[tuple[str, np.ndarray]]:
    roles, xp = design.roles, block.device.xp
    if block.outside is not None:
        yield OUTSIDE_SUBSET, block.outside
    for name, weights in ((roles.weights, block.weights), (roles.frequency, block.frequency)):
        if weights is not None and block.size:
            check_weights(block, str(name), weights, weights is block.frequency)
            if not xp.min(weights) > 0:
                yield missing_in(str(name)), xp.isnan(weights)
                yield ZERO_WEIGHT, weights == 0
    for factor, labels in zip(design.structure.factors, block.factors, strict=False):
        yield missing_in(factor.name), labels.codes < 0
    for name, labels in block.labels.items():
        yield missing_in(name), labels.codes < 0
    if block.time is not None:
        yield missing_in(str(roles.time)), np.isnan(block.time)
    for name, degrees in zip(roles.coords, block.coords, strict=False):
        yield missing_in(name), np.isnan(degrees)


def check_weights(block: Block, name: str, weights: np.ndarray, counts: bool) -> None:
    xp = block.device.xp
    bad = (weights < 0) | (weights == np.inf)
    if counts:
        bad |= (xp.floor(weights) < weights) | (weights > 2.0**53)
    if block.outside is not None:
        bad &= block.device.put(~block.outside)
    if xp.any(bad):
        row = _first(bad, xp)
        rule = "A frequency is a whole number of rows" if counts else "A weight is a finite number"
        raise BetahatError(
            f"{name!r} is {float(weights[row]):g} at {block.where(row)}. {rule}, zero or more."
        )


def _columns_not_finite(block: Block, design: Design) -> Iterator[tuple[str, np.ndarray]]:
    first, device, xp = 1, block.device, block.device.xp
    if block.offset is not None and not np.isfinite(block.offset).all():
        yield "offset", block.offset
    for (_, name), slope in zip(design.slopes, block.slopes, strict=True):
        if not np.isfinite(slope.high).all():
            yield name, slope.high[:, 0]
    for strip in block.strips:
        values = strip.high
        floating = values.dtype.kind == "f" if device is HOST else xp.isdtype(values.dtype, _FLOAT)
        if floating and not xp.all(finite := xp.isfinite(values)):
            for column in np.flatnonzero(~device.fetch(xp.all(finite, axis=0))).tolist():
                yield design.structure.numerics[first + column], values[:, column]
        first += values.shape[1]
