"""The levels that a factor has been seen to take, and the order in which they become columns."""

import math
import re
from dataclasses import dataclass

import numpy as np

from betahat.data.labels import Labels, locate, spell, unite
from betahat.data.structure import MAX_COLUMNS, Factor, FactorAxis, Structure
from betahat.errors import BetahatError, listing

_NUMBER = re.compile(r"\s*[-+]?([\d,]*\.?\d+|\d+\.)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True, slots=True)
class Tally:
    """A factor's levels in the rows used, in the order met, with the number of rows in each."""

    levels: np.ndarray
    counts: np.ndarray
    declared: np.ndarray | None  # the user's order, which may list unused levels too

    @staticmethod
    def of(labels: Labels) -> tuple["Tally", Labels]:
        """The tally, and the labels coded by its levels."""
        counts = np.bincount(labels.codes, minlength=len(labels.levels))
        used = labels if counts.all() else labels.used()
        return Tally(
            used.levels, counts[counts > 0], labels.levels if labels.declared else None
        ), used

    def merge(self, later: "Tally") -> tuple["Tally", np.ndarray]:
        """Both together, and where the later one's levels are in it."""
        levels, positions = unite(self.levels, later.levels)
        counts = np.zeros(len(levels), np.int64)
        counts[: len(self.counts)] = self.counts
        counts[positions] += later.counts
        return Tally(levels, counts, _merge_orders(self.declared, later.declared)), positions

    def ordered(self, factor: Factor) -> np.ndarray:
        """The levels in the formula's order, else the declared one, else sorted."""
        if factor.implicit:
            self.refuse_numbers(factor)
        order = self.declared if factor.order is None else as_levels(factor.order)
        if order is None:
            return np.sort(self.levels)
        ranks = locate(order, self.levels)
        if factor.order is not None and (ranks < 0).any():
            unlisted = listing(spell(self.levels[ranks < 0]))
            raise BetahatError(f"{factor.name} has levels that its list lacks: {unlisted}.")
        listed = self.levels[ranks >= 0][np.argsort(ranks[ranks >= 0])]
        return np.concatenate([listed, np.sort(self.levels[ranks < 0])])

    def refuse_numbers(self, factor: Factor) -> None:
        """One stray word in a column of numbers must not make a dummy of every value."""
        if self.levels.dtype.kind != "O":
            return
        numeric = np.array([bool(_NUMBER.fullmatch(text[:64])) for text in self.levels], bool)
        if 2 * self.counts[numeric].sum() > self.counts.sum():
            odd = self.levels[~numeric]
            found = f"mostly numbers, but also {odd[0]!r}" if len(odd) else "numbers stored as text"
            raise BetahatError(
                f"Column {factor.name!r} holds {found}. Convert it to numbers, or write "
                f"C({factor.name}) to give each value a term of its own."
            )


def as_levels(values: tuple[object, ...]) -> np.ndarray:
    """Levels that were written in a formula."""
    if any(isinstance(value, str) for value in values):
        return np.array([str(value) for value in values], object)
    return np.array(values)


def _merge_orders(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    if first is second:
        return first
    # Batches that each declare their own levels in sorted order have declared no preference.
    declared = [levels for levels in (first, second) if levels is not None]
    all_sorted = all((levels[:-1] < levels[1:]).all() for levels in declared)
    if len(declared) == 1:
        return None if all_sorted else declared[0]
    order, _ = unite(*declared)
    return np.sort(order) if all_sorted else order


def check_width(structure: Structure, tallies: tuple[Tally, ...]) -> None:
    """Refuse a design with too many columns, before anything of that size is allocated."""
    sizes = [len(tally.levels) for tally in tallies]
    columns = sum(
        len(part.numerics)
        * math.prod(sizes[a.factor] - a.reduced for a in part.axes if isinstance(a, FactorAxis))
        for part in structure.parts
        if part.axes
    )
    if columns <= MAX_COLUMNS:
        return
    message = f"The design has {columns:,} columns or more, and the limit is {MAX_COLUMNS:,}."
    if sizes and max(sizes) > 2:
        largest = sizes.index(max(sizes))
        factor = structure.factors[largest]
        if factor.implicit:
            tallies[largest].refuse_numbers(factor)
        column = re.sub(r"^C\((.*?)[,)].*", r"\1", factor.name)
        message += (
            f" {factor.name!r} has the most levels, at least {sizes[largest]:,}. "
            f"Absorb it as an effect instead: y ~ x | {column}"
        )
    raise BetahatError(message)
