"""Arrow string arrays beside NumPy masks. `pa.array` and `pa.scalar` would import pandas."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.data.padding import PADDING

Answer = TypeVar("Answer")


def strings(texts: Collection[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    return joined(b"".join(encoded), np.cumsum([0, *map(len, encoded)]))


def joined(data: bytes | bytearray | np.ndarray, offsets: np.ndarray) -> pa.Array:
    """The strings that lie between consecutive offsets."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def to_flags(mask: np.ndarray) -> pa.Array:
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits])


def to_mask(flags: pa.Array) -> np.ndarray:
    if not len(flags):
        return np.zeros(0, bool)
    bits = np.unpackbits(np.frombuffer(flags.buffers()[1], np.uint8), bitorder="little")
    return bits[flags.offset : flags.offset + len(flags)].view(bool)


def to_indices(positions: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(positions.astype(np.int64))]
    return pa.Array.from_buffers(pa.int64(), len(positions), buffers)


def to_integers(values: pa.Array) -> np.ndarray:
    """Integers or timestamps, of which none is null, as int64."""
    values = values.cast(pa.int64())
    return np.frombuffer(values.buffers()[1] or b"", np.int64, len(values), 8 * values.offset)


def select(text: pa.Array, mask: np.ndarray) -> pa.Array:
    return text if mask.all() else text.filter(to_flags(mask))


def trim(text: pa.Array) -> pa.Array:
    """Cells without padding. Most have none, which their first and last bytes show sooner."""
    if len(text) > 1000 and (data := text.buffers()[2]):
        offsets = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
        codes = np.frombuffer(data, np.int8)  # signed, so that all beyond ASCII is below a space
        if min(codes.take(ends, mode="clip").min() for ends in (offsets, offsets - 1)) > ord(" "):
            return text
    return pc.utf8_trim(text, PADDING)


_known_strings = lru_cache(maxsize=64)(strings)


def among(text: pa.Array, choices: Collection[str]) -> np.ndarray:
    return to_mask(pc.is_in(text, _known_strings(tuple(choices))))


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which cells match a regular expression from end to end."""
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def first_proof(parts: Iterable[pa.Array], proofs: Mapping[Answer, str]) -> Answer | None:
    """The answer with most proofs in the first part that has any. The others are odd cells."""
    for text in parts:
        counts = {answer: matches(text, proof).sum() for answer, proof in proofs.items()}
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
    return None


def characters(text: pa.Array) -> bytes:
    """All the cells end to end, to rule out a character at the cost of one search."""
    if not len(text):
        return b""
    _, offsets, data = text.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return data[start:end].to_pybytes() if end > start else b""
