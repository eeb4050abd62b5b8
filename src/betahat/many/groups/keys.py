"""The labels that tell groups apart, and which group each row is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels, LevelIndex, cell_labels, cross, spell


@dataclass(frozen=True, eq=False)
class GroupKeys:
    """Each group's label in each of the columns `by`. The groups are in the labels' order."""

    by: tuple[str, ...]
    columns: tuple[Labels, ...]

    @staticmethod
    def sorting(by: tuple[str, ...], met: Sequence[Labels]) -> tuple["GroupKeys", np.ndarray]:
        """The keys of groups that are distinct, and each one's position among those given."""
        if len(met) == 1 and _in_order(met[0]):  # as numbers and dates are coded
            return GroupKeys(by, (Labels(met[0].codes, met[0].levels),)), met[0].codes
        columns = list(map(_sorted_levels, met))
        order = np.lexsort([column.codes for column in reversed(columns)])
        return GroupKeys(by, tuple(column.take(order) for column in columns)), order

    @staticmethod
    def of_rows(by: tuple[str, ...], labels: Sequence[Labels]) -> tuple["GroupKeys", np.ndarray]:
        """The keys of rows that have no missing label, and each row's group."""
        groups, met, _ = number_groups(labels)
        keys, order = GroupKeys.sorting(by, met)
        return keys, np.argsort(order)[groups]

    def __len__(self) -> int:
        return len(self.columns[0].codes)

    @property
    def labels(self) -> dict[str, np.ndarray]:
        pairs = zip(self.by, self.columns, strict=True)
        return {name: column.levels[column.codes] for name, column in pairs}

    def spelled(self, group: int) -> str:
        return spell_row(self.columns, group)

    def groups_of(self, batch: Batch) -> np.ndarray:
        """Each row's group, or -1 where a label is missing or no group has them."""
        groups = np.zeros(batch.size, np.int64)
        for name, (levels, cells) in zip(self.by, self._indexes, strict=True):
            codes = levels.codes(batch.labels[name])
            groups = np.where(codes < 0, -1, cells.find(groups * len(levels) + codes))
        return groups.astype(np.intp)

    @cached_property
    def _indexes(self) -> list[tuple[LevelIndex, LevelIndex]]:
        """For each column, its levels, and the combinations of it with the columns before."""
        groups, indexes = np.zeros(len(self), np.int64), []
        for column in self.columns:
            cells, groups = np.unique(
                groups * len(column.levels) + column.codes, return_inverse=True
            )
            indexes.append((LevelIndex(column.levels), LevelIndex(cells)))
        return indexes


def spell_row(columns: Sequence[Labels], row: int) -> str:
    return ", ".join(repr(spell(each.levels[each.codes[[row]]])[0][:80]) for each in columns)


def number_groups(keys: Sequence[Labels]) -> tuple[np.ndarray, tuple[Labels, ...], np.ndarray]:
    """Each row's group, each group's labels, and each group's number of rows."""
    groups, cells = cross(*keys)
    sizes = np.bincount(groups, minlength=cells.shape[1])
    if not (present := sizes > 0).all():
        groups, cells, sizes = (present.cumsum() - 1)[groups], cells[:, present], sizes[present]
    return groups, cell_labels(cells, keys), sizes


def _in_order(distinct: Labels) -> bool:
    codes, levels = distinct.codes, distinct.levels
    if len(codes) != len(levels) or levels.dtype.kind == "O":
        return False
    return not np.count_nonzero((codes[1:] < codes[:-1]) | (levels[1:] < levels[:-1]))


def _sorted_levels(labels: Labels) -> Labels:
    """The same labels, with only the levels used, sorted."""
    labels = labels.used()
    levels = labels.levels
    if levels.dtype.kind == "O":
        order = np.array(sorted(range(len(levels)), key=levels.tolist().__getitem__), np.intp)
    else:
        order = np.argsort(levels, kind="stable")
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order))
    return Labels(ranks[labels.codes], levels[order])
