"""A fit's columns on new or old rows, without a dense design matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from betahat.data.labels import locate
from betahat.data.rows import Rows
from betahat.errors import DataChanged
from betahat.numerics import products
from betahat.numerics.double import Double
from betahat.numerics.tuning import worth_compiling
from betahat.numerics.working_rows import WorkingRows
from betahat.sums.layout import Layout
from betahat.sums.moments import Scaling

_PIECE_CELLS = 65_536
_NARROW = 32  # NumPy's loops along rows this short are slower than those down columns


@dataclass(frozen=True, slots=True)
class Combinations:
    """Linear combinations of a layout's columns, ready to apply to rows."""

    raw: Double  # raw columns x combinations
    dense: Double  # numeric columns x combinations: the share of the parts that have no factor
    exact: bool  # float64 would lose too much to cancellation


@dataclass(frozen=True, slots=True)
class Basis:
    """The columns that a fit's vectors refer to, in working units."""

    layout: Layout
    scaling: Scaling

    def prepare(self, combinations: Double, exact: bool) -> Combinations:
        """From rows that combine the layout's leading columns."""
        layout = self.layout
        raw = layout.to_raw(combinations).T
        raw = Double(np.ascontiguousarray(raw.high), raw.low)
        if layout.plain and len(raw) == len(self.scaling.shift):
            return Combinations(raw, raw, exact)
        dense = Double.zeros(len(self.scaling.shift), len(combinations))
        np.add.at(dense.high, layout.numerics[layout.dense], raw.high[layout.dense])
        np.add.at(dense.low, layout.numerics[layout.dense], raw.low[layout.dense])
        return Combinations(raw, dense, exact)

    def encode(self, part: Rows, size: int | None, refuse_unseen: bool = True) -> "DesignRows":
        """`size` is the length of the whole source. Unseen levels are refused, or marked."""
        width = 1 + sum(strip.high.shape[1] for strip in part.block.strips)
        scaling, compiled = self.scaling, worth_compiling(size, part.block.size, width)
        exponents = None if scaling.exponents is None else scaling.exponents[:width]
        numbers = part.working(scaling.shift[:width], exponents, compiled)
        if numbers.weights is not None and scaling.weight_exponent:
            numbers.weights = np.ldexp(numbers.weights, -scaling.weight_exponent)
        codes, unseen = [], {}
        for index, labels in enumerate(map(part.take_labels, part.block.factors)):
            codes.append(locate(self.layout.levels[index], labels.levels)[labels.codes])
            if codes[-1].min(initial=0) < 0:
                name = self.layout.structure.factors[index].name
                if refuse_unseen:
                    place = part.where(int(codes[-1].argmin()))
                    raise DataChanged(f"{name} has a new level at {place}")
                unseen[name] = codes[-1] < 0
        indicators = [
            (slot.columns[..., position][tuple(codes[f] for f in slot.factors)], numeric)
            for slot in self.layout.slots
            if max(slot.factors) < len(codes) and max(slot.numerics) < width
            for position, numeric in enumerate(slot.numerics)
        ]
        return DesignRows(part, numbers, indicators, unseen)


@dataclass(frozen=True, slots=True)
class DesignRows:
    """Complete rows in a basis. A block made for prediction counts its absent columns as zero."""

    complete: Rows
    working: WorkingRows  # weighted by weight times frequency, in working units
    indicators: list[tuple[np.ndarray, int]]  # each row's raw column, and the numeric column in it
    unseen: dict[str, np.ndarray]  # by factor, rows at a level that the fit lacks: not to be used

    @property
    def single_weights(self) -> np.ndarray | float:
        """The weight of one observation in each row, which a frequency repeats."""
        weights, frequency = self.working.weights, self.complete.frequency
        if weights is None:
            return 1.0
        return weights if frequency is None else weights / frequency

    def values(self, numeric: int) -> Double:
        """One numeric column."""
        return products.column_of(self.working, numeric)

    def times_vector(self, vector: Combinations) -> Double:
        """Each row's value of a single combination."""
        result = products.combine(self.working, vector.dense[: self.working.width, 0], vector.exact)
        for columns, numeric in self.indicators:
            if vector.exact:
                share = vector.raw[:, 0][columns]
                result = result + (share * self.values(numeric) if numeric else share)
            else:
                plain = vector.raw.high[:, 0].take(columns)
                result.high += plain * self.values(numeric).high if numeric else plain
        return result

    def pieces(self, combinations: int) -> Iterator[slice]:
        step = max(_PIECE_CELLS // max(combinations, self.working.width), 128)
        return (
            slice(at, min(at + step, self.working.size)) for at in range(0, self.working.size, step)
        )

    def times(
        self, matrix: Combinations, by_column: bool = False
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Rows x combinations, a piece at a time. `by_column` stores a few in column order."""
        dense = matrix.dense[: self.working.width]
        for piece in self.pieces(dense.shape[1]):
            if matrix.exact:
                yield piece, self.times_exactly(matrix, piece).high
            else:
                numbers = self.working.rounded(piece)
                narrow = by_column and dense.shape[1] <= _NARROW
                values = (dense.high.T @ numbers).T if narrow else numbers.T @ dense.high
                for columns, numeric in self.indicators:
                    raw, at = matrix.raw.high, columns[piece]
                    plain = raw.T.take(at, 1).T if narrow else raw.take(at, 0)
                    values += plain * numbers[numeric, :, None] if numeric else plain
                yield piece, values

    def times_exactly(self, matrix: Combinations, piece: slice) -> Double:
        """Rows x combinations for one piece, in double-double."""
        exact = self.working.exact(piece)
        balance = np.frexp(np.abs(exact.high).max(1))[1][:, None]
        result = exact.ldexp(-balance).T @ matrix.dense[: self.working.width].ldexp(balance)
        for columns, numeric in self.indicators:
            share = matrix.raw[columns[piece]]
            result = result + (share * exact[numeric, :, None] if numeric else share)
        return result

    def expanded(self, layout: Layout, numerics: np.ndarray) -> np.ndarray:
        """The layout's columns x rows, dense, from the values of the numeric columns x rows."""
        raw, rows = np.zeros((layout.raw_size, self.working.size)), np.arange(self.working.size)
        dense = layout.dense[layout.numerics[layout.dense] < len(numerics)]
        raw[dense] = numerics[layout.numerics[dense]]
        for columns, numeric in self.indicators:
            raw[columns, rows] = numerics[numeric]
        for targets, sources in layout.subtractions:
            raw[targets] -= raw[sources]
        return raw[: layout.size]

    def disconnected(self) -> np.ndarray | None:
        """With absorbed effects, the rows whose levels no fitted rows connect."""
        return None

    def without_responses(self, count: int) -> "DesignRows":
        """The same rows as a block made for prediction would give them."""
        strips, rows = list(self.working.strips), self.working
        width = rows.width - count
        while count > 0:
            count -= strips.pop().high.shape[1]
        exponents = None if rows.exponents is None else rows.exponents[:width]
        narrow = replace(rows, strips=tuple(strips), shift=rows.shift[:width], exponents=exponents)
        return replace(self, working=narrow)
