"""Rows of numbers summed by label, for labels that run into the millions."""

from typing import Any

import numpy as np

from betahat.data.labels import Labels, cell_labels, concatenate, cross
from betahat.sums.piles import Pile

Keyed = tuple[tuple[Labels, ...], Any]  # each row's keys, and a dense or sparse matrix


def sum_rows(values: Any, codes: np.ndarray, count: int) -> Any:
    """Add the rows of a dense or sparse matrix that share a code."""
    from scipy import sparse

    ones, starts = np.ones(len(codes)), np.arange(len(codes) + 1)
    return sparse.csc_array((ones, codes, starts), shape=(count, len(codes))) @ values


def keyed_sums(keys: tuple[Labels, ...], sums: Any) -> Pile[Keyed]:
    """A pile whose total has each combination of keys once, with its sums."""
    return Pile(_add, lambda piece: piece[1].size, [(keys, sums)])


def _add(pieces: list[Keyed]) -> Keyed:
    if len(pieces) == 1:
        return pieces[0]
    keys = [concatenate(axis) for axis in zip(*(keys for keys, _ in pieces), strict=True)]
    codes, cells = cross(*keys)
    matrices = [values for _, values in pieces]
    if isinstance(matrices[0], np.ndarray):
        stacked = np.concatenate(matrices)
    else:
        from scipy import sparse

        stacked = sparse.vstack(matrices, "csr")
    return cell_labels(cells, keys), sum_rows(stacked, codes, cells.shape[1])
