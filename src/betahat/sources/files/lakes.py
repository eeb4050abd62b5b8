"""Delta, Iceberg and Hudi tables, which keep deleted rows in files that only a log tells apart."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from betahat.errors import BetahatError

_LOGS = {
    "_delta_log": ("a Delta", "Pass polars.scan_delta(path) instead."),
    "metadata": ("an Iceberg", "Pass polars.scan_iceberg(table) instead."),
    ".hoodie": ("a Hudi", "Read it with Spark, and pass that frame."),
}


def refuse_lake_tables(paths: Iterable[str], filesystem: Any = None) -> None:
    """Refuse Parquet files that lie anywhere under such a table. `filesystem` is pyarrow's."""
    folders = {os.path.dirname(path) for path in paths if path.endswith(".parquet")}
    if filesystem is None:
        folders = set(map(os.path.realpath, folders))
    for root in sorted({above for folder in folders for above in _upwards(folder)}):
        if filesystem is not None and "=" in posixpath.basename(root):
            continue  # a partition, of which there may be thousands, at a request each
        for log, (format_name, remedy) in _LOGS.items():
            names = _names_in(f"{root}/{log}", filesystem)
            if log == "metadata" and names is not None:  # too common a name to be proof
                names = [name for name in names if ".metadata.json" in name] or None
            if names is not None:
                raise BetahatError(
                    f"{root} is {format_name} table, whose files include deleted rows. {remedy}"
                )


def _upwards(folder: str) -> Iterator[str]:
    while (above := os.path.dirname(folder)) != folder:
        yield folder
        folder = above


def _names_in(folder: str, filesystem: Any) -> list[str] | None:
    """The names in a folder, or None if there is none that can be listed."""
    with suppress(OSError):
        if filesystem is None:
            return os.listdir(folder)
        from pyarrow.fs import FileSelector

        return [info.base_name for info in filesystem.get_file_info(FileSelector(folder))]
    return None
