"""Tables that arrive a batch at a time, written as CSV, Parquet or a sheet."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.data.spelling import Separators
from betahat.data.strings import characters, matches, strings, to_flags
from betahat.errors import BetahatError
from betahat.files import replacing
from betahat.sources.verbatim import like
from betahat.views.csv_text import FORMULA_START, PLAIN_NUMBER
from betahat.views.text import visible
from betahat.workbook import check_size, write_sheet

# Gives a function's result on each batch's table. The function runs on the batch's own thread.
Batches = Callable[[Callable[[pa.Table], Any]], Iterator[Any]]


def format_of(output: str | None) -> str:
    ending = ".csv" if output is None else os.path.splitext(output)[1].lower()
    if ending not in (".csv", ".parquet", ".xlsx"):
        raise BetahatError(f"-o takes a name that ends in .csv, .parquet or .xlsx, not {output!r}.")
    return ending


def floats(values: np.ndarray) -> pa.Array:
    """As `pa.array`, which would import pandas."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.float64(), len(values), [None, buffer])


def write(output: str | None, batches: Batches, separators: Separators) -> None:
    """Write the whole file or none of it. With no file, print CSV."""
    if output is None:
        _write_csv(sys.stdout.buffer, batches, separators, sys.stdout.isatty())
    elif format_of(output) == ".xlsx":
        write_sheet(output, _sheet_rows(batches(lambda table: table)), "Predictions")
    else:
        with replacing(output) as file:
            if format_of(output) == ".csv":
                _write_csv(file, batches, separators, terminal=False)
            else:
                _write_parquet(file, batches(lambda table: table))


def _write_parquet(file: BinaryIO, tables: Iterator[pa.Table]) -> None:
    from pyarrow import parquet

    first = next(tables)
    schema, names = first.schema, first.column_names
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BetahatError(
            f"Several columns are named {repeated[0]!r}, which Parquet cannot tell apart. Write a "
            ".csv or .xlsx file instead."
        )
    coded = [field.name for field in schema if _is_text(field.type)]
    with parquet.ParquetWriter(file, schema, use_dictionary=coded) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(like(schema, table))


def _sheet_rows(tables: Iterator[pa.Table]) -> Iterator[Sequence[object]]:
    """All batches are counted first, since making a sheet takes far longer than reading them."""
    held, rows = [], 1
    for table in tables:
        rows += table.num_rows
        check_size(rows, table.num_columns)
        held.append(table)
    yield held[0].column_names
    for batch in (batch for table in held for batch in table.to_batches(10_000)):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _write_csv(file: BinaryIO, batches: Batches, separators: Separators, terminal: bool) -> None:
    """A result that is missing is NaN, because readers would skip an empty line."""

    def as_lines(table: pa.Table) -> tuple[list[str], bytes]:
        columns = zip(table.column_names, table.columns, strict=True)
        cells = [_cells(name, column, separators, terminal) for name, column in columns]
        return table.column_names, _lines(cells, separators.fields)

    for number, (names, lines) in enumerate(batches(as_lines)):
        if not number:  # only now, so that an early refusal prints nothing
            header = [_harmless(strings([name]), separators.fields, terminal) for name in names]
            file.write(_lines(header, separators.fields))
        file.write(lines)


def _lines(columns: list[pa.Array], sep: str) -> bytes:
    between, end, nothing = strings([sep, "\n", ""])
    parts = [part for column in columns for part in (between, column)][1:]
    return characters(pc.binary_join_element_wise(*parts, end, nothing, null_handling="replace"))


def _is_text(held: pa.DataType) -> bool:
    texts = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
    return held in texts or pa.types.is_dictionary(held)


def _cells(name: str, column: pa.ChunkedArray, separators: Separators, terminal: bool) -> pa.Array:
    try:
        texts = column.cast(pa.string())
    except pa.ArrowException:
        raise BetahatError(
            f"Column {name!r} holds {column.type}, which CSV cannot. Write a .parquet file, or "
            "name the other columns with --keep."
        ) from None
    cells = texts.chunk(0) if texts.num_chunks == 1 else texts.combine_chunks()
    if pa.types.is_timestamp(column.type):
        cells = pc.replace_substring_regex(cells, r"\.0+($|[-+Z])", r"\1")
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        if b"n" in characters(cells):
            cells = pc.replace_substring(cells, "nan", "NaN")
        if separators.decimal == "." and separators.fields in ",;\t|":
            return cells
        cells = pc.replace_substring(cells, ".", separators.decimal)
        return _quoted(cells, separators.fields)
    return _harmless(pc.coalesce(cells, strings([""])[0]), separators.fields, terminal)


def _harmless(cells: pa.Array, sep: str, terminal: bool) -> pa.Array:
    """Text that neither a spreadsheet nor a terminal will run, quoted where it must be."""
    if terminal:
        cells = strings([visible(cell) for cell in cells.to_pylist()])
    if _mentions(cells, "-+=@"):
        risky = matches(cells, f"(?s){FORMULA_START}.*") & ~matches(cells, PLAIN_NUMBER)
        cells = pc.if_else(to_flags(risky), pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
    return _quoted(cells, sep)


def _quoted(cells: pa.Array, sep: str) -> pa.Array:
    """A spreadsheet may split at another separator, and so find a formula within a cell."""
    cells = pc.coalesce(cells, strings([""])[0])
    if not _mentions(cells, f'{sep},;\t"\r\n'):
        return cells
    needed = matches(cells, f'(?s).*(["\r\n\\x{{{ord(sep):x}}}]|[,;\t]{FORMULA_START}).*')
    quote, nothing = strings(['"', ""])
    quoted = pc.binary_join_element_wise(
        quote, pc.replace_substring(cells, '"', '""'), quote, nothing
    )
    return pc.if_else(to_flags(needed), quoted, cells)


def _mentions(cells: pa.Array, letters: str) -> bool:
    text = characters(cells)
    return any(letter.encode() in text for letter in letters)
