"""Separate models as arrays with a row for each, and a column for each term of any of them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from betahat.data.labels import locate
from betahat.data.levels import check_width
from betahat.data.structure import FactorAxis
from betahat.inference.model import Model
from betahat.many.fits import COUNTS, STATISTICS, StackedFits
from betahat.sums.layout import Layout, layout_of


def stack(fitted: Mapping[int, Model], count: int) -> tuple[StackedFits, np.ndarray]:
    """The arrays, and which models lack a reference level. Terms measured from that are NaN."""
    first = next(iter(fitted.values()))
    whole = _whole_layout(list(fitted.values()))
    found = dict.fromkeys(name for model in fitted.values() for name in model.names)
    names = list(dict.fromkeys(name for name in (*whole.names, *found) if name in found))
    columns = {name: at for at, name in enumerate(names)}
    by_term = np.full((3, count, len(names)), np.nan)
    statistics = {
        name: np.zeros(count, np.int64) if name in COUNTS else np.full(count, np.nan)
        for name in (*STATISTICS, *["within_r2"] * bool(first.absorbed))
    }
    lacks_level = np.zeros(count, bool)
    for group, model in fitted.items():
        by_term[:, group, [columns[name] for name in model.names]] = model.coef, model.se, model.df
        for name, values in statistics.items():
            values[group] = getattr(model, name)
        if whole.structure.factors:
            moved = [columns[n] for n in _moved(whole, layout_of(model.moments)) if n in columns]
            by_term[:, group, moved], lacks_level[group] = np.nan, bool(moved)
    return StackedFits(names, by_term[0], by_term[1], by_term[2], statistics), lacks_level


def _whole_layout(models: Sequence[Model]) -> Layout:
    """With the levels of all the models."""
    structure = models[0].design.structure
    by_factor = zip(*(model.moments.tallies for model in models), strict=True)
    tallies = tuple(reduce(lambda a, b: a.merge(b)[0], each) for each in by_factor)
    check_width(structure, tallies)
    pairs = zip(tallies, structure.factors, strict=True)
    return Layout(structure, tuple(tally.ordered(factor) for tally, factor in pairs))


def _moved(whole: Layout, own: Layout) -> Iterator[str]:
    """The terms that mean something else in `own`, because it measures from other levels."""
    parts = whole.structure.parts
    for part in parts:
        for axis in part.axes:
            if not isinstance(axis, FactorAxis) or not _lacks_reference(whole, own, axis):
                continue
            # What these contrasts leave out is held by the terms without the factor.
            rest = set(part.factors) - {axis.factor}
            for other, span in zip(parts, whole.spans, strict=True):
                reduced = {a.factor for a in other.axes if isinstance(a, FactorAxis) and a.reduced}
                if other is part or (other.numerics == part.numerics and reduced <= rest):
                    yield from whole.names[span]


def _lacks_reference(whole: Layout, own: Layout, axis: FactorAxis) -> bool:
    levels = whole.levels[axis.factor]
    if whole.structure.factors[axis.factor].contrast != "sum" or not axis.reduced:
        levels = levels[whole.left_out(axis)]
    return bool((locate(own.levels[axis.factor], levels) < 0).any())
