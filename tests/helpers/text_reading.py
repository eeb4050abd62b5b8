"""Reading files into plain lists, for the tests of the text formats."""

import numpy as np

from betahat.data.batch import Request
from betahat.data.labels import Labels
from betahat.numerics import tuning
from betahat.sources.text import TextOptions, open_excel, open_text


def as_list(column):
    if isinstance(column, Labels):
        levels = column.levels.tolist()
        return [levels[code] if code >= 0 else None for code in column.codes]
    return [None if value != value else value for value in column.tolist()]


def source_of(paths, names, **options):
    paths = paths if isinstance(paths, list) else [paths]
    opener = open_excel if str(paths[0]).endswith(".xlsx") else open_text
    return opener(paths, TextOptions(**options)).find(names)


def batches_of(paths, values=(), labels=(), **options):
    source = source_of(paths, [*values, *labels], **options)
    return list(source.each(Request(tuple(values), tuple(labels)), lambda batch: batch))


def read(paths, values=(), labels=(), **options):
    """Each column as a list, with None for a missing value."""
    columns = {name: [] for name in (*values, *labels)}
    for batch in batches_of(paths, values, labels, **options):
        for name, column in {**batch.values, **batch.labels}.items():
            assert len(as_list(column)) == batch.size
            columns[name] += as_list(column)
    return columns


def write(folder, text, name="data.csv"):
    path = folder / name
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def shrink_chunks(monkeypatch, compiled):
    """Make a file of a few KB take the path of a large one."""
    sizes = {"HEAD": 2048, "PIPE_HEAD": 4096, "SAMPLE": 256, "CHUNK": 3000, "MOST_CHUNK": 3000}
    sizes |= {"TAIL": 400} | dict.fromkeys(["COMPILED", "WARM"], 0 if compiled else np.inf)
    for name, size in sizes.items():
        monkeypatch.setattr(tuning, f"TEXT_{name}_BYTES", size)
