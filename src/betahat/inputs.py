"""From what a call was given to a design and the source that feeds it."""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.data.design import Design, Roles
from betahat.data.fold import Source
from betahat.data.lags import NO_TIMELINE, Timeline, shifted_in, stored_names
from betahat.data.structure import MAX_COLUMNS
from betahat.errors import BetahatError, check_choice
from betahat.formula import bind, from_columns, parse
from betahat.formula.matrix import REGRESSORS, RESPONSES, column_names, matrix_design
from betahat.formula.options import read_options
from betahat.lags import with_lags
from betahat.sources.tables.column import Column, PlainColumn
from betahat.sources.tables.frames import Frame
from betahat.sources.tables.libraries import is_dask, is_device_array, is_instance, pandas_index
from betahat.sources.tables.matrix import (
    as_matrix,
    check_rows,
    column_source,
    matrix_source,
    named_columns,
    option_column,
)

if TYPE_CHECKING:
    from betahat.sources.engines.dask.arrays import DaskArrays
    from betahat.sources.tables.device import DeviceArrays


def column_name(option: str, value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        kinds = "the name of a column" + " or an expression" * (option in ("weights", "subset"))
        raise BetahatError(
            f"With a formula, {option} is {kinds}, not a {type(value).__name__}. "
            "Add the values to the data as a column."
        )
    return value


def from_formula(
    formula: Any, source: Source, roles: Roles, timeline: Timeline = NO_TIMELINE
) -> tuple[Design, Source]:
    """The design is not yet surveyed."""
    if not isinstance(formula, str):
        raise BetahatError(
            f"The formula is a {type(formula).__name__}, not text such as 'y ~ x'. To fit "
            "arrays, name them: ols(X=X, y=y)."
        )
    parsed = parse(formula)
    if not all(name.isidentifier() for name in roles.names):
        stored = stored_names(parsed.columns)
        roles = roles.on(source.find(stored), stored)
    names = parsed.columns + read_options(roles).columns
    if shifted_in(names) or None not in timeline:
        parsed, source = replace(parsed, timeline=timeline), with_lags(source, names, timeline)
        roles = roles.along(timeline)
    source = source.find(names + timeline.names)
    design = bind(parsed, source, roles)
    return design, source.find(design.request.names) if parsed.dot is None else source


def from_arrays(
    X: Any, y: Any, intercept: bool, roles: Roles, options: dict[str, Any]
) -> tuple[Design, Source]:
    """`options` has an array for each name in `roles`."""
    if intercept is not True:
        check_choice("intercept", intercept, (True, False))
    if not (type(X) is type(y) is np.ndarray):
        if is_instance(X, "dask.dataframe", "DataFrame"):
            return _from_dask_frame(X, y, intercept, roles, options)
        if arrays := arrays_elsewhere({REGRESSORS: X, RESPONSES: y}, options):
            return _design_of_arrays(arrays, intercept, roles), arrays
    table, answers = named_columns(X), named_columns(y)
    others = {name: option_column(name, values) for name, values in options.items()}
    regressors, responses = table or as_matrix("X", X), answers or as_matrix("y", y)
    (rows, width), (response_rows, count) = _shape(regressors), _shape(responses)
    sizes = {"X": rows, "y": response_rows} | {name: len(each) for name, each in others.items()}
    check_rows({"X": X, "y": y, **options}, sizes)
    index = pandas_index(X, y)
    names = answers.names if answers else _response_names(y, count, table.names if table else ())
    _check_width(width, names, intercept)

    if not isinstance(regressors, Frame) and not isinstance(responses, Frame):
        design = matrix_design(width, names, intercept, roles)
        source = matrix_source({REGRESSORS: regressors, RESPONSES: responses}, others, index)
        design.check(source)
        return design, source
    terms = table.names if table else column_names(width)
    left, right = _columns(responses, names), _columns(regressors, terms)
    _check_names(right, [*left, *others])
    source = column_source(right | left | others, index)
    return bind(from_columns(terms, names, intercept), source, roles), source


def _shape(data: Frame | np.ndarray) -> tuple[int, ...]:
    return (data.size, len(data.names)) if isinstance(data, Frame) else data.shape


def _columns(data: Frame | np.ndarray, names: tuple[str, ...]) -> dict[str, Column]:
    if isinstance(data, Frame):
        return data.select(names)
    return {name: PlainColumn("number", data[:, at]) for at, name in enumerate(names)}


def arrays_elsewhere(
    matrices: dict[str, Any], options: dict[str, Any]
) -> "DaskArrays | DeviceArrays | None":
    if any(map(is_dask, matrices.values())):
        from betahat.sources.engines.dask.arrays import DaskArrays

        return DaskArrays(matrices, options)
    if is_device_array(matrices[REGRESSORS]):
        from betahat.sources.tables.device import DeviceArrays

        return DeviceArrays(matrices, options)
    return None


def _design_of_arrays(arrays: "DaskArrays | DeviceArrays", intercept: bool, roles: Roles) -> Design:
    width, names = arrays.widths[REGRESSORS], _response_names(None, arrays.widths[RESPONSES], ())
    _check_width(width, names, intercept)
    design = matrix_design(width, names, intercept, roles)
    design.check(arrays)
    return design


def _from_dask_frame(
    X: Any, y: Any, intercept: bool, roles: Roles, options: dict[str, Any]
) -> tuple[Design, Source]:
    from betahat.sources.engines.dask.frame import side_by_side

    terms = tuple(map(str, X.columns))
    names = tuple(map(str, y.columns)) if hasattr(y, "columns") else _response_names(y, 1, terms)
    _check_width(len(terms), names, intercept)
    _check_names(terms, [*names, *options])
    frame = side_by_side({"X": X, "y": y, **options}, (*terms, *names, *options))
    return bind(from_columns(terms, names, intercept), frame, roles), frame


def _check_width(width: int, responses: tuple[str, ...], intercept: bool) -> None:
    if width > MAX_COLUMNS:
        raise BetahatError(
            f"X has {width:,} columns, and the limit is {MAX_COLUMNS:,}. With far more columns "
            "than rows, use betahat.sklearn.LinearRegression."
        )
    if not responses or not (width or intercept):
        raise BetahatError("There is nothing to fit: X or y has no columns.")


def _check_names(terms: Collection[str], others: Collection[str]) -> None:
    if shared := set(terms).intersection(others):
        raise BetahatError(
            f"X has a column named {min(shared)!r}, as y or an option has. Rename it."
        )


def _response_names(y: Any, count: int, taken: Collection[str]) -> tuple[str, ...]:
    if count != 1:
        return column_names(count, "y")
    name = getattr(y, "name", None)
    if not isinstance(name, str) or not name or (name[0] == "x" and name[1:].isdigit()):
        name = "y"
    return (next(each for each in (name, "y", "response") if each not in taken),)
