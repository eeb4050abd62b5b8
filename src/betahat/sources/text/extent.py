"""The limits on a workbook's size.

fastexcel allocates the whole rectangle around a sheet's cells, and ends the process if it cannot.
One stray cell in a far corner is enough, so the extent is checked first.
"""

import io
import re
import zipfile
from typing import IO

from betahat.errors import BetahatError

MOST_CELLS = 100_000_000
MOST_UNPACKED_BYTES = 4 << 30

_DECLARED = rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,10})"'
_FILLED_CELL = rb'c r="([A-Z]{1,3})(\d{1,10})"[^<>]{0,99}(?<!/)><[^/]'


def check_extent(content: bytes, name: str) -> None:
    if not content.startswith(b"PK"):
        return  # the old binary format, whose sheets are small
    archive = zipfile.ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
        raise BetahatError(
            f"{name} unpacks to more than the limit of {MOST_UNPACKED_BYTES >> 30} GB. "
            "Save the table as CSV."
        )
    for member in archive.namelist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
            with archive.open(member) as sheet:
                rows, columns = _extent(sheet)
            if rows * columns > MOST_CELLS:
                raise BetahatError(
                    f"A sheet of {name} reaches row {rows:,} and column {columns:,}, beyond the "
                    f"limit of {MOST_CELLS:,} cells. Delete the cells that lie far from the "
                    "table, or save it as CSV."
                )


def _extent(sheet: IO[bytes]) -> tuple[int, int]:
    """The declared extent is at hand, but it includes cells that have only a format."""
    block = sheet.read(4096)
    rows, columns = _corner(re.findall(_DECLARED, block))
    if 0 < rows * columns <= MOST_CELLS:
        return rows, columns
    rows = columns = 0
    while block:
        last_row, last_column = _corner(re.findall(_FILLED_CELL, block))
        rows, columns = max(rows, last_row), max(columns, last_column)
        block = (more := sheet.read(1 << 20)) and block[-200:] + more
    return rows, columns


def _corner(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    letters = max({letters.rjust(3, b"@") for letters, _ in cells}, default=b"")
    column = sum((code - ord("@")) * 26**power for power, code in enumerate(reversed(letters)))
    return max((int(row) for _, row in cells), default=0), column
