"""The design's columns once the levels are known: their names, and where each lives.

Products are formed for *raw* columns, with one indicator for every cell of a part. Raw columns
are numbered so that the design's own come first, then the responses, then the spare cells that
contrasts remove. A sum contrast also subtracts a spare cell from its neighbours.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from betahat.data.labels import locate, spell
from betahat.data.levels import as_levels
from betahat.data.structure import Factor, FactorAxis, Part, Role, Structure
from betahat.errors import BetahatError, listing
from betahat.numerics.double import Double
from betahat.sums.cells import factor_set, plan
from betahat.sums.moments import Moments

MANY_LEVELS = 64


@dataclass(frozen=True, slots=True)
class Slot:
    """The raw columns of a part that has factors."""

    factors: tuple[int, ...]
    numerics: tuple[int, ...]
    columns: np.ndarray  # indexed by each factor's level, then by position in `numerics`


class Layout:
    def __init__(self, structure: Structure, levels: tuple[np.ndarray, ...]) -> None:
        self.structure, self.levels = structure, levels
        self.names: list[str] = []
        self.spans: list[slice] = []  # the columns of each part
        self.slots: list[Slot] = []
        self.subtractions: list[tuple[np.ndarray, np.ndarray]] = []  # (from these, take those)
        for part in structure.parts:
            names = self._names(part)
            self.spans.append(slice(len(self.names), len(self.names) + len(names)))
            self.names += names
        self.terms = len(self.names)
        self.size = self.raw_size = self.terms + structure.responses

        width = len(structure.numerics)
        self.numerics = np.empty(self.size, np.intp)  # the numeric column within each column
        self.numerics[self.terms :] = np.arange(width - structure.responses, width)
        dense = np.ones(self.size, bool)
        for part, span in zip(structure.parts, self.spans, strict=True):
            if part.factors:
                dense[span] = False
                self._place(part, span)
            else:
                self.numerics[span] = part.numerics
        self.dense = np.flatnonzero(dense)
        self.plain = self.size == width and not self.slots and (self.numerics == self.dense).all()

    def left_out(self, axis: FactorAxis) -> int:
        """The level that has no column where the axis is reduced."""
        factor, levels = self.structure.factors[axis.factor], self.levels[axis.factor]
        return len(levels) - 1 if factor.contrast == "sum" else _reference(factor, levels)

    def columns(self, role: Role) -> np.ndarray:
        """The positions of the terms in one part of the formula."""
        pairs = zip(self.structure.parts, self.spans, strict=True)
        spans = [np.arange(span.start, span.stop) for part, span in pairs if part.role == role]
        return np.concatenate([np.empty(0, np.intp), *spans])

    def _names(self, part: Part) -> list[str]:
        if not part.axes:
            return [self.structure.numerics[0]]
        axes = []
        for axis in part.axes:
            if isinstance(axis, FactorAxis):
                factor, spelled = (
                    self.structure.factors[axis.factor],
                    spell(self.levels[axis.factor]),
                )
                mark = ("S." if factor.contrast == "sum" else "T.") if axis.reduced else ""
                if axis.reduced:
                    del spelled[self.left_out(axis)]
                axis = tuple(f"{factor.name}[{mark}{level}]" for level in spelled)
            axes.append(axis)
        return [":".join(reversed(names)) for names in product(*reversed(axes))]

    def _place(self, part: Part, span: slice) -> None:
        factor_axes = {i: a for i, a in enumerate(part.axes) if isinstance(a, FactorAxis)}
        shape = [len(self.levels[a.factor] if isinstance(a, FactorAxis) else a) for a in part.axes]
        spare = np.zeros(shape, bool)
        for i, axis in factor_axes.items():
            if axis.reduced:
                spare.swapaxes(0, i)[self.left_out(axis)] = True
        columns, spares = np.empty(shape, np.intp), math.prod(shape) - (span.stop - span.start)
        columns.T[~spare.T] = np.arange(span.start, span.stop)
        columns[spare] = np.arange(self.raw_size, self.raw_size + spares)
        self.raw_size += spares
        for i, axis in factor_axes.items():
            if axis.reduced and self.structure.factors[axis.factor].contrast == "sum":
                if span.stop == span.start:  # a factor with one level has no column
                    continue
                along = columns.swapaxes(0, i)
                self.subtractions.append(
                    (along[:-1].ravel(), np.resize(along[-1], along[:-1].size))
                )
        numeric_axes = [i for i in reversed(range(len(shape))) if i not in factor_axes]
        columns = columns.transpose([*factor_axes, *numeric_axes])
        columns = columns.reshape(*columns.shape[: len(factor_axes)], -1)
        self.slots.append(Slot(part.factors, part.numerics, columns))
        for position, numeric in enumerate(part.numerics):
            own = columns[..., position]
            self.numerics[own[own < self.size]] = numeric

    @property
    def diagonal(self) -> slice | None:
        """The longest run of columns that no row shares, if it is long enough to matter."""
        runs = [
            span
            for part, span in zip(self.structure.parts, self.spans, strict=True)
            if span.stop - span.start >= MANY_LEVELS
            and len(part.numerics) == 1
            and all(self.structure.factors[f].contrast == "treatment" for f in part.factors)
        ]
        return max(runs, key=lambda span: span.stop - span.start, default=None)

    def raw_gram(self, moments: Moments) -> Double:
        if self.plain:
            return moments.gram
        gram, numerics = (
            Double.mostly_zeros(self.raw_size, self.raw_size),
            self.numerics[self.dense],
        )
        gram[self.dense[:, None], self.dense] = moments.gram[numerics[:, None], numerics]
        if not self.slots:
            return gram
        pairs = plan(self.structure)[0]
        recodings = [
            locate(levels, tally.levels)
            for levels, tally in zip(self.levels, moments.tallies, strict=True)
        ]
        dense = Slot((), tuple(numerics.tolist()), self.dense[None])
        for index, slot in enumerate(self.slots):
            for other in (dense, *self.slots[: index + 1]):
                key = factor_set(slot.factors, other.factors)
                table = moments.tables[key]
                codes = {f: recodings[f][cells] for f, cells in zip(key, table.cells, strict=True)}
                left = slot.columns[tuple(codes[f] for f in slot.factors)][:, :, None]
                right = other.columns[tuple(codes[f] for f in other.factors)][:, None, :]
                sums = table.sums[:, pairs[key].grid(slot.numerics, other.numerics)]
                gram[left, right] = gram[right, left] = sums
        return gram

    def gram(self, moments: Moments) -> Double:
        """The cross-products of the design's columns and the responses."""
        gram = self.raw_gram(moments)
        if self.plain:
            return gram
        for targets, sources in self.subtractions:
            gram[targets] -= gram[sources]
            gram[:, targets] -= gram[:, sources]
        return gram[: self.size, : self.size]

    def to_raw(self, combinations: Double) -> Double:
        """Rows that combine the leading columns, as combinations of all raw columns."""
        if combinations.shape[1] == self.raw_size:
            return combinations
        raw = Double.zeros(len(combinations), self.raw_size)
        raw[:, : combinations.shape[1]] = combinations
        for targets, sources in reversed(self.subtractions):
            spares = np.unique(sources)
            by_level = raw[:, targets].T[
                np.argsort(sources, kind="stable").reshape(len(spares), -1).T
            ]
            raw[:, spares] -= by_level.sum().T
        return raw


def _reference(factor: Factor, levels: np.ndarray) -> int:
    if factor.reference is None:
        return 0
    position = int(locate(levels, as_levels((factor.reference,)))[0])
    if position < 0:
        raise BetahatError(
            f"The reference level {factor.reference!r} of {factor.name} is in none of the rows "
            f"used. The levels are {listing(spell(levels))}."
        )
    return position


@lru_cache(maxsize=64)
def _without_factors(structure: Structure) -> Layout:
    return Layout(structure, ())


def layout_of(moments: Moments) -> Layout:
    structure = moments.structure
    if not structure.factors:
        return _without_factors(structure)
    pairs = zip(moments.tallies, structure.factors, strict=True)
    return Layout(structure, tuple(tally.ordered(factor) for tally, factor in pairs))
