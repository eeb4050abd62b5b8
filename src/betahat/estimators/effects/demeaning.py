"""The design's columns with the effects taken out, a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from betahat.data.dataset import Dataset, Observations
from betahat.data.fold import State
from betahat.data.rows import Rows
from betahat.data.structure import Part, Structure
from betahat.estimators.effects.coded import CodedData, CodedRows
from betahat.estimators.effects.level_sums import LevelSums, level_sums, total
from betahat.estimators.effects.slopes import Slope, slope_columns
from betahat.numerics.by_level import Entries, subtract
from betahat.numerics.strip import Strip
from betahat.numerics.tuning import worth_compiling
from betahat.numerics.working_rows import WorkingRows
from betahat.scores.scores import Scores
from betahat.sums.basis import Basis, DesignRows
from betahat.sums.cross_products import moments_of
from betahat.sums.group_sums import GroupSums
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


class EncodedRows(NamedTuple):
    """Some rows in working units, with the sparse matrices that go with them."""

    numbers: WorkingRows
    levels: list[Entries]  # D: the effects, and then their slopes
    indicators: list[Entries]  # the raw columns of any factors that are not among the numbers


@dataclass(frozen=True, eq=False)
class Demeaning:
    """Takes each row's effects out of its columns. With no tables yet, it only shifts them."""

    basis: Basis  # of the original columns
    size: int  # of the job, in rows, which chooses the kernels
    effects: int
    levels: int  # of all the effects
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
    def dense_width(self) -> int:
        """How many numbers `columns` gives for each row."""
        return self.width

    @property
    def table_rows(self) -> int:
        return self.levels + sum(len(slope.scale) for slope in self.slopes)

    @property
    def compiled(self) -> bool:
        return worth_compiling(self.size, 0, len(self.basis.scaling.shift))

    def without_numba(self) -> "Demeaning":
        """The same, on dense columns, as for a small job."""
        return Demeaning(
            self.basis, 0, self.effects, self.levels, self.slopes, self.tables, self.exact
        )

    def columns(self, coded: CodedRows) -> EncodedRows:
        """The columns that `level_sums` takes."""
        rows, levels = self._encoded(coded)
        return EncodedRows(self._expanded(rows), levels, [])

    def level_sums(self, columns: EncodedRows, exact: bool) -> LevelSums:
        """D'W times the demeaned columns, as the state of a fold."""
        tables, shape = list(product(columns.levels, self.tables)), (self.table_rows, self.width)
        return level_sums(columns.numbers, columns.levels, shape, tables, exact)

    def total(self, state: LevelSums) -> np.ndarray:
        """From the merged `level_sums`, D'W times the demeaned columns, padded."""
        return reduce(np.add, total(state).swapaxes(0, 1))

    def fold(
        self,
        coded: CodedData,
        start: Callable[[CodedRows], State],
        merge: Callable[[State, State], State],
    ) -> State:
        """A pass in pieces that suit `columns`."""
        return replace(coded, width=self.dense_width).fold(start, merge)

    def exact_sums(self, coded: CodedData) -> np.ndarray:
        """D'W times what is left of each column. Those sums nearly cancel."""
        exact = replace(self, exact=True)
        return self.total(
            self.fold(
                coded, lambda each: exact.level_sums(exact.columns(each), True), GroupSums.merge
            )
        )

    def moments(self, coded: CodedData, norms: np.ndarray, errors: np.ndarray) -> Moments:
        """The demeaned columns' moments. `norms` (before demeaning) and `errors` bound rounding."""
        options = self.structure, True, self.size, self.scaling
        found = coded.fold(lambda each: moments_of(self(each), *options), Moments.merge)
        return found.rescaled(self.scaling)

    def compacted(self, scores: Scores, coded: CodedData, growth: np.ndarray) -> Scores:
        """See `Variables.compacted`. Each column was `growth` times as large before demeaning."""
        return scores

    def _encoded(self, coded: CodedRows) -> tuple[DesignRows, list[Entries]]:
        rows = self.basis.encode(coded.rows, self.size)
        rows.working.compiled = self.compiled
        return rows, [*map(Entries, coded.codes), *slope_columns(self.slopes, coded, self.exact)]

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
        (rows, levels), unit = self._encoded(coded), self.scaling.unit(slice(1, None))
        tables = list(product(levels, self.tables))
        high, low = subtract(self._expanded(rows), tables, self.exact).first(self.width)
        strip = Strip(unit * high, None if low is None else unit * low)
        return coded.with_columns((strip,), coded.codes)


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
