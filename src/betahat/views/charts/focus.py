"""The column of the data that a fitted line is drawn against, and the factor that splits it."""

from dataclasses import dataclass

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels, locate
from betahat.data.lags import is_variable
from betahat.data.rows import Rows
from betahat.formula.dates import days
from betahat.formula.needs import factor_operand
from betahat.inference.model import Model
from betahat.views.facts import named_design

_MOST_GROUPS = 6


@dataclass(frozen=True, slots=True)
class Focus:
    """The column on the x axis, and the factor that gets a line for each level."""

    column: str
    dates: bool
    numeric: int | None  # its place among the structure's numerics, if it is used as it is
    group: tuple[str, int, np.ndarray] | None  # a column, its factor's position, and the levels

    def values(self, rows: Rows) -> np.ndarray:
        """The column's value in each row. Dates count days since 1970."""
        if self.numeric is not None:
            return rows.numeric(self.numeric)
        assert rows.block.batch is not None
        values = rows.take(np.asarray(rows.block.batch.values[self.column]))
        return days(values).high if self.dates else np.array(values, np.float64)

    def groups(self, rows: Rows) -> np.ndarray:
        """Each row's position among the group's levels."""
        if self.group is None:
            return np.zeros(rows.size, np.intp)
        _, factor, levels = self.group
        labels = rows.take_labels(rows.block.factors[factor])
        return locate(levels, labels.levels)[labels.codes]

    @staticmethod
    def as_batch(rows: Rows) -> Batch:
        """The data's own columns in these rows. For a bare matrix the batch has no columns."""
        batch = rows.block.batch
        if batch is None:
            return Batch(rows.size, {}, {}, str)
        values = {
            name: rows.take_labels(column).used()
            if isinstance(column, Labels)
            else rows.take(column)
            for name, column in batch.values.items()
        }
        labels = {name: rows.take_labels(column).used() for name, column in batch.labels.items()}
        return Batch(rows.size, values, labels, str)


def focus_columns(model: Model) -> list[str]:
    """The columns of numbers or dates that the terms are made from; instrumented ones first."""
    design = named_design(model)
    parsed, request = design.parsed, design.for_prediction().request
    return [
        name
        for name in parsed.columns_in(parsed.endogenous + parsed.regressors)
        if design.kinds[name] in ("number", "labelled", "date")
        and is_variable(name)
        and name in request.values
        and name not in request.labels
    ]


def plain_numerics(model: Model) -> dict[str, int]:
    """The columns that enter the design as they are, with their places among its numerics."""
    structure, parsed = model.design.structure, named_design(model).parsed
    computed = {node.name for node in parsed.variables.values() if node.operation != "column"}
    columns = set(parsed.used_columns) - computed
    regressors = structure.numerics[: -structure.responses]
    return {name: at for at, name in enumerate(regressors) if at and name in columns}


def focus_on(model: Model, column: str) -> Focus:
    design, group = named_design(model), None
    parsed = design.parsed
    nodes = {node.name: node for node in parsed.variables_in(parsed.regressors)}
    for at, factor in enumerate(design.structure.factors):
        levels, node = model.fit.layout.levels[at], nodes.get(factor.name)
        if node and factor_operand(node).operation == "column" and 1 < len(levels) <= _MOST_GROUPS:
            group = factor_operand(node).value, at, levels
            break
    return Focus(column, design.kinds[column] == "date", plain_numerics(model).get(column), group)
