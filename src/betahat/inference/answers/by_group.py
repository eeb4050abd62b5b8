"""Averages over the rows that a fit used, within groups, in one pass."""

from itertools import pairwise

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels, concatenate, locate, used_cells
from betahat.data.levels import Tally
from betahat.data.structure import Factor
from betahat.errors import BetahatError, listing
from betahat.inference.answers.answer import Key, check_size
from betahat.inference.answers.averaging import Average, Averaged
from betahat.inference.answers.predictors import plain_labels
from betahat.inference.answers.typical import tally_of
from betahat.inference.answers.used_rows import fold_used_rows
from betahat.inference.model import Model
from betahat.numerics.double import Double
from betahat.numerics.tuning import worth_compiling
from betahat.sums.group_sums import LabelledSums

# The levels of each grouping column; each group's count and sums; the width of each summand's sums.
_State = tuple[list[Tally], LabelledSums, list[int]]


def average_by_group(
    model: Model, averages: list[Average], by: list[str]
) -> tuple[list[Key], list[Double]]:
    """The groups' labels in order, and each average's rows. A row with no label is in no group."""
    predictors, size = averages[0].predictors, model.nobs

    def start(batch: Batch, counts: np.ndarray | None) -> _State:
        if by and not (present := np.all([batch.labels[n].codes >= 0 for n in by], 0)).all():
            batch, counts = (
                batch.take(np.flatnonzero(present)),
                None if counts is None else counts[present],
            )
        whole = Labels(np.zeros(batch.size, np.intp), np.zeros(min(batch.size, 1)))
        groups, labels = used_cells([batch.labels[name] for name in by] or [whole])
        check_size(count := len(labels[0].codes), predictors.width)
        compiled = worth_compiling(size, batch.size, len(predictors.columns) + 1)
        rows = Averaged(batch, counts, groups.astype(np.intp, copy=False), count, compiled)
        sums = [Double(np.bincount(groups, counts, count).astype(np.float64)[:, None])]
        sums += [
            average.sums(summand, rows) for average in averages for summand in average.summands
        ]
        return (
            [tally_of(batch.labels[name]) for name in by],
            LabelledSums(labels, Double.join(sums, 1)),
            [table.shape[1] for table in sums],
        )

    def merge(first: _State, later: _State) -> _State:
        labels = tuple(map(concatenate, zip(first[1].labels, later[1].labels, strict=True)))
        sums = LabelledSums(labels, Double.join([first[1].sums, later[1].sums]))
        sums = sums.by(*range(len(labels)))
        check_size(len(sums.sums), predictors.width)
        return [a.merge(b)[0] for a, b in zip(first[0], later[0], strict=True)], sums, first[2]

    tallies, (labels, sums), widths = fold_used_rows(
        model, predictors, "This average slope", by, start, merge
    )
    used = np.flatnonzero(sums.high[:, 0])
    if not len(used):
        raise BetahatError(f"No row that the fit used has a value of {listing(by)}.")
    orders = [
        predictors.levels[name] if name in predictors.levels else tally.ordered(Factor(name))
        for name, tally in zip(by, tallies, strict=True)
    ]
    ranks = [
        locate(order, own.levels)[own.codes] for order, own in zip(orders, labels, strict=False)
    ]
    if by:
        used = used[np.lexsort([rank[used] for rank in reversed(ranks)])]
    keys = [
        Key(name, plain_labels(order[rank[used]]))
        for name, order, rank in zip(by, orders, ranks, strict=True)
    ]
    means, ends = sums[used] / sums[used, :1], np.cumsum(widths)
    tables = (means[:, first:last] for first, last in pairwise(ends))
    return keys, [
        each.placed([next(tables) for _ in each.summands], len(used)) for each in averages
    ]
