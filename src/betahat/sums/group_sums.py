"""Sums by group, as the state of a fold, for groups that run into the millions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from betahat.data.labels import Labels, cell_labels, concatenate, cross
from betahat.numerics import tuning
from betahat.numerics.double import Double

Piece = TypeVar("Piece")


@dataclass(frozen=True, slots=True)
class GroupSums(Generic[Piece]):
    """A piece for each batch. They are added up only when the later ones outgrow the first.

    So a table of all the groups is not rebuilt for every batch. `by_label` makes the usual kind;
    groups that are already numbered can bring a cheaper `add` of their own.
    """

    add: Callable[[list[Piece]], Piece]
    size: Callable[[Piece], int]  # how many numbers a piece stores
    pieces: list[Piece]
    allowance: Callable[[Piece], int] | None = None  # numbers that may wait, given the first piece
    waiting: int = 0  # the size of all the pieces but the first

    def merge(self, later: "GroupSums[Piece]") -> "GroupSums[Piece]":
        pieces = self.pieces + later.pieces
        waiting = self.waiting + self.size(later.pieces[0]) + later.waiting
        # A state may be sent between machines, so it never outgrows its total by much.
        first = self.size(pieces[0])
        limit = max(first, min(8 * first, tuning.DEFERRED_SUMS))
        if waiting > limit and (self.allowance is None or waiting > self.allowance(pieces[0])):
            pieces, waiting = [self.add(pieces)], 0
        return replace(self, pieces=pieces, waiting=waiting)

    def total(self) -> Piece:
        return self.add(self.pieces)


class LabelledSums(NamedTuple):
    """A row of sums for each combination of labels that occurs."""

    labels: tuple[Labels, ...]  # of each row, in each of the columns that make the groups
    sums: Any  # a vector, or a dense or sparse matrix; `by` also takes a Double

    def by(self, *columns: int) -> "LabelledSums":
        """The sums over the wider groups that some of the columns make."""
        labels = [self.labels[column] for column in columns]
        codes, cells = cross(*labels)
        return LabelledSums(cell_labels(cells, labels), sum_rows(self.sums, codes, cells.shape[1]))


def by_label(labels: tuple[Labels, ...], sums: Any) -> GroupSums[LabelledSums]:
    """One batch's sums, in which no combination of labels repeats."""
    return GroupSums(_add, lambda piece: piece.sums.size, [LabelledSums(labels, sums)])


def _add(pieces: list[LabelledSums]) -> LabelledSums:
    if len(pieces) == 1:
        return pieces[0]
    labels = tuple(map(concatenate, zip(*(piece.labels for piece in pieces), strict=True)))
    if not isinstance(pieces[0].sums, np.ndarray):
        from scipy import sparse

        stacked = sparse.vstack([piece.sums for piece in pieces], "csr")
        return LabelledSums(labels, stacked).by(*range(len(labels)))
    codes, cells = cross(*labels)
    total, stop = np.zeros((cells.shape[1], *pieces[0].sums.shape[1:])), 0
    for _, sums in pieces:
        own, stop = codes[stop : stop + len(sums)], stop + len(sums)
        if len(own) and (np.diff(own) == 1).all():  # as where every batch meets every group
            total[own[0] : own[-1] + 1] += sums
        elif sums.ndim == 1:
            np.add.at(total, own, sums.astype(np.float64, copy=False))
        else:
            total[own] = total.take(own, 0) + sums
    return LabelledSums(cell_labels(cells, labels), total)


def sum_rows(values: Any, codes: np.ndarray, count: int) -> Any:
    if isinstance(values, Double):
        return values.sum_by(codes, count)
    if values.ndim == 1:
        return np.bincount(codes, values, count)
    from scipy import sparse

    ones, starts = np.ones(len(codes)), np.arange(len(codes) + 1)
    return sparse.csc_array((ones, codes, starts), shape=(count, len(codes))) @ values
