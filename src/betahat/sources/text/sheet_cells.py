"""Every cell of a sheet from its first row on, as text or as a stored number.

fastexcel gives one type for a column, and parses the whole sheet for each request. One is enough
where the first row has names, and each column has one type under it. Any other sheet takes three.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.data.padding import PADDING
from betahat.data.strings import among, joined, strings, to_flags, to_mask, trim
from betahat.sources.tables.arrow import to_array
from betahat.sources.text.numbers import looks_numeric
from betahat.sources.text.table import Cells
from betahat.sources.threads import ordered_map

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}
_REPORTED = re.compile(r'Error\((\w+)\)|String\("([^"]*)"\)')
_TYPED = {"float", "string", "boolean", "datetime"}


class SheetCells:
    def __init__(self, content: bytes, sheet: str, threads: int | None) -> None:
        self._content, self._sheet, self._threads = content, sheet, threads
        try:
            with _silenced():
                typed = self._load(header_row=0, schema_sample_rows=None, dtype_coercion="strict")
                self._is_typed = _is_faithful(typed.selected_columns)
        except fastexcel.UnsupportedColumnTypeCombinationError:
            self._is_typed = False
        self._loaded = typed if self._is_typed else self._as("string")

    def _load(self, **options: Any) -> Any:
        # A reader serves one thread.
        return fastexcel.read_excel(self._content).load_sheet(self._sheet, skip_rows=0, **options)

    def _as(self, dtype: str) -> Any:
        return self._load(header_row=None, dtypes=dtype)

    @property
    def first_column(self) -> int:
        return self._loaded.selected_columns[0].absolute_index

    def cells(self) -> list[Cells]:
        """The columns, with every digit of their stored numbers."""
        if self._is_typed:
            return self.shown
        loads = ordered_map(
            lambda each: self._as(each).to_arrow(), ("float", "boolean"), self._threads
        )
        return list(map(_with_numbers, self.shown, *(batch.columns for batch in loads)))

    @cached_property
    def shown(self) -> list[Cells]:
        """The columns in which to find the header. Numbers may be here as text only, rounded."""
        batch, errors = self._loaded.to_arrow_with_errors()
        reported: dict[int, dict[int, str]] = {}  # the cells that are null but not empty
        for error in errors.errors if errors else ():
            if found := _REPORTED.search(error.detail):
                row, column = error.offset_position
                code = found[1] and _ERRORS.get(found[1], f"#{found[1].upper()}!")
                reported.setdefault(column, {})[row] = code or found[2]
        texts = [_text(column, reported.get(at, {})) for at, column in enumerate(batch.columns)]
        if not self._is_typed:
            return list(map(Cells, texts))
        return list(map(_under_name, batch.schema.names, texts, batch.columns))


@contextmanager
def _silenced() -> Iterator[None]:
    """fastexcel logs a warning for each empty column."""
    logger = logging.getLogger("fastexcel.types.dtype")
    logger.addFilter(nothing := lambda _record: False)
    try:
        yield
    finally:
        logger.removeFilter(nothing)


def _is_faithful(columns: list[Any]) -> bool:
    """Whether the first row's cells are the names as they are. A second x becomes x_1."""
    names = {column.name for column in columns}
    return all(
        column.column_name_from == "looked_up"
        and column.dtype in _TYPED
        and not looks_numeric(column.name)
        and ((stem := re.sub(r"_[0-9]+$", "", column.name)) == column.name or stem not in names)
        for column in columns
    )


def _text(column: pa.Array, reported: dict[int, str]) -> pa.Array:
    """Cells as fastexcel spells them, but for floats, which are left empty."""
    if column.type == pa.float64():
        text = joined(b"", np.zeros(len(column) + 1))
    else:
        text = trim(pc.coalesce(column.cast(pa.string()), strings([""])[0]))
    if pa.types.is_timestamp(column.type):
        text = pc.replace_substring(text, ".000", "")
    if not reported:
        return text
    mask = np.isin(np.arange(len(text)), list(reported))
    return pc.replace_with_mask(
        text, to_flags(mask), strings([reported[row] for row in sorted(reported)])
    )


def _under_name(name: str, text: pa.Array, column: pa.Array) -> Cells:
    numbers = np.full(1 + len(column), np.nan)
    if column.type == pa.float64():
        numbers[1:] = to_array(column)
    return Cells(pa.concat_arrays([strings([name.strip(PADDING)]), text]), numbers)


def _with_numbers(shown: Cells, values: pa.Array, flags: pa.Array) -> Cells:
    """A column that was read as text, as floats and as booleans.

    The floats include text such as 1.234, which may mean a thousand; only cells that are not text
    can also be read as booleans.
    """
    stored = to_mask(flags.is_valid()) & to_mask(values.is_valid())
    stored &= ~among(shown.text, ["true", "false"])
    return Cells(shown.text, np.where(stored, to_array(values), np.nan))
