"""What fastexcel does not tell about an .xlsx workbook, read from its XML."""

import copy
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree

from isal.igzip_lib import IgzipDecompressor
from isal.isal_zlib import crc32

from betahat.errors import BetahatError

MOST_CELLS = 100_000_000
MOST_UNPACKED_BYTES = 4 << 30

_BLOCK_BYTES = 1 << 18
_DECLARED = rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,10})"'
_FILLED_CELL = rb'c r="([A-Z]{1,3})(\d{1,10})"[^<>]{0,99}(?<!/)><[^/]'
_MERGED = rb'mergeCell ref="([A-Z]{1,3})(\d{1,10}):[A-Z]{1,3}(\d{1,10})"'
_FORMULA = (
    rb'c r="([A-Z]{1,3})(\d{1,10})"([^<>]*)>\s*'  # column, row and attributes
    rb"<f\b(?:[^<>]*/>|[^<>]*>[^<>]*</f>)\s*(?:<v>([^<>]*))?"  # then any stored value
)


def check_extent(content: bytes, name: str) -> None:
    """Refuse a workbook that is too large to load.

    fastexcel allocates the whole rectangle around a sheet's cells, and ends the process if it
    cannot. One stray cell in a far corner is enough.
    """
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
        block = (more := sheet.read(_BLOCK_BYTES)) and block[-200:] + more
    return rows, columns


def _corner(cells: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    letters = max({letters.rjust(3, b"@") for letters, _ in cells}, default=b"")
    return max((int(row) for _, row in cells), default=0), _column_number(letters)


def _column_number(letters: bytes) -> int:
    return sum((code - ord("@")) * 26**power for power, code in enumerate(reversed(letters)))


@dataclass(frozen=True, slots=True)
class UnstoredCells:
    """Cells that show a value which the file does not store. Positions count from 0."""

    merged: list[tuple[int, int, int]] = field(default_factory=list)  # column, first and last row
    uncalculated: list[tuple[int, int]] = field(default_factory=list)  # column and row


def unstored_cells(content: bytes, sheet: str) -> UnstoredCells:
    found = UnstoredCells()
    archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
    if archive is None or "xl/workbook.xml" not in archive.namelist():
        return found
    zeros, calculated = [], False
    for block in _whole_rows(_unpacked(archive, _sheet_member(archive, sheet))):
        for letters, first, last in re.findall(_MERGED, block) if b"mergeCell" in block else ():
            found.merged.append((_column_number(letters) - 1, int(first) - 1, int(last) - 1))
        has_formulas = b"f" in block and (b"</f>" in block or b"<f " in block)
        for letters, row, attributes, value in re.findall(_FORMULA, block) if has_formulas else ():
            cell = _column_number(letters) - 1, int(row) - 1
            if value == b"0":
                zeros.append(cell)
            elif value or b't="str"' in attributes:
                calculated = True
            else:
                found.uncalculated.append(cell)
    # XlsxWriter stores 0 for every formula, and asks the program that opens it to calculate them.
    if zeros and not calculated and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"):
        found.uncalculated.extend(zeros)
    return found


def _sheet_member(archive: zipfile.ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    entry = next(each.attrib for each in sheets if each.get("name") == sheet)
    key = next(value for name, value in entry.items() if name.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
    return posixpath.join("/xl", target).lstrip("/")


def _unpacked(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """A member in blocks. ISA-L inflates it three times as fast as zipfile would."""
    entry = copy.copy(archive.getinfo(member))
    if entry.compress_type != zipfile.ZIP_DEFLATED:
        yield archive.read(entry)
        return
    entry.compress_type, entry.file_size = zipfile.ZIP_STORED, entry.compress_size
    del entry.CRC  # it is of the unpacked bytes
    inflater, checksum = IgzipDecompressor(), 0
    block = inflater.decompress(archive.read(entry), _BLOCK_BYTES)
    while block:
        checksum = crc32(block, checksum)
        yield block
        block = b"" if inflater.eof else inflater.decompress(b"", _BLOCK_BYTES)
    if checksum != archive.getinfo(member).CRC:  # fastexcel does not look
        raise zipfile.BadZipFile(f"{member} has another checksum")


def _whole_rows(sheet: Iterator[bytes]) -> Iterator[bytes]:
    """A sheet's XML in blocks that end with a row."""
    parts: list[bytes] = []
    for block in sheet:
        rows, end, rest = block.rpartition(b"row>")
        if end:
            yield b"".join([*parts, rows, end])
            parts = []
        parts.append(rest)
    yield b"".join(parts)
