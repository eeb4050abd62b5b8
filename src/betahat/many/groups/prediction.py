"""Results by row, each from the model of its own group, in one pass and in the rows' order."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Request
from betahat.data.block import Block
from betahat.data.fold import Source
from betahat.data.rows import ZERO_WEIGHT, Rows
from betahat.errors import BetahatError, DataChanged, collected_warnings
from betahat.inference.model import Model
from betahat.inference.prediction.gaps import Gap, Gaps
from betahat.inference.prediction.log_scale import OutputScale
from betahat.inference.prediction.new_rows import NewRows
from betahat.inference.prediction.predictor import (
    INTERVAL_COLUMNS,
    Wanted,
    design_for,
    predictor_of,
)
from betahat.inference.prediction.residuals import values_by_row
from betahat.many.groups.dealing import take_rows
from betahat.many.groups.equations import OwnValues, Predictions
from betahat.many.groups.keys import GroupKeys, spell_row
from betahat.many.groups.models import GroupModels

RowFunction = Callable[[Batch], np.ndarray]


def _model(groups: GroupModels, group: int) -> Model:
    with collected_warnings():  # the fit gave one for all the groups
        return groups.model(group)


def _once(make: Callable[[int], RowFunction]) -> Callable[[int], RowFunction]:
    """`make`, called only once for a group however many threads ask."""
    made: dict[int, RowFunction] = {}
    lock = Lock()

    def function_of(group: int) -> RowFunction:
        with lock:
            if group not in made:
                made[group] = make(group)
            return made[group]

    return function_of


class _ByGroup:
    """Maps a batch to rows x `width` results, each by the fit of its row's group.

    Rows go to `together` where its equations serve their group, and else to a function that is
    made from the group's model.
    """

    def __init__(
        self,
        groups: GroupModels,
        together: Predictions | OwnValues | None,
        function_of: Callable[[int, Model], RowFunction],
        request: Request,
        width: int,
        smeared: bool,
        distributed: bool,
    ) -> None:
        self.keys, self._together, self._request, self._width = (
            groups.keys,
            together,
            request,
            width,
        )
        served = together.equations.usable if together else np.zeros(len(self.keys), bool)
        self.alone = np.flatnonzero(groups.fitted & ~served).tolist()
        self._served, self._fitted = np.append(served, False), np.append(groups.fitted, False)
        groups = groups.standalone(smeared) if self.alone else groups
        self._function_of = _once(lambda group: function_of(group, _model(groups, group)))
        # The first is made now, so that what cannot be done is refused before the pass.
        made = {
            group: self._function_of(group) for group in self.alone[: None if distributed else 1]
        }
        if distributed:  # the models hold the source, so they must stay behind
            self._function_of = made.__getitem__

    def __call__(self, batch: Batch) -> np.ndarray:
        return self.evaluate(batch)[0]

    def evaluate(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The results, and each row's group."""
        groups = self.keys.groups_of(batch)
        served = self._served[groups]
        if self._together and served.all():
            return self._together(batch, groups), groups
        results = np.full((batch.size, self._width), np.nan)
        if self._together and len(rows := np.flatnonzero(served)):
            results[rows] = self._together(take_rows(batch, rows, self._request), groups[rows])
        others = np.flatnonzero(self._fitted[groups] & ~served)
        others = others[np.argsort(groups[others], kind="stable")]
        for rows in filter(len, np.split(others, np.flatnonzero(np.diff(groups[others])) + 1)):
            function = self._function_of(int(groups[rows[0]]))
            results[rows] = function(take_rows(batch, rows, self._request))
        return results, groups


class GroupPredictor:
    """As a `Predictor`, for rows that also hold their group's labels. `source` has those rows."""

    def __init__(self, groups: GroupModels, new: NewRows, wanted: Wanted) -> None:
        if new.bare:
            raise BetahatError(
                "New rows need their groups' labels, so they need names. Pass a frame or a dict."
            )
        design = design_for(groups.design.for_prediction(), groups.design.roles, new, wanted)
        self.design = design.with_roles(replace(design.roles, by=groups.keys.by))
        self.source = new.read_by(self.design)[1]
        smeared, lazy = wanted.scale == "response", self.source.distributed
        self.gaps = gaps = Gaps(wanted.unseen, lazy)
        self.scale = OutputScale.unsmeared(groups.design, groups.position, wanted.scale)
        self.names = INTERVAL_COLUMNS if wanted.interval else ("prediction",)
        equations = None if wanted.interval or self.scale.undone else groups.equations()
        self._fitted = groups.fitted
        self._by_group = _ByGroup(
            groups,
            Predictions(equations, design, gaps) if equations else None,
            lambda _, model: predictor_of(model, design, None, wanted, gaps),
            design.request,
            len(self.names),
            smeared,
            lazy,
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"source": None}

    def __call__(self, batch: Batch) -> np.ndarray:
        results, groups = self._by_group.evaluate(batch)
        every_row = Rows(Block(batch.size, (), (), batch.where), batch.size, None, {})
        gaps = _without_model(self._by_group.keys, self._fitted, batch, groups)
        return self.gaps.blank(results, gaps, every_row)


def _without_model(
    keys: GroupKeys, fitted: np.ndarray, batch: Batch, groups: np.ndarray
) -> Iterator[Gap]:
    labels = [batch.labels[name] for name in keys.by]
    labelled = np.all([column.codes >= 0 for column in labels], 0)
    for cause, rows in (
        ("a group that the fit never saw", labelled & (groups < 0)),
        ("a group that could not be fitted", (groups >= 0) & ~fitted[groups]),
    ):
        if rows.any():
            yield Gap(cause, rows, spell_row(labels, int(rows.argmax())))


def predict_groups(groups: GroupModels, data: Any, wanted: Wanted) -> Any:
    predictor = GroupPredictor(groups, NewRows(data, groups.design), wanted)
    results = predictor.source.per_row(predictor.design.request, predictor, predictor.names)
    predictor.gaps.announce()
    return results


def own_group_rows(groups: GroupModels, residuals: bool, scale: str = "model") -> Any:
    """The residual or fitted value of each input row; NaN where it or its group has none."""
    name, source = "residual" if residuals else "fitted", _rows_of(groups)
    design, found = groups.design, {}
    undone = OutputScale.unsmeared(design, groups.position, scale).undone
    equations = None if undone or ZERO_WEIGHT in groups.dropped else groups.equations()
    together = OwnValues(equations, design, residuals) if equations else None

    def values_of(group: int, model: Model) -> RowFunction:
        values, totals = values_by_row(model, residuals, scale)
        found[group] = model.fit.expected, totals
        return values

    request, smeared = design.request, scale == "response"
    by_group = _ByGroup(groups, together, values_of, request, 1, smeared, source.distributed)
    results = source.per_row(request | Request(labels=groups.keys.by), by_group, (name,))
    if not source.distributed:
        if len(found) < len(by_group.alone):
            raise DataChanged
        for expected, totals in found.values():
            expected.check(totals)
        if together:
            together.check(groups.fits.nobs, groups.column("rss"))
    return results


def _rows_of(groups: GroupModels) -> Source:
    if groups.source is None:
        raise BetahatError(
            "Residuals and fitted values need the rows, and these groups were loaded. Pass the "
            "data to predict."
        )
    return groups.source
