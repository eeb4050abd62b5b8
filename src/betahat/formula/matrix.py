"""The design of a bare matrix: x1, x2, ..., passed on whole and not column by column."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from betahat.data.batch import Batch, Request
from betahat.data.block import Block
from betahat.data.design import Design, Roles
from betahat.data.fold import Source
from betahat.errors import Option
from betahat.formula.dates import as_times
from betahat.formula.design import FormulaDesign
from betahat.formula.needs import check_kind
from betahat.formula.options import outside_subset, read_options
from betahat.formula.syntax import from_columns
from betahat.numerics.strip import Strip

REGRESSORS, RESPONSES = "X", "y"  # the two wide columns of its batches


def column_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{position + 1}" for position in range(count))


class MatrixDesign(Design):
    """Reads X and y as whole matrices. `named` is its equal for a table with named columns."""

    def __init__(self, named: FormulaDesign, responses: list[int] | None = None) -> None:
        self._responses = responses  # the columns of y that it reads; None is all
        self.named, self.formula, self.structure = named, named.formula, named.structure
        self.roles = roles = named.roles
        self._matrices = (REGRESSORS,) if named.predicting else (REGRESSORS, RESPONSES)
        options = filter(
            None, (roles.weights, roles.frequency, roles.time, roles.subset, *roles.coords)
        )
        self.request = Request((*self._matrices, *options), roles.labelled)

    def encode(self, batch: Batch) -> Block:
        values: Any = batch.values
        roles, floats = self.roles, batch.device.floats
        strips = [Strip.of(values[name]) for name in self._matrices]
        if self._responses is not None:
            positions = batch.device.put(np.array(self._responses))
            strips[-1] = Strip(batch.device.xp.take(strips[-1].high, positions, axis=1))
        outside = None
        if roles.subset:
            inside = batch.device.fetch(floats(values[roles.subset]))
            outside = outside_subset(inside, "an array", batch.where)
        return Block(
            batch.size,
            tuple(strips),
            (),
            batch.where,
            weights=floats(values[roles.weights]) if roles.weights else None,
            frequency=floats(values[roles.frequency]) if roles.frequency else None,
            labels=batch.labels,
            time=as_times(roles.time, values[roles.time], batch) if roles.time else None,
            coords=tuple(batch.device.fetch(values[name]) for name in roles.coords),
            outside=outside,
            device=batch.device,
        )

    def with_roles(self, roles: Roles) -> "MatrixDesign":
        return MatrixDesign(self.named.with_roles(roles), self._responses)

    def of_responses(self, positions: Sequence[int]) -> "MatrixDesign":
        columns = self._responses or range(self.structure.responses)
        return MatrixDesign(self.named.of_responses(positions), [columns[at] for at in positions])

    def for_prediction(self) -> Design:
        return self.named.for_prediction()

    def check(self, source: Source) -> None:
        for name in (
            self.roles.weights,
            self.roles.frequency,
            self.roles.subset,
            *self.roles.coords,
        ):
            if name:
                check_kind(name, source.kinds([name])[name], "number", Option(name))

    def to_dict(self) -> dict[str, Any]:
        return self.named.to_dict()


@lru_cache(maxsize=32)
def matrix_design(
    columns: int, responses: tuple[str, ...], intercept: bool, roles: Roles
) -> MatrixDesign:
    formula = from_columns(column_names(columns), responses, intercept)
    names = formula.columns + read_options(roles).evaluated
    return MatrixDesign(FormulaDesign(formula, dict.fromkeys(names, "number"), roles, {}))


def by_name(design: Design) -> FormulaDesign:
    """The design as it reads a table with named columns."""
    return design.named if isinstance(design, MatrixDesign) else cast(FormulaDesign, design)
