"""The fold that gathers each group's sums.

Where groups have few rows each, the rows are smaller than their sums. So a batch is summed only if
that shrinks it, and what has been gathered is pooled only as fast as it grows.
"""

from collections import Counter
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design
from betahat.data.labels import Labels, cell_labels, concatenate, cross
from betahat.data.rows import Rows, complete_rows
from betahat.errors import BetahatError
from betahat.many.groups.columns import Columns, has_low, total_weights
from betahat.many.groups.summing import GroupedMoments, GroupedRows, add_groups, sum_groups
from betahat.numerics import tuning
from betahat.numerics.batched.records import BatchedMoments, DenseRows

MAX_SUMS = 2**30  # groups times the square of the columns; each takes 8 bytes
NOBS, LOG_WEIGHTS = "nobs", "log weights"  # the other counts are numbered baselines, and reasons

_PIECE_CELLS = 2**21
_MOST_PIECES = 256


@dataclass(frozen=True, slots=True)
class Share:
    """What some rows hold for the groups that occur in them."""

    keys: tuple[Labels, ...]  # each group's labels
    counts: dict[str | int, np.ndarray]  # for each group
    dropped: Counter[str]  # rows with no group too
    rows: int
    loose: tuple[GroupedRows, ...] = ()
    summed: tuple[GroupedMoments, ...] = ()

    @property
    def groups(self) -> int:
        return len(self.keys[0].codes)

    @property
    def size(self) -> int:
        rows = sum(piece.rows.high.size for piece in self.loose)
        return rows + sum(2 * piece.moments.products.high.size for piece in self.summed)

    def total(self, large: bool, threads: int | None) -> BatchedMoments:
        """Every group's moments, in the order of `keys`."""
        fresh = [sum_groups(piece, self.groups, large, threads) for piece in self.loose]
        if len(fresh) == 1 and not self.summed:
            return fresh[0]
        pieces = [GroupedMoments(np.arange(self.groups), moments) for moments in fresh]
        return add_groups([*self.summed, *pieces], self.groups, threads)


@dataclass(frozen=True, slots=True)
class Pooling:
    design: Design
    columns: Columns
    threads: int | None  # for merging, which the source does not spread

    def start(self, batch: Batch) -> tuple[Share, ...]:
        part = complete_rows(self.design.encode(batch), self.design)
        used = None if part.kept is None else np.bincount(part.kept, minlength=batch.size) > 0
        step = _PIECE_CELLS // self.columns.shape.width
        shares = (
            (self._condensed(self._share(part, used, slice(at, min(at + step, batch.size))), 1),)
            for at in range(0, max(batch.size, 1), step)
        )
        return reduce(self.merge, shares)

    def merge(self, first: tuple[Share, ...], later: tuple[Share, ...]) -> tuple[Share, ...]:
        shares = first + later
        pooled = max(share.groups for share in shares) * self.columns.shape.width**2
        if (
            sum(share.size for share in shares) > 2 * pooled + tuning.UNPOOLED_NUMBERS
            or len(shares) > _MOST_PIECES
        ):
            return (self._condensed(self.join(shares), self.threads),)
        return shares

    def _share(self, part: Rows, used: np.ndarray | None, rows: slice) -> Share:
        block, columns = part.block, self.columns
        keys = [block.labels[name].take(rows) for name in self.design.roles.by]
        kept: np.ndarray | slice = slice(None)
        labelled = kept
        if used is not None:
            kept, labelled = np.flatnonzero(used[rows]), np.all([k.codes >= 0 for k in keys], 0)
        groups, labels, sizes = _number([key.take(labelled) for key in keys])
        counts: dict[str | int, np.ndarray] = {NOBS: sizes.astype(float)}
        dropped: Counter[str] = Counter()
        for reason, mask in part.reasons:
            lost = np.bincount(groups[mask[rows][labelled]], minlength=len(sizes))
            counts[reason], counts[NOBS] = counts.get(reason, 0) + lost, counts[NOBS] - lost
            dropped[reason] += int(np.count_nonzero(mask[rows]))
        if used is not None:
            groups = groups[used[rows][labelled]]

        codes, weights = columns.codes(block, rows), total_weights(block, rows)
        matrix = columns.allocate(rows.stop - rows.start, has_low(block), weights)
        columns.fill(matrix, block, rows, codes)
        for number, holds in enumerate(columns.baselines(codes)):
            counts[number] = np.bincount(groups, holds[kept], len(sizes))
        frequency = 1.0 if block.frequency is None else block.frequency[rows][kept]
        if block.frequency is not None:
            counts[NOBS] = np.bincount(groups, frequency, len(sizes))
        if block.weights is not None:
            logs = np.log(block.weights[rows][kept]) * frequency
            counts[LOG_WEIGHTS] = np.bincount(groups, logs, len(sizes))
        return Share(
            labels, counts, dropped, len(groups), (GroupedRows(groups, matrix.take(kept)),)
        )

    def join(self, shares: tuple[Share, ...]) -> Share:
        """One share of all their groups. Nothing is summed yet."""
        if len(shares) == 1:
            return shares[0]
        keys = [concatenate(axis) for axis in zip(*(share.keys for share in shares), strict=True)]
        codes, labels, sizes = _number(keys)
        counts: dict[str | int, np.ndarray] = {}
        loose, summed = [], []
        ends = np.cumsum([share.groups for share in shares])
        for share, places in zip(shares, np.split(codes, ends[:-1]), strict=True):
            for name, values in share.counts.items():
                if name not in counts:
                    counts[name] = np.zeros(len(sizes))
                counts[name][places] += values
            loose += [piece._replace(groups=places[piece.groups]) for piece in share.loose]
            summed += [piece._replace(groups=places[piece.groups]) for piece in share.summed]
        if loose:
            groups, matrices = zip(*loose, strict=True)
            loose = [GroupedRows(np.concatenate(groups), DenseRows.join(list(matrices)))]
        return Share(
            labels,
            counts,
            sum((share.dropped for share in shares), Counter()),
            sum(share.rows for share in shares),
            tuple(loose),
            tuple(summed),
        )

    def _condensed(self, share: Share, threads: int | None) -> Share:
        width = self.columns.shape.width
        if share.groups * width**2 > MAX_SUMS:
            raise BetahatError(
                f"{share.groups:,} groups or more, of {self.columns.layout.terms:,} terms each, "
                f"are past the limit of {MAX_SUMS * 8 / 2**30:.0f} GB of sums. Fit fewer groups "
                "at a time, or fewer terms."
            )
        large = tuning.worth_compiling_many(share.rows, 0, width)
        if large and share.size > share.groups * width**2:
            total = GroupedMoments(np.arange(share.groups), share.total(True, threads))
            return replace(share, loose=(), summed=(total,))
        return share


def _number(keys: list[Labels]) -> tuple[np.ndarray, tuple[Labels, ...], np.ndarray]:
    """Each row's group, each group's labels, and each group's number of rows."""
    groups, cells = cross(*keys)
    sizes = np.bincount(groups, minlength=cells.shape[1])
    if not (present := sizes > 0).all():
        groups, cells, sizes = (present.cumsum() - 1)[groups], cells[:, present], sizes[present]
    return groups, cell_labels(cells, keys), sizes
