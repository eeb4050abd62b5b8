"""A column's cells as numbers, dates, booleans or labels, or a refusal that shows the odd cell."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from betahat.data import dates
from betahat.data.batch import Kind
from betahat.data.labels import Labels, factorize, label_texts, tidy
from betahat.data.strings import among, characters, matches, select
from betahat.data.zones import with_zones
from betahat.errors import BetahatError, Option
from betahat.sources.tables.arrow import to_array
from betahat.sources.text import numbers
from betahat.sources.text.evidence import ColumnEvidence, TableEvidence, cell_kind
from betahat.sources.text.header import folded
from betahat.sources.text.missing import DASHES, MISSING_TEXT, SHEET_ERROR, UNCALCULATED
from betahat.sources.text.table import CellRows, Cells

_TRUE, _BOOLEAN = "(?i:true)", "(?i:true|false)"
_NO_DATE, _NO_MONTH = np.datetime64("NaT", "us"), np.datetime64("NaT", "M")
_PLAIN_NUMBER = r"-?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?"
_LONGEST_SHOWN = 60
_MOST_COMPARED = 300  # more labels than this are identifiers, in which case may well matter


@dataclass(frozen=True, slots=True)
class _LocatedCells:
    """Some cells of a column, with the rows that they came from."""

    cells: pa.Array
    column: str
    rows: CellRows
    positions: np.ndarray | None = None  # among `rows`; None for all of them

    def _row(self, odd: np.ndarray) -> int:
        return int(odd.argmax() if self.positions is None else self.positions[odd.argmax()])

    def refuse(self, odd: np.ndarray, *reason: str | Option) -> NoReturn:
        cell, place = self.cells[int(odd.argmax())].as_py(), self.rows.where(self._row(odd))
        if cell == UNCALCULATED:
            raise BetahatError(
                f"Column {self.column!r} has a formula with no stored value in {place}. Open the "
                "workbook in a spreadsheet program, recalculate it and save it again."
            )
        if re.fullmatch(SHEET_ERROR, cell):
            reason = (
                "which is a spreadsheet error. Correct it, or pass ",
                Option("na_values", [cell]),
                " to treat it as missing.",
            )
        shown = cell if len(cell) <= _LONGEST_SHOWN else cell[:_LONGEST_SHOWN] + "..."
        raise BetahatError(f"Column {self.column!r} has {shown!r} in {place}, ", *reason)

    def check(self, valid: np.ndarray, *expected: str | Option) -> None:
        if not valid.all():
            self.refuse(
                ~valid,
                "which is not ",
                *expected,
                ". Correct it, list it in ",
                Option("na_values"),
                " if it means missing, or leave out a row that is no observation with ",
                self.rows.written.lines.skipping(self.rows.line(self._row(~valid))),
                ".",
            )

    def coded(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct cells, and each row's position among them."""
        coded = self.cells.dictionary_encode()
        return coded.dictionary, to_array(coded.indices)


class TextColumn:
    def __init__(self, context: TableEvidence, name: str) -> None:
        self.name, self._table, self._na_values = name, context.table, context.options.na_values
        self.position = self._table.header.position(name, self._table.name)
        self.evidence = ColumnEvidence(context, self.position)
        self._lookalikes_mentioned = False

    def values(self, cells: Cells, kind: Kind, rows: CellRows) -> np.ndarray | Labels:
        if kind == "number":
            if rows is self._table.sample and (bare := self._bare_numbers(cells)) is not None:
                return bare
            self._check_dashes(cells, rows)
            gap = np.longdouble("nan") if self.evidence.has_long_integers else np.nan
            return self._without_codes(self._parse(cells, self._numbers, gap, rows))
        if kind == "boolean":
            flags = self._parse(cells, self._booleans, np.nan, rows)
            return flags if np.isnan(flags).any() else flags.astype(bool)
        if kind == "date":
            times = self._parse(Cells(cells.text), self._dates, _NO_DATE, rows)
            return with_zones(times, dates.zones_in(cells.text, times))
        return self.labels(cells, kind, rows)

    def _bare_numbers(self, sample: Cells) -> np.ndarray | None:
        evidence = self.evidence
        if evidence.bare_numbers is None or evidence.has_long_integers:
            return None
        return evidence.bare_numbers if evidence.decimal(sample.written()) == "." else None

    def _parse(
        self, cells: Cells, parse: Callable[[_LocatedCells], np.ndarray], gap: Any, rows: CellRows
    ) -> np.ndarray:
        """Parse the cells that are neither missing nor numbers already."""
        if cells.text is None:
            assert cells.numbers is not None
            return cells.numbers
        wanted = ~among(cells.text, self.evidence.missing)
        result = np.full(len(wanted), gap)
        if cells.numbers is not None and parse == self._numbers:
            result[wanted] = cells.numbers[wanted]
            wanted &= np.isnan(result)
        if wanted.any():
            text = _LocatedCells(
                select(cells.text, wanted), self.name, rows, np.flatnonzero(wanted)
            )
            result[wanted] = parse(text)
        return result

    def _check_dashes(self, cells: Cells, rows: CellRows) -> None:
        if cells.text is None or not (dashes := among(cells.text, DASHES)).any():
            return
        if self.evidence.dash_may_be_zero(rows):
            _LocatedCells(cells.text, self.name, rows).refuse(
                dashes,
                "which could be missing, or zero in an accounting format. Pass ",
                Option("na_values", ["-"]),
                " if it is missing; if it is zero, save the numbers in a plain format.",
            )

    def _without_codes(self, values: np.ndarray) -> np.ndarray:
        """A code for missing values, such as -999, also counts when spelled -999.0."""
        given = self._na_values or ()
        plain = [code for code in given if re.fullmatch(_PLAIN_NUMBER, code)]
        codes = [float(code.replace(",", ".")) for code in plain]
        return np.where(np.isin(values, codes), np.nan, values) if codes else values

    def _numbers(self, text: _LocatedCells) -> np.ndarray:
        if self.evidence.has_long_integers and (whole := numbers.parse_integers(text.cells)):
            return to_array(whole)
        mark, unit = self.evidence.decimal(text.cells), self.evidence.unit
        if mark is None:
            if (choices := matches(text.cells, numbers.CHOICES)).any():
                text.refuse(
                    choices,
                    "which could be a number or a list of choices. Pass ",
                    Option("decimal", ","),
                    f" if it is a number, or write C({self.name}) to use the column as labels.",
                )
            text.refuse(
                matches(text.cells, numbers.DOUBTFUL),
                "and nothing in the column shows whether that marks decimals or thousands. "
                "Give the decimal mark: ",
                Option("decimal", ".", ","),
                ".",
            )
        parsed = None if unit else numbers.parse_plain(text.cells, mark)
        if parsed is None:
            valid = matches(text.cells, numbers.number_pattern(mark, unit))
            if numbers.looks_numeric(text.cells[int(valid.argmin())].as_py()):
                style = f", in {unit})" if unit else ", no currency or percent sign)"
                like = "written like the column's other numbers ("
                text.check(valid, like, Option("decimal", mark), style)
            text.check(valid, f"a number (to use the column as labels, write C({self.name}))")
            parsed = numbers.parse_formatted(text.cells, mark)
        if unit == "%":
            self._table.notify(f"Column {self.name!r} has percent signs: 12% is read as 0.12.")
        return to_array(parsed)

    def _booleans(self, text: _LocatedCells) -> np.ndarray:
        distinct, codes = text.coded()
        text.check(matches(distinct, _BOOLEAN)[codes], "true or false")
        return matches(distinct, _TRUE)[codes]

    def _dates(self, text: _LocatedCells) -> np.ndarray:
        stamps = dates.parse_iso(text.cells)
        if stamps is not None:
            return stamps
        distinct, codes = text.coded()
        text.check(matches(distinct, dates.DATE)[codes], "a date")
        needs_order = matches(distinct, dates.NEEDS_ORDER)
        dayfirst = self.evidence.dayfirst() if needs_order.any() else True
        if dayfirst is None:
            text.refuse(
                needs_order[codes],
                "and nothing in the column shows whether the day or the month comes first. Pass ",
                Option("dayfirst", True),
                " or ",
                Option("dayfirst", False),
                ".",
            )
        stamps = dates.parse_spelled(distinct, dayfirst)[codes]
        order = f" with the {'day' if dayfirst else 'month'} first" if needs_order.any() else ""
        text.check(~np.isnat(stamps), f"a date{order} (the years '30 to '68 need four digits)")
        return stamps

    def _months(self, text: _LocatedCells) -> np.ndarray:
        distinct, codes = text.coded()
        text.check(matches(distinct, dates.MONTH)[codes], "a month like those above it")
        return dates.parse_months(distinct)[codes]

    def labels(self, cells: Cells, kind: Kind, rows: CellRows) -> Labels:
        if kind == "date":
            return factorize(self._parse(Cells(cells.text), self._dates, _NO_DATE, rows))
        if kind == "category":
            return factorize(self._parse(Cells(cells.text), self._months, _NO_MONTH, rows))
        text = _LocatedCells(cells.text, self.name, rows)
        from_the_top = rows is self._table.sample or rows.written is self._table  # or a whole sheet
        if from_the_top and self.evidence.blanks_may_repeat(cells.text):
            text.refuse(
                among(cells.text, [""]),
                "which could be missing or stand for the label above it, as in merged cells. Fill "
                "the labels down, or pass ",
                Option("na_values", [""]),
                " if empty cells are missing.",
            )
        distinct, codes = text.coded()
        missing = self._missing_labels(distinct, kind)
        if missing is None:
            text.refuse(
                among(text.cells, ["NA"]),
                f"which could be missing or a code like {self.evidence.sample[0]!r}. Pass ",
                Option("na_values", ["NA"]),
                " if it is missing, or ",
                Option("na_values", [""]),
                " if it is a code.",
            )
        if b"#" in characters(distinct):
            text.check((missing | ~matches(distinct, SHEET_ERROR))[codes], "a label")
        present = self._levels(select(distinct, ~missing), kind)
        if (
            kind == "text"
            and len(present.levels) <= _MOST_COMPARED
            and not self._lookalikes_mentioned
        ):
            self._mention_lookalikes(present.levels)
        renumbered = np.full(len(distinct), -1, np.int32)
        renumbered[~missing] = present.codes
        return Labels(renumbered[codes], present.levels)

    def _mention_lookalikes(self, levels: np.ndarray) -> None:
        first: dict[str, str] = {}
        for level in sorted(levels):
            key = folded(level).rstrip(".")
            if len(key) > 2 and first.setdefault(key, level) != level:
                self._lookalikes_mentioned = True
                self._table.notify(
                    f"Column {self.name!r} has both {first[key][:60]!r} and "
                    f"{level[:60]!r}, which count as different labels. If they are one, spell "
                    "them alike."
                )
                return

    def _missing_labels(self, distinct: pa.Array, kind: Kind) -> np.ndarray | None:
        """Which labels stand for missing values, or None where NA is in doubt."""
        if kind != "text":
            return among(distinct, self.evidence.missing)
        if self._na_values is not None:
            return among(distinct, ("", *self._na_values))
        missing, is_na = among(distinct, MISSING_TEXT), among(distinct, ["NA"])
        answer = self.evidence.na_is_missing() if is_na.any() else True
        return None if answer is None else np.where(is_na, answer, missing)

    def _levels(self, distinct: pa.Array, kind: Kind) -> Labels:
        """Distinct cells as labels: numbers or booleans where that loses nothing, else text."""
        in_order = np.arange(len(distinct))
        if kind == "number" and matches(distinct, "0|-?[1-9][0-9]{0,18}").all():
            try:
                return Labels(in_order, to_array(distinct.cast(pa.int64())))
            except pa.ArrowInvalid:
                pass  # beyond 2^63, so text
        if kind == "boolean" and matches(distinct, _BOOLEAN).all():
            return factorize(matches(distinct, _TRUE))
        texts = distinct.to_pylist()
        if kind == "text":
            return tidy(Labels(in_order, np.array(texts, object)))
        # Spell each label as it would be spelled in a batch of nothing but numbers or booleans.
        if kind == "boolean":
            texts = [text.title() if cell_kind(text) == kind else text for text in texts]
        if kind == "number":
            if "," in numbers.marks_in(distinct) and self.evidence.decimal(distinct) == ",":
                texts = [re.sub(r"^(-?[0-9]+),([0-9]+)$", r"\1.\2", text) for text in texts]
            texts = [re.sub(r"^(0|-?[1-9][0-9]*)\.0$", r"\1", text) for text in texts]
            if all(map(_is_canonical, texts)):
                return factorize(np.array([float(text) for text in texts]))
        return label_texts(texts)


def _is_canonical(text: str) -> bool:
    """Whether this is the shortest spelling of a float, so that no other label shares the float."""
    try:
        value = float(text)
    except ValueError:
        return False
    return abs(value) < 2**53 and text != "-0" and repr(value).removesuffix(".0") == text
