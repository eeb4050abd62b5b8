"""The file around a saved model: its format's name and version, and a checksum."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from betahat.codec import Damage, Entry, encode
from betahat.errors import BetahatError
from betahat.files import replacing

FORMAT, VERSION = "betahat", 2
MAX_BYTES = 2**31
_BLOCK = 2**20


def checksum(document: dict[str, Any]) -> str:
    """Of the values and not the bytes, so that line ends and indentation may change."""
    content = {name: value for name, value in document.items() if name != "checksum"}
    text = json.dumps(content, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def write_document(entries: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """An entry to a line, in ASCII."""
    document = {"format": FORMAT, "version": VERSION, **encode(entries)}
    document["checksum"] = checksum(document)
    lines = (f'"{name}": {json.dumps(value)}' for name, value in document.items())
    content = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    if len(content) > MAX_BYTES:
        raise BetahatError(
            f"This model takes {len(content):,} bytes to save, and the limit is {MAX_BYTES:,}. "
            "Absorb its largest factor as an effect, as in y ~ x | firm."
        )
    with replacing(path) as file:
        file.write(content)


@contextmanager
def loading(path: str, refusals: bool = True) -> Iterator[None]:
    """Names the file in a report of damage, and in any other `refusals`."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Damage as damage:
        raise BetahatError(
            f"{path} is damaged: {damage}. Copy it again, or fit and save the model again."
        ) from None
    except BetahatError as error:
        if not refusals:
            raise
        raise BetahatError(f"{path} cannot be loaded. ", *error.parts) from None


def read_document(path: str) -> Entry:
    content = _read_bytes(path)
    try:
        document = json.loads(content)
        del content
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            _refuse_foreign(path)
        if (version := Entry(document)["version"].whole(1)) > VERSION:
            raise BetahatError(
                f"{path} was saved by a newer betahat, in version {version} of the format, and "
                f"this one reads up to version {VERSION}. Upgrade betahat."
            )
        intact = document.get("checksum") == checksum(document)
    except BetahatError:
        raise
    except (ValueError, RecursionError):
        raise Damage("it is cut short, or is not strict JSON") from None
    if not intact:
        raise Damage("it has changed since it was saved, and does not match its checksum")
    return Entry(document)


def _read_bytes(path: str) -> bytearray:
    """A file of another kind is refused from its first block, however large it is."""
    try:
        with open(path, "rb") as file:
            content, size = bytearray(file.read(_BLOCK)), os.fstat(file.fileno()).st_size
            start = content.removeprefix(b"\xef\xbb\xbf").lstrip()
            if not start.startswith(b"{") or f'"{FORMAT}"'.encode() not in start:
                _refuse_foreign(path)
            while max(size, len(content)) <= MAX_BYTES:
                if not (block := file.read(_BLOCK)):
                    return content
                content += block
    except OSError as error:
        raise BetahatError(f"{path} cannot be read: {error.strerror or error}.") from error
    raise BetahatError(f"{path} is larger than a saved model can be, which is {MAX_BYTES:,} bytes.")


def _refuse_foreign(path: str) -> NoReturn:
    raise BetahatError(
        f"{path} is not a saved betahat model. Give a file that save() or --save wrote."
    )
