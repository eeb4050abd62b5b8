"""From what a user calls a path to a definite list of files."""

import errno
import fnmatch
import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

from betahat.errors import BetahatError, DataChanged, suggestion
from betahat.sources.files.copies import refuse_copies, without_backups
from betahat.sources.files.lakes import refuse_lake_tables

Path = str | os.PathLike[str]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True, slots=True)
class File:
    """One file, stamped with its size and time when it was listed."""

    name: str  # for messages
    path: str  # absolute, within `filesystem`
    size: int
    modified: int | None  # nanoseconds
    filesystem: Any = None  # pyarrow's, for a URL
    regular: bool = True  # False: a pipe, which can be read once and in order only
    partitions: tuple[tuple[str, str], ...] = ()  # from folders named key=value

    def open(self) -> Any:
        """A seekable pyarrow file of the bytes as stored."""
        if self.filesystem is not None:
            return self.filesystem.open_input_file(self.path)
        import pyarrow as pa

        return pa.OSFile(self.path)

    @contextmanager
    def reading(self, format_name: str) -> Iterator[None]:
        """Turn a reader's failure into a refusal that names this file."""
        try:
            yield
        except (BetahatError, MemoryError):
            raise
        except Exception as error:  # damaged bytes make readers fail in any way at all
            self.check_unchanged()
            if isinstance(error, OSError) and error.errno:
                raise _inaccessible(self.name, error) from error
            raise BetahatError(
                f"{self.name} cannot be read as {format_name}. It may be truncated or damaged: "
                f"copy or export it again. The reader said: {str(error)[:300]!r}"
            ) from error

    def check_unchanged(self) -> None:
        if not self.regular:
            return
        try:
            stamp = _stamp(self.path, self.filesystem)
        except OSError as error:
            raise _inaccessible(self.name, error) from error
        if stamp != (self.size, self.modified):
            raise DataChanged(f"{self.name} has another size or time of modification")


def _stamp(path: str, filesystem: Any) -> tuple[int, int | None]:
    if filesystem is None:
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns
    info = filesystem.get_file_info(path)
    if not info.is_file:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
    return info.size, info.mtime_ns


def _inaccessible(name: str, error: OSError) -> BetahatError:
    return BetahatError(f"{name} cannot be read: {error.strerror or error}.")


def list_files(paths: Path | File | Iterable[Path | File]) -> list[File]:
    """The files of each path, folder, glob or URL in turn; those of one are sorted by name.

    Folders and globs leave out names that start with `.` or `_`, such as `_SUCCESS`, and backups.
    """
    given = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not given:
        raise BetahatError("The list of paths is empty.")
    files: list[File] = []
    roots: list[list[str]] = []
    for path in given:
        if isinstance(path, File):
            root, found = os.path.dirname(path.path), [path]
        elif not isinstance(path, str | os.PathLike):
            raise BetahatError(f"A path is text or a Path, but this is a {type(path).__name__}.")
        else:
            text = os.fsdecode(path)
            root, found = _list_url(text) if _URL.match(text) else _list_local(text)
        roots.append(_parts(root))
        files += found
    shared = takewhile(lambda folders: len(set(folders)) == 1, zip(*roots, strict=False))
    depth = len(list(shared))
    files = [_partitioned(file, depth) for file in files]
    return _distinct(files) if len(files) > 1 else files


def _distinct(files: list[File]) -> list[File]:
    """Each file once, however it was named, or a refusal of a copy or of a table with a log."""
    distinct: dict[object, File] = {}
    real_folder = cache(os.path.realpath)
    for file in files:
        folder, name = os.path.split(place := file.path)
        if file.filesystem is None:
            linked = os.path.islink(place)
            place = os.path.realpath(place) if linked else os.path.join(real_folder(folder), name)
        distinct.setdefault((place, file.partitions), file)
    local = [file.path for file in distinct.values() if file.filesystem is None]
    refuse_lake_tables(local)  # the shell may have expanded a glob
    refuse_copies([file.path for file in distinct.values()], len(local) == len(distinct))
    return list(distinct.values())


def _parts(path: str) -> list[str]:
    return [part for part in path.replace(os.sep, "/").split("/") if part]


def _partitioned(file: File, depth: int) -> File:
    pairs = [folder.partition("=") for folder in _parts(file.path)[depth:-1]]
    partitions = tuple((unquote(key), unquote(value)) for key, equals, value in pairs if equals)
    return replace(file, partitions=partitions) if partitions and not file.partitions else file


def _fixed_part(pattern: str) -> str:
    """The folder above a pattern's first wildcard."""
    return os.path.dirname(_WILDCARD.split(pattern)[0])


def _data_paths(paths: Iterable[str], root: str, given: str, filesystem: Any = None) -> list[str]:
    depth = len(_parts(root))
    below = {path: _parts(path)[depth:] for path in paths}
    visible = [path for path, parts in below.items() if not any(map(_is_hidden, parts))]
    if not visible:
        raise BetahatError(f"No data files were found in {given}.")
    refuse_lake_tables(visible, filesystem)
    return sorted(without_backups(visible))


def _is_hidden(name: str) -> bool:
    return (name.startswith((".", "_")) and "=" not in name) or name.endswith(".crc")


def _list_local(given: str) -> tuple[str, list[File]]:
    path = os.path.expanduser(given)
    try:
        if os.path.isdir(path):
            root, names = path, _data_paths(_walk(path), path, given)
        elif os.path.exists(path):
            root, names = os.path.dirname(path), [path]
        elif _WILDCARD.search(path):
            root = _fixed_part(path)
            matches = glob.glob(path, recursive=True)
            inside = (name for match in matches for name in _walk(match))
            names = _data_paths(inside, root, given)
        else:
            raise _no_such_file(given, path)
        return os.path.abspath(root), [_local_file(name) for name in names]
    except OSError as error:
        raise _inaccessible(error.filename or given, error) from error


def _walk(path: str) -> Iterator[str]:
    """Unlike os.walk, this fails on a folder that it cannot list, and so loses no rows."""
    if not os.path.isdir(path):
        yield path
        return
    for name in os.listdir(path):
        inner = os.path.join(path, name)
        yield from [inner] if _is_hidden(name) else _walk(inner)


def _local_file(name: str) -> File:
    status = os.stat(name)
    regular = stat.S_ISREG(status.st_mode)
    return File(name, os.path.abspath(name), status.st_size, status.st_mtime_ns, regular=regular)


def _no_such_file(given: str, path: str) -> BetahatError:
    folder, name = os.path.split(os.path.abspath(path))
    if os.path.isdir(folder):
        hint = suggestion(name, sorted(os.listdir(folder)))
    else:
        hint = f"The folder {folder[:200]!r} does not exist."
    return BetahatError(f"There is no file {given[:200]!r}. {hint}")


def _list_url(url: str) -> tuple[str, list[File]]:
    from pyarrow import ArrowException, fs

    scheme = url.partition("://")[0]
    try:
        filesystem, path = fs.FileSystem.from_uri(url)
        given = f"{scheme}://{path}"  # without the URL's password and options
        info = filesystem.get_file_info(path)
        if info.is_file:
            root, infos = os.path.dirname(path), [info]
        else:
            root = path if info.type == fs.FileType.Directory else _fixed_part(path)
            if root != path and not _WILDCARD.search(path):
                raise BetahatError(f"There is no file {given!r}.")
            selector = fs.FileSelector(root, allow_not_found=True, recursive=True)
            pattern = _parts(path)[len(_parts(root)) :]
            by_path = {
                info.path: info
                for info in filesystem.get_file_info(selector)
                if info.is_file and _matches(_parts(info.path)[len(_parts(root)) :], pattern)
            }
            infos = [by_path[name] for name in _data_paths(by_path, root, given, filesystem)]
    except (ArrowException, OSError, ImportError) as error:
        reason = re.sub(r"://\S*@", "://", str(error))
        raise BetahatError(
            f"The {scheme}:// URL cannot be opened: {reason}. Check it, or download the data."
        ) from None
    return root, [
        File(f"{scheme}://{info.path}", info.path, info.size, info.mtime_ns, filesystem)
        for info in infos
    ]


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a glob matches this path or a folder above it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])
