"""NumPy's .npy files, which hold a structured array or a matrix."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from betahat.errors import BetahatError
from betahat.sources.files.listing import File
from betahat.sources.files.typed import TypedReader
from betahat.sources.pieces import Piece, Pieces, Place
from betahat.sources.tables.column import Column
from betahat.sources.tables.frames import Frame, array_frame


class NpyReader(TypedReader):
    format_name = "a NumPy array"

    def schema(self) -> Frame:
        return array_frame(_map(self.file))

    def count_rows(self) -> int:
        return len(_map(self.file))

    def stored_pieces(self, names: list[str], rows: int) -> Pieces:
        size = self.count_rows()
        for start in range(0, size, rows):
            stop = min(start + rows, size)
            read = partial(_read, self.file, names, start, stop)
            yield Piece(stop - start, read, Place(self.name).after(start))


def _map(file: File) -> np.ndarray:
    if file.filesystem is not None:
        raise BetahatError(f"{file.name} is read by mapping it into memory. Give a local path.")
    return np.lib.format.open_memmap(file.path, mode="r")


def _read(file: File, names: list[str], start: int, stop: int) -> Mapping[str, Column]:
    # A map for each batch gives its pages back when the batch is done.
    return array_frame(_map(file)[start:stop]).select(names)
