"""The levels that a factor has been seen to take, and the order in which they become columns."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from betahat.data.labels import Labels, locate, spell, unite
from betahat.data.structure import MAX_COLUMNS, Factor, FactorAxis, Structure
from betahat.errors import BetahatError, listing

_NUMBER = re.compile(r"\s*[-+]?([\d,]*\.?\d+|\d+\.)([eE][-+]?\d+)?\s*")
_FEW_LEVELS = 50  # so many may well be meant, even with one row each
_MOST_NAMED = 8
_FEW_NUMBERS = 10  # so many beside a commoner word may be a scale's steps


@dataclass(frozen=True, slots=True)
class Tally:
    """A factor's levels in the rows used, in the order met, with the number of rows in each."""

    levels: np.ndarray
    counts: np.ndarray
    declared: np.ndarray | None  # the user's order, which may list unused levels too
    places: np.ndarray | None = None  # where it lists only some levels, their places in the whole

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
        order = _by_places(self, later) or (_merge_orders(self.declared, later.declared), None)
        return Tally(levels, counts, *order), positions

    def without_unused(self) -> "Tally":
        """Naming no level that has no row. The places keep the order right when more are added."""
        if self.declared is None or (used := locate(self.levels, self.declared) >= 0).all():
            return self
        if self.places is None and _is_sorted(self.declared):
            return replace(self, declared=self.declared[used])
        return replace(self, declared=self.declared[used], places=self._places()[used])

    def rewording(self, other: "Tally") -> tuple[str, str] | None:
        """Two labels, each of one tally alone, that may stand at one place of a declared order."""
        if self.declared is None or other.declared is None:
            return None
        mine = np.flatnonzero(locate(other.declared, self.declared) < 0)
        theirs = np.flatnonzero(locate(self.declared, other.declared) < 0)
        if self.places is not None or other.places is not None:
            _, *shared = np.intersect1d(self._places()[mine], other._places()[theirs], True, True)
            mine, theirs = mine[shared[0]], theirs[shared[1]]
        if not len(mine) or not len(theirs):
            return None
        return self.declared[mine[0]], other.declared[theirs[0]]

    def _places(self) -> np.ndarray:
        assert self.declared is not None
        return np.arange(len(self.declared)) if self.places is None else self.places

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
        """A word among numbers, however often it stands, must not make a dummy of every value."""
        if self.levels.dtype.kind != "O":
            return
        numeric = np.array([bool(_NUMBER.fullmatch(text[:64])) for text in self.levels], bool)
        varied = numeric.sum() > max(_FEW_NUMBERS, (~numeric).sum())
        if varied or 2 * self.counts[numeric].sum() > self.counts.sum():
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


def _is_sorted(levels: np.ndarray) -> bool:
    return bool((levels[:-1] < levels[1:]).all())


def _by_places(first: Tally, second: Tally) -> tuple[np.ndarray, np.ndarray] | None:
    """The levels and places of two parts of one declared order, if that is what they are."""
    if first.declared is None or second.declared is None or first.places is second.places is None:
        return None
    levels, positions = unite(first.declared, second.declared)
    places = np.empty(len(levels), np.int64)
    places[positions], places[: len(first.declared)] = second._places(), first._places()
    if (places[positions] != second._places()).any() or len(set(places)) < len(places):
        return None
    return levels[np.argsort(places)], np.sort(places)


def _merge_orders(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    if first is second:
        return first
    # Batches that each declare their own levels in sorted order have declared no preference.
    declared = [levels for levels in (first, second) if levels is not None]
    all_sorted = all(map(_is_sorted, declared))
    if len(declared) == 1:
        return None if all_sorted else declared[0]
    order, _ = unite(*declared)
    return np.sort(order) if all_sorted else order


def refuse_identifiers(structure: Structure, tallies: tuple[Tally, ...]) -> None:
    """Refuse plain text that names the rows, where its terms leave no row to spare."""
    if not tallies or (terms := _count_columns(structure, tallies) + 1) < tallies[0].counts.sum():
        return
    if advice := _advice_on_identifiers(structure, tallies):
        raise BetahatError(f"There are {terms:,} terms, and no more rows than that. {advice}")


def _advice_on_identifiers(structure: Structure, tallies: tuple[Tally, ...]) -> str:
    """Sentences on the columns of plain text in which most rows have a value of their own."""
    found, rows = {}, int(tallies[0].counts.sum())
    for factor, tally in zip(structure.factors, tallies, strict=True):
        if factor.implicit and len(tally.levels) > max(rows // 2, _FEW_LEVELS):
            tally.refuse_numbers(factor)
            found[factor.name] = len(tally.levels)
    if not (names := list(found)[:_MOST_NAMED]):
        return ""
    counts = " and ".join(f"{name!r} has {found[name]:,}" for name in names)
    typed = list(map(_as_typed, names))
    return (
        f"In {rows:,} rows, {counts} different values, as an identifier does. Leave "
        f"{'them' if typed[1:] else 'it'} out, as in y ~ . - {' - '.join(typed)}. For a term of "
        f"each value, write C({typed[0]}), or absorb it as an effect: y ~ x | {typed[0]}"
    )


def _as_typed(name: str) -> str:
    return name if name.isidentifier() or name.endswith(("`", ")")) else f"`{name}`"


def _count_columns(structure: Structure, tallies: tuple[Tally, ...]) -> int:
    """The terms but the intercept."""
    sizes = [len(tally.levels) for tally in tallies]
    return sum(
        len(part.numerics)
        * math.prod(sizes[a.factor] - a.reduced for a in part.axes if isinstance(a, FactorAxis))
        for part in structure.parts
        if part.axes
    )


def check_width(structure: Structure, tallies: tuple[Tally, ...]) -> None:
    """Refuse a design with too many columns, before anything of that size is allocated."""
    if (columns := _count_columns(structure, tallies)) <= MAX_COLUMNS:
        return
    sizes = [len(tally.levels) for tally in tallies]
    message = f"The design has {columns:,} columns or more, and the limit is {MAX_COLUMNS:,}."
    if sizes and (advice := _advice_on_identifiers(structure, tallies)):
        message += f" {advice}"
    elif sizes and max(sizes) > 2:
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
