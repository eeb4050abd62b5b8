"""Users' text in CSV, where a spreadsheet must not take it for a formula."""

from collections.abc import Iterable

from betahat.views.text import visible


def csv_line(cells: Iterable[str]) -> str:
    return ",".join(map(_cell, cells)) + "\n"


def _cell(text: str) -> str:
    text = visible(text)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if {",", '"', ";"} & set(text) else text
