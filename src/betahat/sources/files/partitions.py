"""Columns whose values are in the names of folders, as in `year=2024/part-0.parquet`."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from betahat.data.batch import Kind
from betahat.data.labels import Labels
from betahat.sources.files.listing import File
from betahat.sources.tables.column import CodedColumn, Column
from betahat.sources.tables.objects import label_objects

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

# Only spellings that lose nothing: 007 stays text.
_PARTITION_TYPES: list[tuple[Kind, str, Callable[[str], object]]] = [
    ("number", r"0|-?[1-9]\d{0,37}", int),
    ("number", r"-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?", float),
    ("boolean", r"true|false|True|False", lambda text: text.lower() == "true"),
    ("date", r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{1,9})?)?", np.datetime64),
]


class Partitions:
    def __init__(self, files: Sequence[File]) -> None:
        self._positions: dict[str, dict[str, int]] = {}  # of each key's spellings
        for file in files:
            for key, text in file.partitions:
                seen = self._positions.setdefault(key, {})
                seen.setdefault(text, len(seen))
        self._typed = {key: _type_partition(list(seen)) for key, seen in self._positions.items()}

    def column(self, file: File, key: str, size: int) -> Column:
        kind, labels = self._typed[key]
        position = self._positions[key][dict(file.partitions)[key]]
        return CodedColumn(kind, np.full(size, position), labels)


def _type_partition(spellings: list[str]) -> tuple[Kind, Labels]:
    texts = [None if text == _NULL_PARTITION else text for text in spellings]
    for kind, pattern, parse in _PARTITION_TYPES:
        if all(text is None or re.fullmatch(pattern, text) for text in texts):
            with suppress(ValueError):  # shaped like a date, but not one
                return kind, label_objects([text and parse(text) for text in texts], kind)
    return "text", label_objects(texts, "text")
