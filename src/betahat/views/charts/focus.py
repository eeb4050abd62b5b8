"""The column of the data that a fitted line is drawn against, and what splits it into several."""

from dataclasses import dataclass

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels, locate
from betahat.data.lags import is_variable
from betahat.data.rows import Rows
from betahat.formula.dates import days
from betahat.formula.needs import factor_operand
from betahat.formula.nodes import Node
from betahat.inference.model import Model
from betahat.sums.layout import layout_of
from betahat.views.facts import named_design
from betahat.views.importance import Driver, drivers

_MOST_GROUPS = 6


@dataclass(frozen=True, slots=True)
class Group:
    """What gets a line for each of its levels: a factor, or a number cut in three."""

    column: str
    interacts: bool
    factor: bool
    place: int  # among the structure's factors, or its numerics
    levels: np.ndarray  # for a number, the two values that part its rows

    @property
    def count(self) -> int:
        return len(self.levels) + (not self.factor)

    def positions(self, rows: Rows) -> np.ndarray:
        """Each row's group."""
        if not self.factor:
            return np.searchsorted(self.levels, rows.numeric(self.place))
        labels = rows.take_labels(rows.block.factors[self.place])
        return locate(self.levels, labels.levels)[labels.codes]


@dataclass(frozen=True, slots=True)
class Focus:
    """The column on the x axis."""

    column: str
    dates: bool
    numeric: int | None  # its place among the structure's numerics, if it is used as it is
    group: Group | None
    stepped: bool  # it decides a factor or a condition, which may have no value between the data's

    def values(self, rows: Rows) -> np.ndarray:
        """The column's value in each row. Dates count days since 1970."""
        if self.numeric is not None:
            return rows.numeric(self.numeric)
        assert rows.block.batch is not None
        values = rows.take(np.asarray(rows.block.batch.values[self.column]))
        return days(values).high if self.dates else np.array(values, np.float64)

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
    """The columns of numbers or dates that the terms are made from; the most important first."""
    design = named_design(model)
    parsed, request = design.parsed, design.for_prediction().request
    ranked = [driver.name for driver in drivers(model) if driver.factor is None]
    return [
        name
        for name in dict.fromkeys(
            [*ranked, *parsed.columns_in(parsed.endogenous + parsed.regressors)]
        )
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
    ranked, dates = drivers(model), named_design(model).kinds[column] == "date"
    stepped = any(
        column in part.columns() and (driver.factor is not None or _is_step(part))
        for driver in ranked
        for node in driver.nodes
        for part in node.walk()
    )
    group = group_for(model, ranked, column)
    return Focus(column, dates, plain_numerics(model).get(column), group, stepped)


def _is_step(node: Node) -> bool:
    return node.operation == "comparison" or (node.operation == "arithmetic" and "%" in node.value)


def group_for(model: Model, ranked: list[Driver], name: str) -> Group | None:
    """The most important partner in an interaction with `name`, or else any small factor."""
    partners = {partner for driver in ranked if driver.name == name for partner in driver.partners}
    plain, moments = plain_numerics(model), model.moments
    for driver in sorted(ranked, key=lambda each: each.name not in partners):
        interacts = driver.name in partners
        if driver.name == name:
            continue
        if driver.factor is not None:
            levels = layout_of(moments).levels[driver.factor]
            if (
                factor_operand(driver.nodes[0]).operation == "column"
                and 1 < len(levels) <= _MOST_GROUPS
            ):
                return Group(driver.name, interacts, True, driver.factor, levels)
        elif interacts and (at := plain.get(driver.name)):
            (total, sum_), (_, squares) = moments.gram.high[np.ix_([0, at], [0, at])]
            spread = moments.scaling.unit(at) * max(squares / total - (sum_ / total) ** 2, 0) ** 0.5
            return Group(
                driver.name, True, False, at, moments.means[at] + spread * np.array([-0.5, 0.5])
            )
    return None
