"""The design's columns with the effects taken out, a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from betahat.data.block import Block
from betahat.data.dataset import Dataset, Observations
from betahat.data.fold import State
from betahat.data.labels import Labels
from betahat.data.rows import Rows
from betahat.data.structure import Part, Structure
from betahat.estimators.effects.coded import CodedData, CodedRows
from betahat.estimators.effects.slopes import Slope, SlopeColumn, slope_columns
from betahat.numerics.by_level import subtract
from betahat.numerics.double import Double
from betahat.numerics.strip import Strip
from betahat.numerics.tuning import worth_compiling
from betahat.numerics.working_rows import WorkingRows
from betahat.sums.basis import Basis, DesignRows
from betahat.sums.cross_products import moments_of
from betahat.sums.layout import Layout
from betahat.sums.moments import Moments
from betahat.sums.scaling import Scaling


def demeaned_columns(layout: Layout) -> np.ndarray:
    """Every column of the layout but the intercept, which the effects absorb."""
    return np.arange(int(layout.structure.intercept), layout.size)


def demeaned_structure(layout: Layout) -> Structure:
    """A plain numeric column for each demeaned one."""
    structure, first = layout.structure, int(layout.structure.intercept)
    parts = tuple(
        Part(
            part.term,
            (tuple(layout.names[span]),),
            tuple(range(span.start + 1 - first, span.stop + 1 - first)),
            part.role,
        )
        for part, span in zip(structure.parts[first:], layout.spans[first:], strict=True)
    )
    numerics = (structure.numerics[0], *layout.names[first:], *structure.response_names)
    return Structure(numerics, structure.responses, (), parts)


def demeaned_scaling(basis: Basis) -> Scaling:
    """Demeaned columns keep their scales, and need no shift."""
    layout, scaling = basis.layout, basis.scaling
    numerics = np.append(0, layout.numerics[demeaned_columns(layout)])
    exponents = None if scaling.exponents is None else scaling.exponents[numerics]
    return Scaling(np.zeros(len(numerics)), exponents, scaling.weight_exponent)


class Demeaned(NamedTuple):
    """Some rows, in working units."""

    strip: Strip  # the demeaned columns, padded
    weights: np.ndarray | None
    slopes: list[SlopeColumn]


@dataclass(frozen=True, eq=False)
class Demeaning:
    """Takes each row's effects out of its columns. With no tables yet, it only shifts them."""

    basis: Basis  # of the original columns
    size: int  # rows in all
    effects: int
    slopes: tuple[Slope, ...] = ()
    tables: tuple[np.ndarray, ...] = ()  # levels x columns: the effects, then their corrections
    exact: bool = False  # whether to keep what rounding loses in demeaning

    @cached_property
    def structure(self) -> Structure:
        return demeaned_structure(self.basis.layout)

    @cached_property
    def scaling(self) -> Scaling:
        return demeaned_scaling(self.basis)

    @property
    def width(self) -> int:
        return len(self.structure.numerics) - 1

    @property
    def slope_count(self) -> int:
        """The rows that slopes add to the tables."""
        return sum(len(slope.scale) for slope in self.slopes)

    @property
    def compiled(self) -> bool:
        return worth_compiling(self.size, 0, self.width + self.effects)

    def columns(self, coded: CodedRows) -> Demeaned:
        rows = self._expanded(self.basis.encode(coded.rows, self.size))
        rows.compiled = self.compiled
        strip = subtract(rows, coded.codes, list(self.tables), self.exact)
        slopes = slope_columns(self.slopes, coded, self.exact)
        for (codes, values), table in product(slopes, self.tables):
            fitted = table.take(codes, 0)
            if self.exact:
                left = Double(*strip) - values[:, None] * fitted
                strip = Strip(left.high, left.low)
            else:
                fitted *= values.high[:, None]
                np.subtract(strip.high, fitted, strip.high)
        return Demeaned(strip, rows.weights, slopes)

    def _expanded(self, design_rows: DesignRows) -> WorkingRows:
        """With a factor's indicators as dense columns."""
        layout, rows = self.basis.layout, design_rows.working
        columns = demeaned_columns(layout)
        if not layout.slots and np.array_equal(layout.numerics[columns], np.arange(1, rows.width)):
            return rows
        every = slice(0, rows.size)
        if self.exact:
            numbers = rows.exact(every)
            parts = [numbers.high, numbers.low]
        else:
            parts = [rows.rounded(every)]
        expanded = [design_rows.expanded(layout, values)[columns[0] :].T for values in parts]
        shift = np.zeros(len(columns) + 1)
        return replace(rows, strips=(Strip(*expanded),), kept=None, shift=shift, exponents=None)

    def __call__(self, coded: CodedRows) -> Rows:
        """The demeaned rows in the user's units, with numbers for their labels."""
        rows, unit = coded.rows, self.scaling.unit(slice(1, None))
        high, low = self.columns(coded).strip.first(self.width)
        strip = Strip(unit * high, None if low is None else unit * low)
        labels = {
            name: Labels(codes, np.arange(codes.max(initial=-1) + 1))
            for name, codes in coded.labels.items()
        }
        coords = tuple(map(rows.take, rows.block.coords))
        block = Block(
            rows.size,
            (strip,),
            (),
            rows.where,
            labels=labels,
            effect_codes=coded.codes,
            time=rows.times,
            coords=coords,
        )
        return Rows(block, rows.size, None, {}, rows.weights, rows.frequency)


@dataclass(frozen=True, slots=True)
class DemeanedData(Observations):
    """Its closures are sent to workers, so none of them holds `self`."""

    coded: CodedData
    demeaning: Demeaning

    @property
    def data(self) -> Dataset:
        return self.coded.data

    @property
    def structure(self) -> Structure:
        return self.demeaning.structure

    @property
    def size(self) -> int:
        return self.coded.size

    def moments(self) -> Moments:
        options = self.structure, True, self.size, self.demeaning.scaling
        return self.fold(lambda rows: moments_of(rows, *options), Moments.merge).rescaled(
            options[3]
        )

    def sorted_by(self, name: str) -> "DemeanedData":
        return replace(self, coded=replace(self.coded, data=self.data.sorted_by(name), held=[]))

    def fold(self, start: Callable[[Rows], State], merge: Callable[[State, State], State]) -> State:
        demeaning = self.demeaning
        return self.coded.fold(lambda coded: start(demeaning(coded)), merge)

    def each(self, function: Callable[[Rows], State]) -> Iterator[State]:
        by_pieces = self._by_pieces(function)
        return chain.from_iterable(self.data.each(lambda rows: by_pieces(rows)[1]))

    def per_row(self, function: Callable[[Rows], np.ndarray], names: tuple[str, ...]) -> Any:
        by_pieces = self._by_pieces(function)

        def with_singletons(rows: Rows) -> np.ndarray:
            used, pieces = by_pieces(rows)
            return rows.take(used.spread(np.concatenate(pieces)))

        return self.data.per_row(with_singletons, names)

    def _by_pieces(
        self, function: Callable[[Rows], State]
    ) -> Callable[[Rows], tuple[Rows, list[State]]]:
        numbering, demeaning = self.coded.numbering, self.demeaning

        def apply(rows: Rows) -> tuple[Rows, list[State]]:
            coded = numbering.code(rows)
            return coded.rows, [function(demeaning(each)) for each in coded.pieces(demeaning.width)]

        return apply
