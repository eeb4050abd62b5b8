"""The first passes: which levels there are, and which rows are singletons."""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.data.batch import Batch
from betahat.data.design import Design
from betahat.data.fold import Fold, Source, merge_each
from betahat.data.labels import Labels, LevelIndex, pool
from betahat.data.rows import Rows, complete_rows
from betahat.estimators.effects.coded import CodedData, CodedRows, Levels
from betahat.estimators.effects.tables import level_sums
from betahat.numerics import tuning
from betahat.numerics.by_level import padded
from betahat.numerics.tuning import worth_compiling
from betahat.sums.group_sums import GroupSums, LabelledSums, by_label


@dataclass(frozen=True, slots=True)
class _Parts:
    """The number of rows, and the batches themselves where they are few enough to hold."""

    size: int
    parts: list[Rows]

    def merge(self, later: "_Parts") -> "_Parts":
        return _Parts(self.size + later.size, self.parts + later.parts)


def _count(design: Design, hold: bool, batch: Batch) -> list:
    part = complete_rows(design.encode(batch), design)
    states: list = [_Parts(part.size, [part] if hold else [])]
    for name in dict.fromkeys(design.effects + design.roles.cluster):
        labels = part.labels(name)
        counts = np.bincount(labels.codes, part.frequency, len(labels.levels))
        seen = slice(None) if counts.all() else np.flatnonzero(counts)
        levels = labels.levels[seen]
        states.append(by_label((Labels(np.arange(len(levels)), levels),), counts[seen]))
    return states


def _ordered(counted: LabelledSums) -> tuple[np.ndarray, np.ndarray]:
    levels, (positions,) = pool([counted.labels[0].levels])
    return levels, np.bincount(positions, counted.sums, len(levels))


def count_levels(design: Design, source: Source) -> tuple[CodedData, np.ndarray]:
    """The rows without their singletons, and how many observations are left in each level."""
    width = len(design.structure.numerics) + len(design.request.labels) + len(design.effects)
    hold = source.rows is not None and source.rows * width <= tuning.HELD_CELLS
    hold &= not source.distributed
    parts, *piles = source.run(design.request, Fold(partial(_count, design, hold), merge_each))
    names = dict.fromkeys(design.effects + design.roles.cluster)
    totals = {name: _ordered(pile.total()) for name, pile in zip(names, piles, strict=True)}
    indexes = {name: LevelIndex(levels) for name, (levels, _) in totals.items()}
    clusters = tuple(indexes[name] for name in design.roles.cluster)
    levels = Levels(design, tuple(indexes[name] for name in design.effects), clusters)
    counts = np.concatenate([totals[name][1] for name in design.effects]).astype(np.int64)
    rows = CodedData(source, levels, parts.size)
    if hold:
        rows = replace(rows, held=list(rows.map(levels.place_part, parts.parts)))
    if (counts == 1).any():
        counts = counts - _in_singletons(rows, counts == 1)
        rows = _without(rows, counts == 0)
    if (counts == 1).any():
        counts = _peel(counts, _neighbours(rows))
        rows = _without(rows, counts == 0)
    return rows, counts


def _without(rows: CodedData, alone: np.ndarray) -> CodedData:
    levels = replace(rows.levels, alone=alone)
    held = rows.held and list(rows.map(levels.without_singletons, rows.held))
    return replace(rows, levels=levels, held=held)


def _in_singletons(rows: CodedData, single: np.ndarray) -> np.ndarray:
    """How many of each level's rows are in a `single` level. Dropping those is often enough."""
    if len(rows.levels.indexes) == 1:
        return single
    found = rows.fold(lambda placed: [placed.codes[:, placed.among(single)].ravel()], operator.add)
    return np.bincount(np.concatenate(found), minlength=len(single))


def _neighbours(rows: CodedData) -> np.ndarray:
    """For each level, the sums of its rows' codes: of a level with one row, that row's levels."""
    count, effects = rows.levels.count, len(rows.levels.indexes)
    compiled = worth_compiling(rows.rows, 0, len(rows.levels.design.structure.numerics) + effects)

    def start(placed: CodedRows) -> GroupSums:
        values = np.zeros((placed.part.size, padded(effects)))
        values[:, :effects] = placed.codes.T
        return level_sums(values, placed.codes, count, compiled)

    return rows.fold(start, GroupSums.merge).total()[0][:, :effects].astype(np.int64)


def _peel(counts: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Drop the rows that are alone in a level, until none is. Returns the counts that are left."""
    single = np.flatnonzero(counts == 1)
    while len(single) > 16:
        rows = neighbours[single]
        # A row that is alone in several of its levels is dropped by the first of them.
        first = rows[np.arange(len(rows)), (counts[rows] == 1).argmax(1)]
        rows = rows[first == single]
        for levels in rows.T:
            np.subtract.at(counts, levels, 1)
            np.subtract.at(neighbours, levels, rows)
        single = np.unique(rows[counts[rows] == 1])
    # A chain gives up one row at a time, which is quicker without arrays.
    waiting = single.tolist()
    while waiting:
        if counts[level := waiting.pop()] == 1:
            row = neighbours[level].copy()
            for level in row.tolist():
                counts[level] -= 1
                neighbours[level] -= row
                waiting.append(level)
    return counts
