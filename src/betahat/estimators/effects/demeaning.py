"""The design's columns with the effects taken out, as a design of its own."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from betahat.data.block import Block
from betahat.data.design import Design
from betahat.data.labels import Labels
from betahat.data.structure import Part, Structure
from betahat.estimators.effects.coded import CodedRows
from betahat.numerics.by_level import subtract
from betahat.numerics.strip import Strip
from betahat.numerics.tuning import worth_compiling
from betahat.numerics.working_rows import WorkingRows
from betahat.sums.basis import Basis, DesignRows
from betahat.sums.layout import Layout
from betahat.sums.moments import Scaling


def demeaned_columns(layout: Layout) -> np.ndarray:
    """Every column of the layout but the intercept, which the effects absorb."""
    return np.arange(int(layout.structure.intercept), layout.size)


def within_structure(layout: Layout) -> Structure:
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


def within_units(layout: Layout, scaling: Scaling) -> Scaling:
    """Demeaned columns keep their scales, and need no shift."""
    numerics = np.append(0, layout.numerics[demeaned_columns(layout)])
    exponents = None if scaling.exponents is None else scaling.exponents[numerics]
    return Scaling(np.zeros(len(numerics)), exponents, scaling.weight_exponent)


def _numbered(codes: np.ndarray) -> Labels:
    return Labels(codes, np.arange(codes.max(initial=-1) + 1))


@dataclass(frozen=True, eq=False)
class Within(Design):
    """It encodes CodedRows rows. With no tables yet, its columns are only shifted."""

    original: Design
    basis: Basis
    rows: int
    tables: tuple[np.ndarray, ...] = ()  # levels x columns: the effects, then their corrections
    exact: bool = False  # whether to keep what rounding loses in demeaning

    def __post_init__(self) -> None:
        original = self.original
        self.__dict__.update(
            formula=original.formula,
            roles=original.roles,
            request=original.request,
            structure=within_structure(self.basis.layout),
        )

    @cached_property
    def scaling(self) -> Scaling:
        return within_units(self.basis.layout, self.basis.scaling)

    @property
    def width(self) -> int:
        return len(self.structure.numerics) - 1

    @property
    def compiled(self) -> bool:
        return worth_compiling(self.rows, 0, self.width + len(self.original.effects))

    def demean(self, placed: CodedRows) -> tuple[Strip, WorkingRows]:
        """In working units and padded, with the rows that they were made from."""
        rows = self._expanded(self.basis.encode(placed.part, self.rows))
        rows.compiled = self.compiled
        return subtract(rows, placed.codes, list(self.tables), self.exact), rows

    def _expanded(self, design_rows: DesignRows) -> WorkingRows:
        layout, rows = self.basis.layout, design_rows.rows
        columns = demeaned_columns(layout)
        if not layout.slots and np.array_equal(layout.numerics[columns], np.arange(1, rows.width)):
            return rows
        every = slice(0, rows.size)
        if self.exact:
            numbers = rows.exact(every)
            parts = [numbers.high, numbers.low]
        else:
            parts = [rows.rounded(every)]
        expanded = []
        for values in parts:
            raw = np.zeros((layout.raw_size, rows.size))
            raw[layout.dense] = values[layout.numerics[layout.dense]]
            for column, numeric in design_rows.indicators:
                raw[column, np.arange(rows.size)] = values[numeric]
            for targets, sources in layout.subtractions:
                raw[targets] -= raw[sources]
            expanded.append(raw[columns[0] : layout.size].T)
        shift = np.zeros(len(columns) + 1)
        return replace(rows, strips=(Strip(*expanded),), kept=None, shift=shift, exponents=None)

    def encode(self, batch: Any) -> Block:
        """Only the rows that the fit uses, with their clusters as numbers."""
        part, exponents = batch.part, self.scaling.exponents
        columns = [
            values[:, : self.width] for values in self.demean(batch)[0] if values is not None
        ]
        if exponents is not None:
            columns = [np.ldexp(values, exponents[1:]) for values in columns]
        block = part.block
        return Block(
            part.size,
            (Strip(*columns),),
            (),
            part.where,
            part.weights,
            part.frequency,
            labels=dict(zip(self.roles.cluster, map(_numbered, batch.clusters), strict=True)),
            time=None if block.time is None else part.take(block.time),
        )

    def _only_original(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Only the original design reads other data, or is saved.")

    with_roles = for_prediction = check = to_dict = _only_original
