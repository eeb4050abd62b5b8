"""CSV, TSV and Excel files as people save them. Importing this does not import pyarrow."""

from collections.abc import Sequence

from betahat.errors import BetahatError, Option
from betahat.sources.files.listing import File, Path, list_files
from betahat.sources.local import LocalSource
from betahat.sources.text.options import TextOptions

__all__ = ["TextOptions", "open_excel", "open_text"]


def open_text(paths: Sequence[File | Path], options: TextOptions) -> LocalSource:
    """Delimited files, or standard input for ["-"]. Nothing is read yet."""
    from betahat.sources.text.delimited import DelimitedFile
    from betahat.sources.text.source import TextSource
    from betahat.sources.text.streams import STANDARD_INPUT

    _refuse_options(options, ["sheet"], "delimited text")
    files = [STANDARD_INPUT] if list(paths) == ["-"] else list_files(paths)
    size = sum(file.size for file in files)
    return TextSource([DelimitedFile(file, options, size) for file in files], options)


def open_excel(paths: Sequence[File | Path], options: TextOptions) -> LocalSource:
    """Workbooks. Nothing is read yet."""
    from betahat.sources.text.excel import Workbook
    from betahat.sources.text.source import TextSource

    _refuse_options(options, ["sep", "encoding"], "a workbook")
    return TextSource([Workbook(file, options) for file in list_files(paths)], options)


def _refuse_options(options: TextOptions, names: Sequence[str], format_name: str) -> None:
    for name in names:
        if getattr(options, name) is not None:
            raise BetahatError(
                "The option ", Option(name), f" does not apply to {format_name}. Leave it out."
            )
