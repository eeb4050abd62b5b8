"""Each group's cross-products, from its rows or from sums over some of them.

Threads share out the groups, so no group's result depends on how many threads there are.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from betahat.numerics import tuning
from betahat.numerics.batched import kernels, scaling
from betahat.numerics.batched.records import BatchedMoments, Columns, DenseRows
from betahat.sources.threads import available_cores, in_parts


class GroupedRows(NamedTuple):
    groups: np.ndarray  # the group of each row
    rows: DenseRows


class GroupedMoments(NamedTuple):
    groups: np.ndarray  # the group of each of the moments; none is there twice
    moments: BatchedMoments


def across_groups(work: Callable[[slice], None], sums: BatchedMoments, threads: int | None) -> None:
    """Call `work` on ranges of the groups, about one for each thread."""
    count, width = sums.shift.shape
    parts = 1 + count * width**2 // tuning.THREADED_PRODUCTS
    if parts == 1:
        work(slice(0, count))
    else:
        in_parts(work, count, count // min(threads or available_cores(), parts) + 1, threads)


def sum_groups(given: GroupedRows, count: int, large: bool, threads: int | None) -> BatchedMoments:
    """The moments of each of `count` groups. Rows are scaled only if they prove to need it."""
    (groups, rows), kernel = given, kernels(large)
    moments = BatchedMoments.zeros(count, rows.high.shape[1])
    order, edges = kernel.sort_rows(groups, count)

    def add(part: slice) -> None:
        with np.errstate(all="ignore"):
            kernel.group_sums(rows, order, edges[part.start : part.stop + 1], moments.take(part))

    across_groups(add, moments, threads)
    if scaling.surely_ordinary(moments) or scaling.is_ordinary(rows):
        return moments
    exponents = np.full(moments.shift.shape, scaling.NO_SCALE, np.int16)
    np.maximum.at(exponents, groups, scaling.exponents_of(rows))
    rows = scaling.scaled(rows, exponents[groups])
    across_groups(add, moments, threads)
    return moments._replace(exponents=exponents)


def are_few(rows: int, count: int, width: int) -> bool:
    """Whether `count` groups in so many rows suit `sum_few_groups`."""
    long = 0 < tuning.LONG_GROUP_ROWS * count <= rows + tuning.SORTING_ROWS
    few = count * width <= tuning.FEW_GROUP_COLUMNS
    return long and few and tuning.worth_compiling_many(rows, width)


def sum_few_groups(columns: Columns, groups: np.ndarray, count: int) -> GroupedMoments | None:
    """Each group's moments, or None if the rows need scaling. The group -1 is left out."""
    from betahat.numerics.batched import few_groups

    moments = few_groups.group_sums(columns, groups, count)
    ordinary = scaling.surely_ordinary(moments) or scaling.is_ordinary(columns)
    return GroupedMoments(np.arange(count), moments) if ordinary else None


def add_groups(pieces: Sequence[GroupedMoments], count: int, threads: int | None) -> BatchedMoments:
    """The pieces' total. A group takes its largest scales, and the shift of a heavy piece."""
    total = BatchedMoments.zeros(count, pieces[0].moments.shift.shape[1])
    if any(piece.moments.exponents is not None for piece in pieces):
        exponents = np.full(total.shift.shape, scaling.NO_SCALE, np.int16)
        for groups, moments in pieces:
            exponents[groups] = np.maximum(exponents[groups], scaling.own_exponents(moments))
        pieces = [
            GroupedMoments(g, scaling.rescaled(moments, exponents[g])) for g, moments in pieces
        ]
        total = total._replace(exponents=exponents)
    heaviest = np.zeros(count)
    for groups, moments in pieces:
        heavier = np.flatnonzero(moments.weight > 4 * heaviest[groups])
        heaviest[groups[heavier]] = moments.weight[heavier]
        total.shift[groups[heavier]] = moments.shift[heavier]

    def add(part: slice) -> None:
        for groups, moments in pieces:
            kernels(True).add_moments(total, moments, groups, part)

    across_groups(add, total, threads)
    return total
