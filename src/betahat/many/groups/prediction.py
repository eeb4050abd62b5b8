"""Results by row, each from the model of its own group, in one pass and in the rows' order."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np

from betahat.data.batch import Batch, Request
from betahat.data.block import Block
from betahat.data.fold import Source
from betahat.data.rows import Rows
from betahat.errors import BetahatError, DataChanged, collected_warnings
from betahat.inference.model import Model
from betahat.inference.prediction.gaps import Gap, Gaps
from betahat.inference.prediction.new_rows import NewRows
from betahat.inference.prediction.predictor import Wanted, design_for, predictor_of
from betahat.inference.prediction.residuals import values_by_row
from betahat.many.groups.dealing import take_rows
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
    """Maps a batch to rows x `width` results, by a function for each group that has a model."""

    def __init__(
        self,
        groups: GroupModels,
        function_of: Callable[[int], RowFunction],
        request: Request,
        width: int,
        distributed: bool,
    ) -> None:
        self.keys, self._fitted = groups.keys, np.append(groups.fitted, False)
        self._request, self._width = request, width
        self._function_of: Callable[[int], RowFunction] = _once(function_of)
        if distributed:  # the models hold the source, so they must stay behind
            made = {group: function_of(group) for group in np.flatnonzero(groups.fitted).tolist()}
            self._function_of = made.__getitem__

    def __call__(self, batch: Batch) -> np.ndarray:
        return self.evaluate(batch)[0]

    def evaluate(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The results, and each row's group."""
        groups, results = self.keys.groups_of(batch), np.full((batch.size, self._width), np.nan)
        order = np.argsort(groups, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            if len(rows) and self._fitted[group := int(groups[rows[0]])]:
                results[rows] = self._function_of(group)(take_rows(batch, rows, self._request))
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
        groups, lazy = groups.standalone(wanted.scale == "response"), self.source.distributed
        self.gaps = gaps = Gaps(wanted.unseen, lazy)

        def predictor(group: int) -> Any:
            return predictor_of(_model(groups, group), design, None, wanted, gaps)

        first = predictor(int(groups.fitted.argmax()))
        self.names, self.scale, self._fitted = first.names, first.scale, groups.fitted
        self._by_group = _ByGroup(groups, predictor, design.request, len(self.names), lazy)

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
    groups, found = groups.standalone(scale == "response"), {}

    def values_of(group: int) -> RowFunction:
        model = _model(groups, group)
        values, totals = values_by_row(model, residuals, scale)
        found[group] = model.fit.expected, totals
        return values

    request = groups.design.request
    by_group = _ByGroup(groups, values_of, request, 1, source.distributed)
    results = source.per_row(request | Request(labels=groups.keys.by), by_group, (name,))
    if not source.distributed:
        if len(found) < groups.fitted.sum():
            raise DataChanged
        for expected, totals in found.values():
            expected.check(totals)
    return results


def _rows_of(groups: GroupModels) -> Source:
    if groups.source is None:
        raise BetahatError(
            "Residuals and fitted values need the rows, and these groups were loaded. Pass the "
            "data to predict."
        )
    return groups.source
