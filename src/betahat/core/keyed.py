"""Rows of numbers summed by label, for labels that run into the millions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.core.labels import Labels, concatenate, cross

_SMALL = 4_000_000  # stored numbers that are not worth adding up early


def sum_rows(values: Any, codes: np.ndarray, count: int) -> Any:
    """Add the rows of a dense or sparse matrix that share a code."""
    from scipy import sparse

    ones, starts = np.ones(len(codes)), np.arange(len(codes) + 1)
    return sparse.csc_array((ones, codes, starts), shape=(count, len(codes))) @ values


@dataclass(frozen=True, slots=True)
class KeyedSums:
    """Pieces that are each keys with a matrix. They are added up only as fast as they grow."""

    pieces: tuple[tuple[tuple[Labels, ...], Any], ...]

    def merge(self, later: "KeyedSums") -> "KeyedSums":
        merged = KeyedSums(self.pieces + later.pieces)
        first, *rest = (values.size for _, values in merged.pieces)
        # A state may travel, so it never outgrows its total by much, however many rows made it.
        due = sum(rest) > max(first, min(8 * first, _SMALL))
        return KeyedSums((merged.total(),)) if due else merged

    def total(self) -> tuple[tuple[Labels, ...], Any]:
        """Each combination of keys once, with its sums."""
        if len(self.pieces) == 1:
            return self.pieces[0]
        keys = [concatenate(axis) for axis in zip(*(keys for keys, _ in self.pieces), strict=True)]
        codes, cells = cross(*keys)
        matrices = [values for _, values in self.pieces]
        if isinstance(matrices[0], np.ndarray):
            stacked = np.concatenate(matrices)
        else:
            from scipy import sparse

            stacked = sparse.vstack(matrices, "csr")
        labels = tuple(Labels(cell, key.levels) for cell, key in zip(cells, keys, strict=True))
        return labels, sum_rows(stacked, codes, cells.shape[1])
