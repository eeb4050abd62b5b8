"""Files that repeat the rows of others: backups, copies and compressed twins."""

import filecmp
import re
from collections.abc import Sequence

from betahat.errors import BetahatError

_BACKUP = re.compile(r"(~|\.~\d+~|\.(bak|backup|bk|old|orig|save|swp|tmp)\d*)$", re.IGNORECASE)
_EDITORS_OWN = re.compile(r"(^|[/\\])(~\$[^/\\]*|#[^/\\]*#)$")  # Excel's lock, Emacs' draft
_COMPRESSED = re.compile(r"\.(gz|bz2|zst|lz4|xz|zip)$", re.IGNORECASE)
_COPY = re.compile(r"( ?\(\d+\)|[-_ ]+(copy|backup|bak|old)( \(?\d+\)?)?)(?=\.\w+$)", re.IGNORECASE)


def without_backups(paths: Sequence[str]) -> list[str]:
    """The paths that are not backups, unless all are: then those are what was asked for."""
    kept = [path for path in paths if not (_BACKUP.search(path) or _EDITORS_OWN.search(path))]
    return kept or list(paths)


def refuse_copies(paths: Sequence[str], local: bool) -> None:
    """Refuse a file whose name makes it a copy of another one among `paths`."""
    listed = set(paths)
    for path in paths:
        for mark in (_BACKUP, _COMPRESSED, _COPY):
            original = mark.sub("", path)
            if original == path or original not in listed:
                continue
            # A browser gives the name "report (1).csv" to next month's report too.
            if mark is not _COPY or (local and filecmp.cmp(path, original, shallow=False)):
                raise BetahatError(
                    f"{path} is a copy of {original}, so their rows would count twice. Leave one "
                    "out, with a glob or a list of the files, or rename it if its rows are others."
                )
