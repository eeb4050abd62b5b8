"""A design as dense rows, with the same columns for every group or window."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from betahat.data.block import Block
from betahat.data.design import Design
from betahat.data.labels import locate
from betahat.data.levels import Tally, check_width
from betahat.data.rows import Rows
from betahat.data.structure import FactorAxis, Structure
from betahat.errors import BetahatError
from betahat.numerics.batched.records import Columns, DenseRows, Shape
from betahat.sums.layout import Layout, without_factors
from betahat.sums.precision import Precision

MAX_TERMS = 500
_PIECE_CELLS = 65_536  # columns are interleaved within the cache


def check_design(design: Design, call: str) -> None:
    design.require_plain(call)
    if not design.structure.parts:
        raise BetahatError(f"{design.formula!r} has no term to fit.")


@dataclass(frozen=True, slots=True)
class FactorLevels:
    """The levels of the factors in the rows that are used."""

    structure: Structure
    tallies: tuple[Tally, ...]
    rows: int
    dropped: Counter[str]

    def __post_init__(self) -> None:
        check_width(self.structure, self.tallies)

    @staticmethod
    def of(structure: Structure, part: Rows) -> "FactorLevels":
        tallies = tuple(Tally.of(part.take_labels(labels))[0] for labels in part.block.factors)
        return FactorLevels(structure, tallies, part.size, Counter(part.dropped))

    def merge(self, later: "FactorLevels") -> "FactorLevels":
        tallies = tuple(a.merge(b)[0] for a, b in zip(self.tallies, later.tallies, strict=True))
        return FactorLevels(
            self.structure, tallies, self.rows + later.rows, self.dropped + later.dropped
        )


class DenseColumns:
    """The columns [1 X y]. The 1 is always there, and is a term only if there is an intercept."""

    def __init__(self, structure: Structure, tallies: tuple[Tally, ...] = ()) -> None:
        pairs = zip(tallies, structure.factors, strict=True)
        levels = tuple(tally.ordered(factor) for tally, factor in pairs)
        self.layout = layout = Layout(structure, levels) if levels else without_factors(structure)
        if layout.terms > MAX_TERMS:
            raise BetahatError(
                f"The design has {layout.terms:,} terms, and the limit for groups and windows is "
                f"{MAX_TERMS}. Call ols on each part of the data instead."
            )
        first = int(not structure.intercept)
        self.shape = Shape(first, first + layout.terms, first + layout.size)
        self.names = list(layout.names)

    def loadings(self, precision: Precision) -> np.ndarray:
        """How each of these columns was stored, as the sweep takes it."""
        loadings = np.zeros((4, self.shape.width))
        stored = precision.loadings(self.layout.structure)
        loadings[:, self.shape.first :] = stored[:, self.layout.numerics]
        return loadings

    def codes(self, block: Block, rows: slice) -> list[np.ndarray]:
        """Each factor's level in each row; -1 where it is missing or in no row that is used."""
        return [
            np.append(locate(levels, labels.levels), -1)[labels.codes[rows]]
            for levels, labels in zip(self.layout.levels, block.factors, strict=True)
        ]

    def reference_levels(self, codes: list[np.ndarray]) -> Iterator[np.ndarray]:
        """For each level that contrasts are measured from, whether each row has it."""
        layout = self.layout
        axes = (axis for part in layout.structure.parts for axis in part.axes)
        for axis in dict.fromkeys(a for a in axes if isinstance(a, FactorAxis) and a.reduced):
            summed = layout.structure.factors[axis.factor].contrast == "sum"
            every = range(len(layout.levels[axis.factor]))
            for levels in every if summed else [layout.left_out(axis)]:
                yield np.isin(codes[axis.factor], levels)

    def allocate(self, rows: int, has_low: bool, weights: np.ndarray | None) -> DenseRows:
        width = self.shape.width
        weights = np.empty(0) if weights is None else np.require(weights, np.float64, ["C", "W"])
        return DenseRows(np.empty((rows, width)), np.zeros((rows * has_low, width)), weights)

    def uncopied(self, block: Block, rows: slice) -> Columns:
        """Some rows of a design with no factor. Only other types and strides are copied."""
        pairs = [
            (strip.high[rows, at], None if strip.low is None else strip.low[rows, at])
            for strip in block.strips
            for at in range(strip.high.shape[1])
        ]
        used = [pairs[numeric - 1] for numeric in self.layout.numerics[1 - self.shape.first :]]
        high = [np.ascontiguousarray(values, float) for values, _ in used]
        low = [_contiguous(values) for _, values in used]
        return Columns(high, low, _contiguous(total_weights(block, rows)))

    def fill(self, matrix: DenseRows, block: Block, rows: slice, codes: list[np.ndarray]) -> None:
        """Write some rows of a block. A row that lacks a level is NaN, as are absent responses."""
        for is_low, target in enumerate(matrix[: 1 + has_low(block)]):
            numerics = [_repeated(float(not is_low), len(target))]
            for strip in block.strips:
                values = strip[is_low]
                values = np.broadcast_to(0.0, strip.high.shape) if values is None else values
                numerics += list(values[rows].T)
            if absent := len(self.layout.structure.numerics) - len(numerics):
                numerics += [_repeated(np.nan, len(target))] * absent
            step = max(_PIECE_CELLS // self.layout.raw_size, 256)
            for piece in (slice(at, at + step) for at in range(0, len(target), step)):
                self._write(target[piece], [n[piece] for n in numerics], [c[piece] for c in codes])
        for levels in codes:
            matrix.high[levels < 0, 1:] = np.nan

    @np.errstate(invalid="ignore")
    def _write(self, out: np.ndarray, numerics: list[np.ndarray], codes: list[np.ndarray]) -> None:
        layout, first = self.layout, self.shape.first
        out[:, :first] = numerics[0][:, None]
        raw = np.zeros((len(out), layout.raw_size)) if layout.slots else out[:, first:]
        for column in layout.dense.tolist():
            raw[:, column] = numerics[layout.numerics[column]]
        for slot in layout.slots:
            columns = slot.columns[tuple(codes[factor] for factor in slot.factors)]
            for position, numeric in enumerate(slot.numerics):
                raw[np.arange(len(out)), columns[:, position]] = numerics[numeric]
        for targets, sources in layout.subtractions:
            raw[:, targets] -= raw[:, sources]
        if layout.slots:
            out[:, first:] = raw[:, : layout.size]


def _repeated(value: float, rows: int) -> np.ndarray:
    """What `np.broadcast_to` gives, in a tenth of its time."""
    return np.ndarray(rows, float, np.array(value), strides=(0,))


def _contiguous(values: np.ndarray | None) -> np.ndarray | None:
    return None if values is None else np.ascontiguousarray(values, float)


def has_low(block: Block) -> bool:
    return any(strip.low is not None for strip in block.strips)


def total_weights(block: Block, rows: slice) -> np.ndarray | None:
    """Each row's weight times its frequency."""
    given = [values[rows] for values in (block.weights, block.frequency) if values is not None]
    return reduce(np.multiply, given) if given else None
