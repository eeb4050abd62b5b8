"""A column's cells as numbers, dates, booleans or labels, or a refusal that shows the odd cell."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from betahat.data.batch import Kind
from betahat.data.labels import Labels, factorize
from betahat.errors import BetahatError
from betahat.sources.tables.arrow import to_array
from betahat.sources.text import dates, numbers
from betahat.sources.text.evidence import MISSING_TEXT, SHEET_ERROR, Context, Evidence, kind_of
from betahat.sources.text.layout import folded
from betahat.sources.text.strings import among, characters, matches, select
from betahat.sources.text.table import Cells

Where = Callable[[int], str]

_TRUE, _BOOLEAN = "(?i:true)", "(?i:true|false)"
_NO_DATE = np.datetime64("NaT", "us")
_PLAIN_NUMBER = r"-?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?"
_LONGEST_SHOWN = 60
_MOST_COMPARED = 300  # more labels than this are identifiers, in which case may well matter


@dataclass(frozen=True, slots=True)
class _Text:
    """Cells that can say where they came from."""

    cells: pa.Array
    column: str
    where: Where

    def refuse(self, odd: np.ndarray, reason: str) -> NoReturn:
        row = int(odd.argmax())
        cell = self.cells[row].as_py()
        if re.fullmatch(SHEET_ERROR, cell):
            reason = (
                f"which is a spreadsheet error. Correct it, or pass na_values=[{cell!r}] to treat "
                "it as missing."
            )
        shown = cell if len(cell) <= _LONGEST_SHOWN else cell[:_LONGEST_SHOWN] + "..."
        raise BetahatError(f"Column {self.column!r} has {shown!r} in {self.where(row)}, {reason}")

    def check(self, valid: np.ndarray, expected: str) -> None:
        if not valid.all():
            remedy = "Correct it, or list it in na_values if it means missing."
            self.refuse(~valid, f"which is not {expected}. {remedy}")

    def coded(self) -> tuple[pa.Array, np.ndarray]:
        """The distinct cells, and each row's position among them."""
        coded = self.cells.dictionary_encode()
        return coded.dictionary, to_array(coded.indices)


class Column:
    def __init__(self, context: Context, name: str) -> None:
        self.name, self._table, self._na_values = name, context.table, context.options.na_values
        self.position = self._table.header.position(name, self._table.name)
        self.evidence = Evidence(context, self.position)
        self._lookalikes_mentioned = False

    def values(self, cells: Cells, kind: Kind, where: Where) -> np.ndarray | Labels:
        if kind == "number":
            return self._without_codes(self._parse(cells, self._numbers, np.nan, where))
        if kind == "boolean":
            flags = self._parse(cells, self._booleans, np.nan, where)
            return flags if np.isnan(flags).any() else flags.astype(bool)
        if kind == "date":
            return self._parse(Cells(cells.text), self._dates, _NO_DATE, where)
        return self.labels(cells, kind, where)

    def _parse(
        self, cells: Cells, parse: Callable[[_Text], np.ndarray], gap: Any, where: Where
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
            rows = np.flatnonzero(wanted)
            text = _Text(select(cells.text, wanted), self.name, lambda row: where(int(rows[row])))
            result[wanted] = parse(text)
        return result

    def _without_codes(self, values: np.ndarray) -> np.ndarray:
        """A code for missing values, such as -999, also counts when spelled -999.0."""
        given = self._na_values or ()
        plain = [code for code in given if re.fullmatch(_PLAIN_NUMBER, code)]
        codes = [float(code.replace(",", ".")) for code in plain]
        return np.where(np.isin(values, codes), np.nan, values) if codes else values

    def _numbers(self, text: _Text) -> np.ndarray:
        mark, unit = self.evidence.decimal(text.cells), self.evidence.unit
        if mark is None:
            text.refuse(
                matches(text.cells, numbers.DOUBTFUL),
                "and nothing in the column shows whether that marks decimals or thousands. "
                "Give the decimal mark: decimal='.' or decimal=','.",
            )
        parsed = None if unit else numbers.parse_plain(text.cells, mark)
        if parsed is None:
            valid = matches(text.cells, numbers.number_pattern(mark, unit))
            if numbers.looks_numeric(text.cells[int(valid.argmin())].as_py()):
                style = (
                    f"decimal={mark!r}, {f'in {unit}' if unit else 'no currency or percent sign'}"
                )
                text.check(valid, f"written like the column's other numbers ({style})")
            text.check(valid, f"a number (to use the column as labels, write C({self.name}))")
            parsed = numbers.parse_formatted(text.cells, mark)
        if unit == "%":
            self._table.notify(f"Column {self.name!r} has percent signs: 12% is read as 0.12.")
        return to_array(parsed)

    def _booleans(self, text: _Text) -> np.ndarray:
        distinct, codes = text.coded()
        text.check(matches(distinct, _BOOLEAN)[codes], "true or false")
        return matches(distinct, _TRUE)[codes]

    def _dates(self, text: _Text) -> np.ndarray:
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
                "and nothing in the column shows whether the day or the month comes first. "
                "Pass dayfirst=True or dayfirst=False.",
            )
        stamps = dates.parse_spelled(distinct, dayfirst)[codes]
        order = f" with the {'day' if dayfirst else 'month'} first" if needs_order.any() else ""
        text.check(~np.isnat(stamps), f"a date{order} (the years '30 to '68 need four digits)")
        return stamps

    def labels(self, cells: Cells, kind: Kind, where: Where) -> Labels:
        if kind == "date":
            return factorize(self._parse(Cells(cells.text), self._dates, _NO_DATE, where))
        text = _Text(cells.text, self.name, where)
        distinct, codes = text.coded()
        missing = self._missing_labels(distinct, kind)
        if missing is None:
            text.refuse(
                among(text.cells, ["NA"]),
                f"which could be missing or a code like {self.evidence.sample[0]!r}. Pass "
                "na_values=['NA'] if it is missing, or na_values=[''] if it is a code.",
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
        if kind == "text" and characters(distinct).isascii():
            return Labels(in_order, np.array(texts, object))
        # Spell each label as it would be spelled in a batch of nothing but numbers or booleans.
        if kind == "boolean":
            texts = [text.title() if kind_of(text) == kind else text for text in texts]
        if kind == "number":
            if "," in numbers.marks_in(distinct) and self.evidence.decimal(distinct) == ",":
                texts = [re.sub(r"^(-?[0-9]+),([0-9]+)$", r"\1.\2", text) for text in texts]
            texts = [re.sub(r"^(0|-?[1-9][0-9]*)\.0$", r"\1", text) for text in texts]
            if all(map(_is_canonical, texts)):
                return factorize(np.array([float(text) for text in texts]))
        found: dict[str, int] = {}
        codes = [found.setdefault(unicodedata.normalize("NFC", text), len(found)) for text in texts]
        return Labels(np.array(codes, np.intp), np.array(list(found), object))


def _is_canonical(text: str) -> bool:
    """Whether this is the shortest spelling of a float, so that no other label shares the float."""
    try:
        value = float(text)
    except ValueError:
        return False
    return abs(value) < 2**53 and text != "-0" and repr(value).removesuffix(".0") == text
