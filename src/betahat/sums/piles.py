"""States of folds over millions of levels, which must not be rebuilt for every batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

Piece = TypeVar("Piece")

_SMALL = 4_000_000  # stored numbers that are not worth adding up early


@dataclass(frozen=True, slots=True)
class Pile(Generic[Piece]):
    """Pieces that are added up only when the later ones together outgrow the first."""

    add: Callable[[list[Piece]], Piece]
    size: Callable[[Piece], int]
    pieces: list[Piece]

    def merge(self, later: "Pile[Piece]") -> "Pile[Piece]":
        merged = replace(self, pieces=self.pieces + later.pieces)
        first, *rest = map(self.size, merged.pieces)
        # A state may travel, so it never outgrows its total by much, however many rows made it.
        due = sum(rest) > max(first, min(8 * first, _SMALL))
        return replace(self, pieces=[merged.total()]) if due else merged

    def total(self) -> Piece:
        return self.add(self.pieces)


def merge_each(first: list, later: list) -> list:
    """For a fold of several states at once, each of which has a `merge`."""
    return [one.merge(other) for one, other in zip(first, later, strict=True)]
