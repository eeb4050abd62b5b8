"""The design of a bare matrix: x1, x2, ..., passed on whole and not column by column."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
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


@lru_cache(maxsize=32)
def column_names(count: int, prefix: str = "x") -> tuple[str, ...]:
    return tuple(f"{prefix}{position + 1}" for position in range(count))


class MatrixDesign(Design):
    """Reads X and y as whole matrices.

    Writing thousands of responses into a formula takes longer than fitting them. So the design
    `first` has one at most, `several` names the columns of a wider y, and the `chosen` are read.
    """

    def __init__(
        self,
        first: FormulaDesign,
        several: tuple[str, ...] = (),
        chosen: Sequence[int] | None = None,
    ) -> None:
        self._first, self._several, self._chosen = first, several, chosen
        self.structure = first.structure
        if several:
            names = several if chosen is None else tuple([several[at] for at in chosen])
            numerics = first.structure.numerics[:-1] + names
            self.structure = replace(first.structure, numerics=numerics, responses=len(names))
        self.roles = roles = first.roles
        self._matrices = (REGRESSORS,) if first.predicting else (REGRESSORS, RESPONSES)
        options = filter(
            None, (roles.weights, roles.frequency, roles.time, roles.subset, *roles.coords)
        )
        self.request = Request((*self._matrices, *options), roles.labelled)

    @cached_property
    def named(self) -> FormulaDesign:
        """Its equal for a table with named columns."""
        if not self._several:
            return self._first
        columns, intercept = len(self._first.structure.numerics) - 2, self.structure.intercept
        whole = _named(columns, self._several, intercept, self.roles)
        return whole if self._chosen is None else whole.of_responses(self._chosen)

    @property
    def formula(self) -> str:  # type: ignore[override]
        return self.named.formula

    def encode(self, batch: Batch) -> Block:
        values: Any = batch.values
        roles, floats = self.roles, batch.device.floats
        matrices, chosen = [values[name] for name in self._matrices], self._chosen
        if isinstance(chosen, range):
            matrices[1] = matrices[1][:, chosen.start : chosen.stop]
        elif chosen is not None:
            positions = batch.device.put(np.array(chosen))
            matrices[1] = batch.device.xp.take(matrices[1], positions, axis=1)
        outside = None
        if roles.subset:
            inside = batch.device.fetch(floats(values[roles.subset]))
            outside = outside_subset(inside, "an array", batch.where)
        return Block(
            batch.size,
            tuple(map(Strip.of, matrices)),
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
        return MatrixDesign(self._first.with_roles(roles), self._several, self._chosen)

    def of_responses(self, positions: Sequence[int]) -> "MatrixDesign":
        chosen = list(positions) if self._chosen is None else [self._chosen[at] for at in positions]
        run = range(chosen[0], chosen[-1] + 1)  # which needs no copy of y
        return MatrixDesign(self._first, self._several, run if chosen == list(run) else chosen)

    def without_terms(self) -> "MatrixDesign":
        return self  # X is passed on unread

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
    first = _named(columns, responses[:1], intercept, roles)
    return MatrixDesign(first, responses if len(responses) > 1 else ())


@lru_cache(maxsize=32)
def _named(
    columns: int, responses: tuple[str, ...], intercept: bool, roles: Roles
) -> FormulaDesign:
    formula = from_columns(column_names(columns), responses, intercept)
    names = formula.columns + read_options(roles).evaluated
    return FormulaDesign(formula, dict.fromkeys(names, "number"), roles, {})


def by_name(design: Design) -> FormulaDesign:
    """The design as it reads a table with named columns."""
    return design.named if isinstance(design, MatrixDesign) else cast(FormulaDesign, design)
