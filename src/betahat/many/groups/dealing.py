"""One pass that deals the rows out by group, so that each group can be read alone and often.

Rows are gathered into runs that fit in memory, and each run is sorted by group. Where there are
several and the source is not in memory, they go to a temporary file in pages. Taking the groups in
order reads each page once.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Request
from betahat.data.dataset import Dataset
from betahat.data.labels import Labels, concatenate
from betahat.data.rows import OUTSIDE_SUBSET, Rows
from betahat.data.structure import MAX_COLUMNS
from betahat.many.groups.keys import GroupKeys
from betahat.numerics import tuning
from betahat.sources.local import batch_rows
from betahat.sources.pieces import join_columns
from betahat.sources.spool import PickleFile, place_in_data
from betahat.sources.tables.column import join_labels

# Two more columns of a dealt row: its position in the data, and whether the subset takes it.
_POSITION, _INSIDE = "position=", "inside="
_PAGES = 128  # of a run in the file; one page of every run is in memory at a time


def take_rows(batch: Batch, rows: np.ndarray, request: Request) -> Batch:
    """Some rows of the requested columns, with few levels beside those that they have."""

    def taken(column: Any) -> Any:
        if not isinstance(column, Labels):
            return column.take(rows)
        # A declared order is kept whole, unless it is too long to be a factor's.
        if len(column.levels) <= max(len(rows), MAX_COLUMNS * column.declared):
            return column.take(rows)
        if len(column.levels) < 8 * len(rows):
            return column.take(rows).used()
        used, codes = np.unique(np.append(column.codes[rows], -1), return_inverse=True)
        return Labels(codes[:-1] - 1, column.levels[used[1:]], column.declared)

    return Batch(
        len(rows),
        {name: taken(batch.values[name]) for name in request.values},
        {name: taken(batch.labels[name]) for name in request.labels},
        partial(_among, batch.where, rows),
        dayfirst=batch.dayfirst,
    )


def _among(where: Callable[[int], str], rows: np.ndarray, row: int) -> str:
    return where(int(rows[row]))


def _placed(batch: Batch) -> Batch:
    """The batch, naming each row by its position in the data, and holding nothing else."""
    where = partial(_among, partial(place_in_data, 0), np.asarray(batch.values[_POSITION]))
    return replace(batch, where=where)


def _joined(batches: Sequence[Batch]) -> Batch:
    first = batches[0]
    if len(batches) == 1:
        return first
    values = {name: join_columns([b.values[name] for b in batches]) for name in first.values}
    labels = {name: join_labels([b.labels[name] for b in batches]) for name in first.labels}
    return _placed(Batch(sum(batch.size for batch in batches), values, labels, first.where))


class _Run:
    """Consecutive rows that all have a group, sorted by it. Each group's keep their order."""

    def __init__(
        self, rows: Batch, by: tuple[str, ...], kept: Request, file: PickleFile | None
    ) -> None:
        self.keys, groups = GroupKeys.of_rows(by, [rows.labels[name] for name in by])
        self.edges = np.append(0, np.bincount(groups).cumsum())
        self.inside = np.bincount(groups, np.asarray(rows.values[_INSIDE])) > 0
        small = groups.astype(np.min_scalar_type(len(self.keys)))  # small types sort by radix
        order = np.argsort(small, kind="stable")
        self._file, self._kept = file, kept
        self._step = -(-rows.size // (_PAGES if file else 1))
        pages = (
            _placed(take_rows(rows, order[at : at + self._step], kept))
            for at in range(0, rows.size, self._step)
        )
        self._spans = [file.write(page) for page in pages] if file else []
        self._open = 0, file.read(self._spans[0]) if file else next(pages)

    def pieces(self, group: int, most: int) -> Iterator[Batch]:
        """The rows of one of its own groups, no more than `most` at a time."""
        start, stop = self.edges[group : group + 2].tolist()
        while start < stop:
            number, first = divmod(start, self._step)
            count = min(stop - start, self._step - first, most)
            yield take_rows(self._page(number), np.arange(first, first + count), self._kept)
            start += count

    def _page(self, number: int) -> Batch:
        if self._file and self._open[0] != number:
            self._open = number, self._file.read(self._spans[number])
        return self._open[1]


class DealtRows:
    """The rows of a dataset by group. A group that the subset leaves out altogether is not one."""

    def __init__(self, data: Dataset, request: Request) -> None:
        """`request` has the columns that a group's fit reads."""
        by = data.design.roles.by
        self.dropped = Counter[str]()  # the rows that are in no group
        self._most = batch_rows(len(request.names))
        self._file: PickleFile | None = None
        self._runs = list(self._deal(data, request | Request((_POSITION,))))
        self.keys = GroupKeys(by, tuple(Labels(np.arange(0), np.arange(0)) for _ in by))
        if self._runs:
            self._index(by)

    def _deal(self, data: Dataset, kept: Request) -> Iterator[_Run]:
        by, request = data.design.roles.by, data.design.request
        most = tuning.DEALT_CELLS // (len(request.values) + len(request.labels) + 2)
        waiting: list[Batch] = []
        start = held = 0
        for batch, size, dropped in data.each(partial(_in_groups, by, request)):
            self.dropped += dropped
            positions = np.asarray(batch.values[_POSITION]) + start
            self._dayfirst, values = batch.dayfirst, {**batch.values, _POSITION: positions}
            waiting.append(_placed(replace(batch, values=values, dayfirst=None)))
            start, held = start + size, held + batch.size
            if held > most:
                if not (self._file or data.source.in_memory):
                    self._file = PickleFile()
                yield _Run(_joined(waiting), by, kept, self._file)
                waiting, held = [], 0
        if held:
            yield _Run(_joined(waiting), by, kept, self._file)

    def _index(self, by: tuple[str, ...]) -> None:
        """Number the groups of all the runs together, and list the parts that each one has."""
        runs = self._runs
        labels = [concatenate(each) for each in zip(*(r.keys.columns for r in runs), strict=True)]
        keys, groups = GroupKeys.of_rows(by, labels)
        sizes = np.bincount(groups, np.concatenate([np.diff(run.edges) for run in runs]))
        inside = np.bincount(groups, np.concatenate([run.inside for run in runs])) > 0
        self.keys = GroupKeys(by, tuple(each.take(inside).used() for each in keys.columns))
        self.sizes = sizes[inside].astype(np.int64)
        self.dropped += Counter({OUTSIDE_SUBSET: int(sizes[~inside].sum())})
        parts = np.concatenate(
            [np.mgrid[at : at + 1, : len(run.keys)].reshape(2, -1).T for at, run in enumerate(runs)]
        )
        self._parts = parts[np.argsort(groups, kind="stable")]  # a run, and its own group in it
        counts = np.bincount(groups)
        self._ranges = np.column_stack([counts.cumsum() - counts, counts.cumsum()])[inside]

    def is_one_batch(self, group: int) -> bool:
        return bool(self.sizes[group] <= self._most)

    @property
    def in_memory(self) -> bool:
        return self._file is None

    def batches(self, group: int) -> Iterator[Batch]:
        """One group's rows, in the order that they had."""
        waiting: list[Batch] = []
        held = 0
        for run, own in self._parts[slice(*self._ranges[group])].tolist():
            for piece in self._runs[run].pieces(own, self._most):
                if held + piece.size > self._most:
                    yield replace(_joined(waiting), dayfirst=self._dayfirst)
                    waiting, held = [], 0
                waiting.append(piece)
                held += piece.size
        yield replace(_joined(waiting), dayfirst=self._dayfirst)


def _in_groups(
    by: tuple[str, ...], request: Request, rows: Rows
) -> tuple[Batch, int, Counter[str]]:
    """A batch's rows that have a group, the size of the whole, and the others by reason."""
    block = rows.block
    assert block.batch is not None
    labelled = np.all([block.labels[name].codes >= 0 for name in by], 0)
    dropped = Counter(block.left_out)
    for reason, mask in rows.reasons:
        dropped[reason] += int(np.count_nonzero(mask & ~labelled))
    positions = np.flatnonzero(labelled)
    inside = np.ones(len(positions), bool) if block.outside is None else ~block.outside[positions]
    batch = take_rows(block.batch, positions, request)
    values = {**batch.values, _POSITION: positions, _INSIDE: inside}
    return _placed(replace(batch, values=values)), block.size, dropped
