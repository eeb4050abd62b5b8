"""The design's columns once the levels are known: their names, and where each lives.

Products are formed for *raw* columns, with one indicator for every cell of a part. Raw columns
are numbered so that the design's own come first, then the responses, then the spare cells that
contrasts remove. A sum contrast also subtracts a spare cell from its neighbours.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

import numpy as np

from betahat.data.labels import as_text, locate, spell
from betahat.data.levels import as_levels
from betahat.data.structure import CONSTANT, Factor, FactorAxis, Part, Role, Structure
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
        if any(factor.prefix for factor in structure.factors):
            self._check_names()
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

    def left_out(self, axis: FactorAxis) -> list[int]:
        """The positions of the reference levels, which have no column along a reduced axis."""
        factor, levels = self.structure.factors[axis.factor], self.levels[axis.factor]
        if not axis.reduced:
            return []
        return [len(levels) - 1] if factor.contrast == "sum" else _references(factor, levels)

    def kept(self, axis: FactorAxis) -> np.ndarray:
        """The positions of the levels that have a column."""
        idle = self.structure.factors[axis.factor].idle
        return np.delete(np.arange(len(self.levels[axis.factor])), [*self.left_out(axis), *idle])

    def spelled(self, factor: int) -> list[str]:
        """A factor's levels as names show them. Floats that are all whole have no point."""
        levels, pointed = self.levels[factor], self.structure.factors[factor].decimal_point
        whole = (
            levels.dtype.kind == "f" and (np.abs(levels) < 1e15).all() and not (levels % 1).any()
        )
        return as_text(levels).tolist() if whole and not pointed else spell(levels)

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
                factor, spelled = self.structure.factors[axis.factor], self.spelled(axis.factor)
                mark = ("S." if factor.contrast == "sum" else "T.") if axis.reduced else ""
                start = f"{factor.prefix}[" if factor.prefix else f"{factor.name}[{mark}"
                axis = tuple(f"{start}{spelled[level]}]" for level in self.kept(axis).tolist())
            axes.append(axis)
        return [":".join(reversed(names)) for names in product(*reversed(axes))]

    def _check_names(self) -> None:
        """Refuse a short name of i() that another coefficient has too."""
        names = Counter(np.delete(np.array(self.names, object), self.columns("instrument")))
        if repeated := [name for name, count in names.items() if count > 1]:
            raise BetahatError(f"Two terms both have {listing(repeated)}. Remove one of them.")

    def _place(self, part: Part, span: slice) -> None:
        factor_axes = {i: a for i, a in enumerate(part.axes) if isinstance(a, FactorAxis)}
        shape = [len(self.levels[a.factor] if isinstance(a, FactorAxis) else a) for a in part.axes]
        spare = np.zeros(shape, bool)
        for i, axis in factor_axes.items():
            spare.swapaxes(0, i)[np.delete(np.arange(shape[i]), self.kept(axis))] = True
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

    def from_raw(self, rows: Double) -> Double:
        """Rows of values of the raw columns, as values of the design's. They are overwritten."""
        for targets, sources in self.subtractions:
            rows[:, targets] -= rows[:, sources]
        return rows[:, : self.size]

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


def _references(factor: Factor, levels: np.ndarray) -> list[int]:
    if not factor.references:
        return [0]
    positions = locate(levels, as_levels(factor.references))
    if positions.min() < 0:
        raise BetahatError(
            f"The reference level {factor.references[positions.argmin()]!r} of {factor.name} is in "
            f"none of the rows used. The levels are {listing(spell(levels))}."
        )
    return positions.tolist()


def _with_idle_levels(moments: Moments, levels: tuple[np.ndarray, ...]) -> Structure:
    """The structure, with the levels marked at which i(t, d) has d = 0 in every row.

    Such a level, as of units that are never treated, would only be a column of zeros.
    """
    structure, factors = moments.structure, list(moments.structure.factors)
    for part in structure.parts:
        at, d = part.factors[0] if part.factors else None, part.numerics[0]
        if (
            at is not None
            and factors[at].prefix
            and part.term == factors[at].name
            and d != CONSTANT
        ):
            table, square = moments.tables[at,], plan(structure)[0][at,].position[d, d]
            active = moments.tallies[at].levels[table.cells[0][table.sums.high[:, square] > 0]]
            if len(active):
                idle = np.flatnonzero(locate(active, levels[at]) < 0)
                factors[at] = replace(factors[at], idle=tuple(idle.tolist()))
    return replace(structure, factors=tuple(factors))


@lru_cache(maxsize=64)
def without_factors(structure: Structure) -> Layout:
    return Layout(structure, ())


def layout_of(moments: Moments) -> Layout:
    structure = moments.structure
    if not structure.factors:
        return without_factors(structure)
    pairs = zip(moments.tallies, structure.factors, strict=True)
    levels = tuple(tally.ordered(factor) for tally, factor in pairs)
    if any(factor.prefix for factor in structure.factors):
        structure = _with_idle_levels(moments, levels)
    return Layout(structure, levels)
