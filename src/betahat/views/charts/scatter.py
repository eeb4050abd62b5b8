"""One pass over the rows for any number of scatter plots, in bounded memory.

Every row is counted in a histogram for each plot. While the rows are few they are all kept as well,
and after that only the extreme ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.data.batch import Batch
from betahat.inference.diagnostics.plotted_values import PlottedValues, partial_names
from betahat.inference.diagnostics.projection import Projected
from betahat.inference.model import Model
from betahat.sums.basis import DesignRows
from betahat.views.charts.density import Bins, Histogram, count, histogram_of
from betahat.views.charts.focus import Focus

MOST_DOTS = 1500
EXTREMES = 20  # rows kept at each extreme
_STRIDE = 32

Pair = tuple[str, str]
Columns = dict[str, np.ndarray]


@dataclass(frozen=True, slots=True)
class Scatter:
    """What a pass keeps of the rows. Columns have the names that `Scatterer` gives them."""

    rows: int  # of the input, the dropped ones too
    used: int
    kept: Columns  # "row" is the position in the input
    histograms: Mapping[Pair, Histogram]
    central: tuple[float, Batch] | None  # the least leverage, and the row that has it
    group_sums: np.ndarray  # of each group of a number: its rows, and their total of it

    @property
    def complete(self) -> bool:
        """Whether every used row is kept."""
        return self.used <= MOST_DOTS

    def merge(self, later: "Scatter") -> "Scatter":
        moved = later.kept | {"row": later.kept["row"] + self.rows}
        kept = {name: np.concatenate([values, moved[name]]) for name, values in self.kept.items()}
        if (used := self.used + later.used) > MOST_DOTS:
            extreme = _extreme_rows(kept)
            kept = {name: values[extreme] for name, values in kept.items()}
        histograms = {**self.histograms, **later.histograms}
        for pair in self.histograms.keys() & later.histograms.keys():
            histograms[pair] = self.histograms[pair].merge(later.histograms[pair])
        centrals = (each for each in (self.central, later.central) if each)
        central = min(centrals, key=lambda each: each[0], default=None)
        sums = self.group_sums + later.group_sums
        return Scatter(self.rows + later.rows, used, kept, histograms, central, sums)


def reads_own_rows(model: Model, purpose: str) -> bool:
    """Whether a pass meets the data's own rows and columns, and not what effects leave of them."""
    observations = model.fit.variables.observations(purpose)
    return observations is observations.data


def _extreme_rows(columns: Columns) -> np.ndarray:
    standardised = columns["standardised"]
    scores = (standardised, -standardised, columns["leverage"], columns["cooks_distance"])
    return np.unique(np.concatenate([largest(score, EXTREMES) for score in scores]))


def largest(scores: np.ndarray, most: int) -> np.ndarray:
    """Positions of the largest scores, from the top; the earlier of equals wins, and NaN never."""
    # A sample gives a floor, so that only the few scores above it are sorted.
    floor, thinned = -np.inf, scores[::_STRIDE]
    thinned = thinned[~np.isnan(thinned)]
    if len(thinned) > most:
        floor = np.partition(thinned, -most)[-most]
    above = np.flatnonzero(scores > floor)
    if len(above) < most:
        above = np.append(above, np.flatnonzero(scores == floor)[:most])
    return above[np.argsort(-scores[above], kind="stable")[:most]]


class Scatterer:
    """Maps rows and their residuals to a Scatter. Picklable: it keeps no reference to the data.

    Its columns are those of `PlottedValues`, and "x" and "group" for a focus.
    """

    def __init__(
        self, model: Model, pairs: Sequence[Pair], focus: Focus | None, terms: Sequence[int]
    ) -> None:
        self.pairs, self.focus = [*pairs, *map(partial_names, terms)], focus
        self.values = PlottedValues(model.fit, terms)

    @np.errstate(all="ignore")
    def __call__(
        self, design_rows: DesignRows, residuals: np.ndarray, projected: Projected | None = None
    ) -> Scatter:
        projected = projected or self.values.projector(design_rows)
        rows, columns = design_rows.complete, self.values(design_rows, residuals, projected)
        if self.focus:
            columns["x"] = self.focus.values(rows)
        bins = {name: Bins.of(columns[name]) for name in {name for p in self.pairs for name in p}}
        compiled = design_rows.working.compiled
        histograms = {
            (x, y): count(columns[x], columns[y], (across, up), rows.frequency, compiled)
            for x, y in self.pairs
            if (across := bins[x]) and (up := bins[y])
        }
        chosen = np.arange(rows.size) if rows.size <= MOST_DOTS else _extreme_rows(columns)
        kept = {name: values[chosen] for name, values in columns.items()}
        kept["row"] = chosen if rows.kept is None else rows.kept[chosen]
        kept["count"] = np.ones(len(chosen)) if rows.frequency is None else rows.frequency[chosen]
        central, sums = None, np.zeros((2, 0))
        if self.focus and rows.size:
            least = int(columns["leverage"].argmin())
            batch = self.focus.as_batch(rows.subset(np.array([least])))
            central = float(columns["leverage"][least]), batch
        if self.focus and (group := self.focus.group):
            groups = group.positions(rows)
            kept["group"] = groups[chosen]
            histograms |= _by_group(groups, group.count, columns, rows.frequency, compiled)
            if not group.factor:
                summed = (None, rows.numeric(group.place))
                sums = np.array([np.bincount(groups, each, group.count) for each in summed])
        return Scatter(rows.block.size, rows.size, kept, histograms, central, sums)


def group_pair(group: int) -> Pair:
    """The name of one group's histogram of residuals against the focus."""
    return "x", f"residual {group}"


def _by_group(
    groups: np.ndarray, number: int, columns: Columns, frequency: np.ndarray | None, compiled: bool
) -> Iterator[tuple[Pair, Histogram]]:
    for group in range(number):
        own = np.flatnonzero(groups == group)
        weights = None if frequency is None else frequency[own]
        if found := histogram_of(columns["x"][own], columns["residual"][own], weights, compiled):
            yield group_pair(group), found
