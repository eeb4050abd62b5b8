"""The one pass that gathers each group's counts and cross-products.

Where groups have few rows each, the rows take less room than their cross-products. So rows are kept
as they are until summing them would shrink them.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.labels import Labels, concatenate
from betahat.data.rows import Rows
from betahat.errors import BetahatError
from betahat.many.columns import DenseColumns, has_low, total_weights
from betahat.many.groups.keys import number_groups
from betahat.many.groups.summing import (
    GroupedMoments,
    GroupedRows,
    add_groups,
    are_few,
    sum_few_groups,
    sum_groups,
)
from betahat.numerics import tuning
from betahat.numerics.batched.records import BatchedMoments, DenseRows, Shape
from betahat.sums.group_sums import GroupSums
from betahat.sums.precision import Precision

MAX_SUMS = 2**30  # groups times the square of the columns; each takes 8 bytes
_PIECE_CELLS = 2**21
_OVERHEAD = 256  # the objects of a piece take the room of about this many numbers

# What is counted for each group: these two, the rows dropped for each reason under its text, and
# the rows at each of the factors' reference levels under its number.
NOBS, LOG_WEIGHTS = "nobs", "log weights"
Counts = dict[str | int, np.ndarray]


@dataclass(frozen=True, slots=True)
class GroupData:
    """What some rows hold for the groups that occur in them."""

    shape: Shape
    labels: tuple[Labels, ...]  # each group's, in each `by` column
    counts: Counts
    dropped: Counter[str]  # includes rows that have no group
    rows: int
    precision: Precision  # of all the groups together
    unsummed: tuple[GroupedRows, ...] = ()
    summed: tuple[GroupedMoments, ...] = ()

    @property
    def groups(self) -> int:
        return len(self.labels[0].codes)

    @property
    def size(self) -> int:
        """The numbers that are stored."""
        unsummed = sum(piece.rows.high.size for piece in self.unsummed)
        return unsummed + sum(2 * piece.moments.products.high.size for piece in self.summed)

    @property
    def summed_size(self) -> int:
        """About the numbers that one matrix for each group would store."""
        return self.groups * self.shape.width**2

    @property
    def lacks_level(self) -> np.ndarray:
        """1 for each group that has no row at some reference level, and else 0."""
        lacks = np.zeros(self.groups)
        for name, rows in self.counts.items():
            if isinstance(name, int):
                lacks[rows == 0] = 1
        return lacks

    def moments(self, large: bool, threads: int | None) -> BatchedMoments:
        """Every group's, in the order of `labels`."""
        every = np.arange(self.groups)
        fresh = (sum_groups(piece, self.groups, large, threads) for piece in self.unsummed)
        pieces = [*self.summed, *(GroupedMoments(every, moments) for moments in fresh)]
        return pieces[0].moments if len(pieces) == 1 else add_groups(pieces, self.groups, threads)

    def condensed(self, threads: int | None) -> "GroupData":
        """The same data with its rows summed, if they are many and that takes less room."""
        first, stop, width = self.shape
        if self.summed_size > MAX_SUMS:
            raise BetahatError(
                f"{self.groups:,} groups or more, of {stop - first:,} terms each, "
                f"are past the limit of {MAX_SUMS * 8 / 2**30:.0f} GB of sums. Fit fewer groups "
                "at a time, or fewer terms."
            )
        if self.size <= self.summed_size or not tuning.worth_compiling_many(self.rows, width):
            return self
        total = GroupedMoments(np.arange(self.groups), self.moments(True, threads))
        return replace(self, unsummed=(), summed=(total,))


def gather_groups(data: Dataset, columns: DenseColumns, threads: int | None) -> GroupData:
    """The data of all the groups, in the order met."""
    add = partial(_add, 1 if data.source.distributed else threads)
    by = data.design.roles.by

    def start(rows: Rows) -> GroupSums[GroupData]:
        size = rows.block.size
        used = None if rows.kept is None else np.bincount(rows.kept, minlength=size) > 0
        step = _PIECE_CELLS // columns.shape.width

        def sums_from(first: int) -> GroupSums[GroupData]:
            piece = slice(first, min(first + step, size))
            found = _group_data(by, columns, rows, used, piece).condensed(1)
            return GroupSums(add, _room, [found], _allowance)

        return reduce(GroupSums.merge, map(sums_from, range(0, max(size, 1), step)))

    return _joined(data.fold(start, GroupSums.merge).pieces)


def _group_data(
    by: tuple[str, ...], columns: DenseColumns, rows: Rows, used: np.ndarray | None, piece: slice
) -> GroupData:
    """Of a piece of a batch. `used` marks the batch's complete rows, unless all are complete."""
    block = rows.block
    keys = [block.labels[name].take(piece) for name in by]
    kept: np.ndarray | slice = slice(None)
    labelled = kept
    if used is not None:
        kept, labelled = np.flatnonzero(used[piece]), np.all([key.codes >= 0 for key in keys], 0)
        if block.outside is not None:
            labelled = labelled & ~block.outside[piece]
    groups, labels, sizes = number_groups([key.take(labelled) for key in keys])
    counts: Counts = {NOBS: sizes.astype(float)}
    dropped = Counter({} if piece.start else block.left_out)
    for reason, mask in rows.reasons:
        lost = np.bincount(groups[mask[piece][labelled]], minlength=len(sizes))
        counts[reason], counts[NOBS] = counts.get(reason, 0) + lost, counts[NOBS] - lost
        dropped[reason] += int(np.count_nonzero(mask[piece]))
    if used is not None:
        groups = groups[used[piece][labelled]]

    codes = columns.codes(block, piece)
    for number, at_level in enumerate(columns.reference_levels(codes)):
        counts[number] = np.bincount(groups, at_level[kept], len(sizes))
    frequency = 1.0 if block.frequency is None else block.frequency[piece][kept]
    if block.frequency is not None:
        counts[NOBS] = np.bincount(groups, frequency, len(sizes))
    if block.weights is not None:
        logs = np.log(block.weights[piece][kept]) * frequency
        counts[LOG_WEIGHTS] = np.bincount(groups, logs, len(sizes))

    # The batch's first piece speaks for all of it.
    whole = rows.subset(np.arange(0)) if piece.start else rows
    precision = Precision.of(whole, columns.layout.structure)
    counted = columns.shape, labels, counts, dropped, len(groups), precision
    size = piece.stop - piece.start
    if not codes and are_few(len(groups), len(sizes), columns.shape.width):
        every = groups
        if used is not None:
            every = np.full(size, -1)
            every[kept] = groups
        if summed := sum_few_groups(columns.uncopied(block, piece), every, len(sizes)):
            return GroupData(*counted, summed=(summed,))
    dense = columns.allocate(size, has_low(block), total_weights(block, piece))
    columns.fill(dense, block, piece, codes)
    return GroupData(*counted, unsummed=(GroupedRows(groups, dense.take(kept)),))


def _room(data: GroupData) -> int:
    return data.size + _OVERHEAD


def _allowance(first: GroupData) -> int:
    """Joining copies every row, so it waits until the rows well outweigh the groups' sums."""
    sums = first.summed_size
    return 2 * sums + min(16 * sums, tuning.DEFERRED_SUMS) - first.size


def _add(threads: int | None, pieces: list[GroupData]) -> GroupData:
    return _joined(pieces).condensed(threads)


def _joined(pieces: list[GroupData]) -> GroupData:
    """The pieces with one numbering of their groups. Counts are added, but no rows are summed."""
    if len(pieces) == 1:
        return pieces[0]
    keys = [concatenate(column) for column in zip(*(piece.labels for piece in pieces), strict=True)]
    codes, labels, sizes = number_groups(keys)
    counts: Counts = {}
    unsummed, summed = [], []
    ends = np.cumsum([piece.groups for piece in pieces])
    for piece, places in zip(pieces, np.split(codes, ends[:-1]), strict=True):
        for name, values in piece.counts.items():
            if name not in counts:
                counts[name] = np.zeros(len(sizes))
            counts[name][places] += values
        unsummed += [GroupedRows(places[groups], rows) for groups, rows in piece.unsummed]
        summed += [GroupedMoments(places[groups], moments) for groups, moments in piece.summed]
    if unsummed:
        groups, rows = zip(*unsummed, strict=True)
        unsummed = [GroupedRows(np.concatenate(groups), DenseRows.join(list(rows)))]
    dropped = sum((piece.dropped for piece in pieces), Counter[str]())
    used = sum(piece.rows for piece in pieces)
    precision = reduce(Precision.merge, (piece.precision for piece in pieces))
    return GroupData(
        pieces[0].shape, labels, counts, dropped, used, precision, (*unsummed,), (*summed,)
    )
