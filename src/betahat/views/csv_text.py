"""Lines of CSV that a spreadsheet will not run."""

import math
import re
from collections.abc import Iterable

from betahat.views.text import visible

# A spreadsheet runs a cell that starts so, unless it is only a number or a dash.
FORMULA_START = r"\s*[-+=@]"
PLAIN_NUMBER = r"\s*[-+][$€£]?([0-9.,]+([eE][-+]?[0-9]+)? ?[%€]?)?\s*"
_IN_PARENTHESES = r"\([0-9.,]+(e[-+][0-9]+)?\)"  # which a spreadsheet reads as a negative number


def csv_line(cells: Iterable[str | float]) -> str:
    return ",".join(_text(cell) if isinstance(cell, str) else _number(cell) for cell in cells)


def _number(value: float) -> str:
    return "NaN" if math.isnan(value) else repr(value)


def _text(text: str) -> str:
    text = visible(text)
    formula = re.match(FORMULA_START, text) and not re.fullmatch(PLAIN_NUMBER, text)
    if formula or re.fullmatch(_IN_PARENTHESES, text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if {",", '"', ";"} & set(text) else text
