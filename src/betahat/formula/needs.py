"""How expressions read their columns, and the refusal of columns of the wrong kind."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Literal

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Source
from betahat.data.labels import Labels
from betahat.errors import BetahatError, Option, listing
from betahat.formula.dates import microseconds
from betahat.formula.factors import is_label
from betahat.formula.nodes import Node

Reading = Literal["number", "date", "label", "time"]  # a time is a number or a date
NUMERIC = ("number", "boolean", "labelled")
TEXTUAL = ("text", "category")
FACTORS = (*TEXTUAL, "labelled")


class TextAsNumber(BetahatError):
    """Text where numbers are needed. `located` adds the first cell that is no number."""

    def __init__(self, column: str, role: str | Option) -> None:
        super().__init__(
            f"Column {column!r} holds text or categories, but ", role, " needs numbers."
        )
        self.column = column

    def located(self, source: Source) -> BetahatError:
        name = self.column

        def odd_cell(batch: Batch) -> str | None:
            labels = batch.values[name]
            assert isinstance(labels, Labels)
            odd = np.array([not _is_numeral(level) for level in labels.levels.tolist()] + [False])
            rows = np.flatnonzero(odd[labels.codes])
            if not len(rows):
                return None
            cell = str(labels.levels[labels.codes[rows[0]]])
            return f"{cell[:80]!r} in {batch.where(int(rows[0]))}"

        cell = next(filter(None, source.each(Request(values=(name,)), odd_cell)), None)
        if cell is None:
            return BetahatError(*self.parts, " Convert the column to a numeric type.")
        return BetahatError(
            *self.parts,
            f" The first cell that is not a number is {cell}. Correct it or mark it as "
            "missing, or make the column 0 or 1 with a comparison, as in I(column == 'yes').",
        )


class NumberAsDate(BetahatError):
    """Numbers where dates are needed. `located` tells an empty column from a numeric one."""

    def __init__(self, column: str, role: str | Option) -> None:
        super().__init__(
            f"Column {column!r} holds numbers, but ",
            role,
            " needs dates. Convert it to a date type.",
        )
        self.column = column

    def located(self, source: Source) -> BetahatError:
        name, rows = self.column, 0

        def count(batch: Batch) -> tuple[int, bool]:
            return batch.size, bool(np.isnan(np.asarray(batch.values[name], float)).all())

        for size, blank in source.each(Request(values=(name,)), count):
            if not blank:
                return BetahatError(str(self))
            rows += size
        return BetahatError(
            f"Column {name!r} is missing in every row." if rows else "The data has no rows."
        )


def _is_numeral(level: object) -> bool:
    try:
        float(str(level))
    except ValueError:
        return False
    return True


def is_factor(node: Node, kinds: Mapping[str, Kind]) -> bool:
    if node.operation == "calendar":
        return node.value != "year"
    return node.operation in ("C", "i") or has_labels(node, kinds)


def has_labels(node: Node, kinds: Mapping[str, Kind]) -> bool:
    """Whether an expression's values are labels, as those of text, month(d) and cut() are."""
    if node.operation == "column":
        return kinds[node.value] in FACTORS
    if node.operation == "fillna":
        return has_labels(node.operands[0], kinds) or _is_text(node.operands[1])
    return node.operation in ("calendar", "cut") and node.options["levels"] is not None


def factor_operand(node: Node) -> Node:
    """What a categorical variable takes its labels from."""
    return node.operands[0] if node.operation in ("C", "i") else node


def multiplier(node: Node) -> Node | None:
    """The d of i(t, d)."""
    return node.operands[1] if node.operation == "i" and len(node.operands) > 1 else None


def comparisons(node: Node) -> Iterator[tuple[Node, str, Node]]:
    """The links of a chain such as 1 < x <= 3."""
    for operator, (left, right) in zip(node.value, pairwise(node.operands), strict=True):
        yield left, operator, right


def compared_as(left: Node, operator: str, right: Node, kinds: Mapping[str, Kind]) -> Reading:
    found = {kinds[node.value] for node in (left, right) if node.operation == "column"}
    if (
        found & {*TEXTUAL}
        and operator in ("<", "<=", ">", ">=")
        and any(map(is_date, (left, right)))
    ):
        return "date"
    if "date" in found:
        return "date"
    # A month or a labelled column has both a name and a number. The other side says which is meant.
    labelled = any(has_labels(node, kinds) for node in (left, right))
    by_name = labelled and (_is_text(left) or _is_text(right))
    return "label" if by_name or found & {*TEXTUAL} else "number"


def _is_text(node: Node) -> bool:
    """Whether this is a constant that is text, or a list of them that has some."""
    items = node.value if isinstance(node.value, tuple) else (node.value,)
    return node.operation == "literal" and any(isinstance(item, str) for item in items)


def is_date(node: Node) -> bool:
    """Whether this is a constant such as "2024-03-31" or "March 2024"."""
    text = node.value if node.operation == "literal" and isinstance(node.value, str) else ""
    return sum(map(str.isdigit, text)) > 3 and not text.isdigit() and microseconds(text) is not None


def check_kind(name: str, kind: Kind, reading: Reading, role: str | Option) -> None:
    if reading == "number" and kind in TEXTUAL:
        raise TextAsNumber(name, role)
    if reading == "number" and kind == "date":
        raise BetahatError(
            f"Column {name!r} holds dates, but ",
            role,
            f" needs numbers. Use days({name}) for a time "
            f"trend, or C({name}) for a level per date.",
        )
    if reading == "date" and kind in NUMERIC:
        raise NumberAsDate(name, role)


class Needs:
    """The columns that some expressions read: how each is read, and the first term to need it."""

    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        self._kinds = kinds
        self.columns: dict[tuple[str, Reading], str | Option] = {}
        self._matched: list[tuple[Node, Node, str]] = []  # compared as labels, with the role

    @property
    def request(self) -> Request:
        values = dict.fromkeys(name for name, reading in self.columns if reading != "label")
        labels = (name for name, reading in self.columns if reading == "label")
        return Request(tuple(values), tuple(labels))

    def column(self, name: str, reading: Reading, role: str) -> None:
        if reading != "label":
            check_kind(name, self._kinds[name], reading, role)
        self.columns.setdefault((name, reading), role)

    def variable(self, node: Node) -> None:
        """Record a term's variable. Unlike its operands, it may be a factor or many columns."""
        if is_factor(node, self._kinds):
            self._labels(factor_operand(node), node.text)
            if by := multiplier(node):
                self.number(by, node.text)
        elif node.operation == "transform":
            self.number(node.operands[0], node.text)
        else:
            self.number(node, "the model" if node.operation == "column" else node.text)

    def _labels(self, node: Node, role: str) -> None:
        """Record an expression whose values are taken as labels."""
        if node.operation == "column":
            self.column(node.value, "label", role)
        elif node.operation == "calendar":
            self._date(node.operands[0], role)
        elif node.operation == "fillna" and has_labels(node, self._kinds):
            if node.operands[1].operation != "literal" or not is_label(node.operands[1].value):
                raise BetahatError(f"{node.text} must fill in one label, such as 'none'.")
            self._labels(node.operands[0], role)
        else:
            self.number(node.operands[0] if node.operation == "cut" else node, role)

    def _presence(self, node: Node, role: str) -> None:
        """Record an expression of any kind, of which only the missing rows matter."""
        if has_labels(node, self._kinds):
            self._labels(node, role)
        elif node.operation == "column" and self._kinds[node.value] == "date":
            self._date(node, role)
        else:
            self.number(node, role)

    def number(self, node: Node, role: str) -> None:
        """Record an expression that must give one column of numbers."""
        operation = node.operation
        if operation == "column":
            self.column(node.value, "number", role)
        elif operation == "literal":
            if not isinstance(node.value, int | float):
                raise BetahatError(f"{node.text} is not a number, and {role} needs one there.")
        elif operation == "cut" or (operation == "calendar" and node.value == "weekday"):
            # Libraries number the days of the week from 0 or 1, and from Sunday or Monday.
            levels = listing(node.options["levels"])
            raise BetahatError(f"{role} needs a number, but {node.text} is one of {levels}.")
        elif operation in ("days", "calendar"):
            self._date(node.operands[0], role)
        elif operation == "isna":
            self._presence(node.operands[0], role)
        elif operation == "comparison":
            for link in comparisons(node):
                self._comparison(*link, role)
        elif operation == "offset":
            raise BetahatError(f"{node.text} must stand alone among the regressors.")
        elif operation in ("C", "i") or (operation == "transform" and node.value.suffixes != ("",)):
            raise BetahatError(f"{node.text} stands for several columns, but {role} needs one.")
        else:
            for operand in node.operands:
                self.number(operand, role)

    def _date(self, node: Node, role: str) -> None:
        if node.operation == "column":
            self.column(node.value, "date", role)
        elif not isinstance(node.value, str) or microseconds(node.value) is None:
            raise BetahatError(
                f"{node.text} is not a date, and {role} needs one there: "
                "a column, or text such as '2024-03-31'."
            )

    def _comparison(self, left: Node, operator: str, right: Node, role: str) -> None:
        reading = compared_as(left, operator, right, self._kinds)
        for node in (left, *alternatives(operator, right)):
            if reading == "date":
                self._date(node, role)
            elif reading == "number" or operator not in ("==", "!=", "in", "not in"):
                self.number(node, role)
            elif node.operation == "column" or has_labels(node, self._kinds):
                self._labels(node, role)
            elif node.operation != "literal" or not is_label(node.value):
                raise BetahatError(f"In {role}, text cannot be compared with {node.text}.")
            elif (
                levels := (left.options or right.options).get("levels")
            ) and node.value not in levels:
                raise BetahatError(f"In {role}, {node.text} is none of {listing(levels, 12)}.")
        if reading == "label":
            self._matched += [(left, other, role) for other in alternatives(operator, right)]

    def check_comparisons(self, batch: Batch) -> None:
        """Refuse text compared with a number. A category may hold either, so it takes a batch."""
        for left, right, role in self._matched:
            sides = {self._holds(node, batch): node for node in (left, right)}
            if "text" in sides and "number" in sides:
                text, number = sides["text"].text, sides["number"].text
                raise BetahatError(
                    f"In {role}, {text} is text and {number} is a number, so they are never equal. "
                    "Put a label in quotes and a number without, or convert the column."
                )

    def _holds(self, node: Node, batch: Batch) -> str | None:
        if node.operation != "column":
            return "text" if _is_text(node) or has_labels(node, self._kinds) else "number"
        levels, kind = batch.labels[node.value].levels, self._kinds[node.value]
        if not len(levels) or levels.dtype.kind == "M":
            return None
        return "text" if kind in FACTORS and levels.dtype.kind == "O" else "number"


def alternatives(operator: str, right: Node) -> list[Node]:
    """What the left side is compared with: the right side, or each item after "in"."""
    if operator not in ("in", "not in"):
        return [right]
    if right.operation != "literal" or not isinstance(right.value, tuple) or not right.value:
        raise BetahatError(f"After 'in' comes a list, such as ['a', 'b'], not {right.text}.")
    return [Node("literal", repr(item), item) for item in right.value]
