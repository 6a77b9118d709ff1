"""The files in a watched folder, and which of them a program is still writing."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from geostreamz.formats.decode.unpacking import SHAPEFILE_MEMBERS, files_of
from geostreamz.messages import Error

_TEMPORARY: tuple[str, ...] = (
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".download",
    ".swp",
    ".lock",
    "~",
)
_TEMPORARY += (".gpkg-wal", ".gpkg-shm", ".gpkg-journal")
_OF_WINDOWS = ("thumbs.db", "desktop.ini")
_SIDECARS = (*SHAPEFILE_MEMBERS[1:], ".sbn", ".sbx", ".qix", ".qmd", ".shp.xml")


def _name_pattern(pattern: str) -> str:
    if "/" in pattern or "\\" in pattern:
        raise Error(f"{pattern!r} should match a file's name alone, as *.csv does. A folder goes in 'path'.")
    return pattern


NamePattern = Annotated[str, AfterValidator(_name_pattern)]


class FileStamp(NamedTuple):
    """The values that change when a file does. Stamps sort oldest first."""

    modified: int
    size: int
    inode: int


def stamp_of(path: Path) -> FileStamp | None:
    """Return the stamp of a regular file, a Shapefile or a geodatabase, or None if there is no such thing."""
    with suppress(OSError, ValueError):
        status = path.stat()
        if path.suffix.lower() in (".shp", ".gdb"):
            parts = [file.stat() for file in files_of(path)]
            return FileStamp(
                max(part.st_mtime_ns for part in parts), sum(part.st_size for part in parts), status.st_ino
            )
        if stat.S_ISREG(status.st_mode):
            return FileStamp(status.st_mtime_ns, status.st_size, status.st_ino)
    return None


def is_passed_over(name: str) -> bool:
    """Tell whether a name is that of a hidden or a temporary file."""
    return name.startswith((".", "~")) or name.lower().endswith(_TEMPORARY) or name.lower() in _OF_WINDOWS


def sidecars_of(path: Path) -> list[Path]:
    """Return the files that belong to a Shapefile, besides its ``.shp``."""
    spelt = (path.with_suffix("").name + own for suffix in _SIDECARS for own in (suffix, suffix.upper()))
    return [file for name in spelt if path.suffix.lower() == ".shp" and (file := path.with_name(name)).is_file()]


def files_in(folder: Path, pattern: str, *, subfolders: bool, but: Path | None) -> Iterator[tuple[Path, FileStamp]]:
    """Yield the files whose names match, without hidden and temporary ones, and without the folder `but`."""
    for path in folder.iterdir():
        if is_passed_over(path.name) or path.name.lower().endswith(_SIDECARS):
            continue
        if fnmatchcase(path.name.lower(), pattern.lower()) and (stamp := stamp_of(path)):
            yield path, stamp
        elif subfolders and path != but and path.is_dir() and not path.is_symlink() and path.suffix.lower() != ".gdb":
            with suppress(FileNotFoundError, PermissionError):  # such as lost+found
                yield from files_in(path, pattern, subfolders=True, but=but)


def being_written(paths: Collection[Path]) -> set[Path]:
    """Return those that are open for writing. Linux tells this of the processes that we may look at."""
    by_target, found = {str(path.resolve()): path for path in paths}, set()
    for descriptors in Path("/proc").glob("[0-9]*/fd") if paths else ():
        with suppress(OSError):
            for link in descriptors.iterdir():
                with suppress(OSError):
                    # The link's own permissions show how the file was opened.
                    if (target := os.fspath(link.readlink())) in by_target and link.lstat().st_mode & stat.S_IWUSR:
                        found.add(by_target[target])
    return found
