"""CSV that a spreadsheet will not run, and JSON that any parser will read."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from betahat.views.text import visible

BY_TERM = ("coef", "se", "tvalue", "pvalue")
# A spreadsheet runs a cell that starts so, unless it is only a number or a dash.
FORMULA_START = r"\s*[-+=@]"
PLAIN_NUMBER = r"\s*[-+][$€£]?([0-9.,]+([eE][-+]?[0-9]+)? ?[%€]?)?\s*"


def csv_line(cells: Iterable[str | float]) -> str:
    return ",".join(_text(cell) if isinstance(cell, str) else _number(cell) for cell in cells)


def _number(value: float) -> str:
    return "NaN" if math.isnan(value) else repr(value)


def _text(text: str) -> str:
    text = visible(text)
    if re.match(FORMULA_START, text) and not re.fullmatch(PLAIN_NUMBER, text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if {",", '"', ";"} & set(text) else text


def json_number(value: float) -> float | None:
    """The value, or None for NaN and infinity, which JSON cannot hold."""
    return value if math.isfinite(value) else None


def by_term(names: list[str], values: Any) -> dict[str, float | None]:
    return dict(zip(names, map(json_number, values.tolist()), strict=True))


def print_json(records: list[dict[str, Any]]) -> None:
    """Print one object: a lone record, or else the records keyed by response."""
    whole = records[0] if len(records) == 1 else {each["response"]: each for each in records}
    print(json.dumps(whole, indent=2, allow_nan=False))
