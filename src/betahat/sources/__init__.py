"""Where rows come from. Each source runs folds over its own batches."""

from typing import Any

from betahat.core.fold import Source
from betahat.errors import BetahatError
from betahat.sources.frames import as_frame
from betahat.sources.local import LocalSource
from betahat.sources.table import TableSource


def as_source(data: Any, threads: int | None = None, progress: bool | None = None) -> Source:
    """The source that reads `data`. Nothing is read yet."""
    if not isinstance(data, Source):
        frame = as_frame(data)
        if frame is None:
            raise BetahatError(f"A {type(data).__name__} is not data that betahat can read.")
        data = TableSource(frame)
    return data.using(threads, progress) if isinstance(data, LocalSource) else data
