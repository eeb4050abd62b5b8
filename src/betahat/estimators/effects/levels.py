"""The first passes: which levels there are, and which rows are singletons."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.fold import merge_each
from betahat.data.labels import Labels, LevelIndex, pool
from betahat.data.rows import Rows
from betahat.estimators.effects.coded import CodedData, CodedRows, Numbering
from betahat.estimators.effects.level_sums import LevelSums, sums_of_values, total
from betahat.numerics import tuning
from betahat.numerics.tuning import worth_compiling
from betahat.sums.group_sums import GroupSums, by_label


@dataclass(frozen=True, slots=True)
class _Batches:
    """The number of rows, and the batches themselves where they are few enough to hold."""

    size: int
    held: list[Rows]

    def merge(self, later: "_Batches") -> "_Batches":
        return _Batches(self.size + later.size, self.held + later.held)


def count_levels(data: Dataset) -> tuple[CodedData, np.ndarray]:
    """The rows without their singletons, and how many observations are left in each level."""
    design = data.design
    width = len(design.structure.numerics) + len(design.request.labels) + len(design.effects)
    small = data.size is not None and data.size * width <= tuning.HELD_CELLS
    names = dict.fromkeys(design.effects + design.roles.labelled)
    batches, found = _count(data, list(names), small and not data.source.distributed)
    effects, roles = (
        {n: found[n][0] for n in some} for some in (design.effects, design.roles.labelled)
    )
    counts = np.concatenate([found[name][1] for name in effects]).astype(np.int64)
    coded = CodedData(data, Numbering(effects, roles), batches.size)
    coded = replace(coded, held=list(coded.map(coded.numbering.code, batches.held)))
    if design.roles.singletons == "keep":
        return coded, counts
    if (counts == 1).any():
        counts = counts - _in_singletons(coded, counts == 1)
        coded = _without(coded, counts == 0)
    if (counts == 1).any():
        counts = _peel(counts, _neighbours(coded))
        coded = _without(coded, counts == 0)
    return coded, counts


def with_roles_numbered(coded: CodedData, data: Dataset) -> CodedData:
    """The same rows of a dataset that has other roles."""
    known, names = coded.numbering.roles | coded.numbering.effects, data.design.roles.labelled
    if new := [name for name in names if name not in known]:
        known |= {name: index for name, (index, _) in _count(data, new, False)[1].items()}
    numbering = replace(coded.numbering, roles={name: known[name] for name in names})
    return replace(coded, data=data, numbering=numbering, held=[])


def _count(
    data: Dataset, names: list[str], hold: bool
) -> tuple[_Batches, dict[str, tuple[LevelIndex, np.ndarray]]]:
    """The batches, and for each name its levels with the number of observations in each."""

    def start(rows: Rows) -> list[Any]:
        states: list[Any] = [_Batches(rows.size, [rows] if hold else [])]
        for labels in map(rows.labels, names):
            counts = np.bincount(labels.codes, rows.frequency, len(labels.levels))
            seen = np.flatnonzero(counts)
            met = Labels(seen, labels.levels)
            # Batches in memory may share their levels, and then need no matching.
            states.append(by_label((met if hold else met.used(),), counts[seen]))
        return states

    batches, *counted = data.fold(start, merge_each)
    found = {}
    for name, state in zip(names, counted, strict=True):
        (labels,), counts = state.total()
        totals = np.bincount(labels.codes, counts, len(labels.levels))
        seen = slice(None) if totals.all() else totals > 0
        levels, (positions,) = pool([labels.levels if totals.all() else labels.levels[seen]])
        found[name] = LevelIndex(levels), np.bincount(positions, totals[seen], len(levels))
    return batches, found


def _without(coded: CodedData, singletons: np.ndarray) -> CodedData:
    numbering = replace(coded.numbering, singletons=singletons)
    held = list(coded.map(numbering.without_singletons, coded.held))
    return replace(coded, numbering=numbering, held=held)


def _in_singletons(coded: CodedData, single: np.ndarray) -> np.ndarray:
    """How many of each level's rows are in a `single` level. Dropping those is often enough."""
    if len(coded.numbering.effects) == 1:
        return single
    found = coded.fold(lambda each: [each.codes[:, each.among(single)].ravel()], operator.add)
    return np.bincount(np.concatenate(found), minlength=len(single))


def _neighbours(coded: CodedData) -> np.ndarray:
    """For each level, the sums of its rows' codes: of a level with one row, that row's levels."""
    count, effects = coded.numbering.count, len(coded.numbering.effects)
    compiled = worth_compiling(coded.work, 0, len(coded.data.structure.numerics))

    def start(each: CodedRows) -> LevelSums:
        return sums_of_values(each.codes.T, each.codes, count, compiled)

    return total(coded.fold(start, GroupSums.merge))[:, 0, :effects].astype(np.int64)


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
