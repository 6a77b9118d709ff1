"""Replay a set of files as one."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from geostreamz.connectors.file.input import File
from geostreamz.connectors.folder.listing import NamePattern, files_in, is_passed_over, stamp_of
from geostreamz.connectors.remote.downloads import store_of
from geostreamz.connectors.remote.store import ListedFile
from geostreamz.contracts.input import StoredInput
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.formats.registry import AnyFormat
from geostreamz.locations import LiteralLocation, Location
from geostreamz.messages import Error, about


class Archive(StoredInput):
    """The records of all the files in a folder, in the order of their times. They may be larger than memory.

    They stream if the files are in that order by name. If not, they are first sorted on disk.
    """

    positional = "path"
    has_pieces = True

    type: Literal["archive"] = "archive"
    path: Location
    """The folder, an s3:// prefix, or the URL of an index page. The folders within it are read too."""
    pattern: NamePattern = "*"
    """The names to read, such as ``*.parquet``, in any letter case. Those that begin with ``_`` or ``.`` never are."""
    format: AnyFormat | None = None
    """The files' format. Told from each one's suffix unless set."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | PathLike[str], **options: Any) -> None: ...

    @property
    def files(self) -> tuple[Path, ...]:
        if self.path.is_url:
            return ()
        folder = self.path.path
        if not folder.is_dir():
            raise Error(f"there is no folder {folder}.")
        found = (path for path, _ in files_in(folder, self.pattern, subfolders=True, but=None))
        data = (path for path in found if _is_data(path.relative_to(folder).parts))
        if not (files := sorted(filter(self.path.admits, data), key=lambda path: _natural(path.as_posix()))):
            raise Error(f"there is no file {self.pattern!r} in {folder}.")
        return tuple(files)

    def watches(self, path: Path) -> bool:
        return not self.path.is_url and path.resolve().is_relative_to(self.path.path.resolve())

    def signature(self) -> Any:
        metadata = [(str(Path(file.name)), file.size, file.tag) for file in self._listing()]
        return zlib.crc32(repr(metadata).encode(errors="replace"))

    def infer(self, **choices: Any) -> Definition:
        return self._first().infer(**{"name": self.hint} | choices)

    def check(self, definition: Definition) -> None:
        super().check(definition)
        if not self.path.is_url:
            first = self._first()
            self._checked[:] = [next((known for known in self._checked if known == first), first)]
            self._checked[0].check(definition)  # which is quick for a file that has not changed since its last

    @cached_property
    def _checked(self) -> list[File]:
        return []

    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        pieces = self.pieces()
        before, done, total = 0, 0, sum(piece.size for piece in pieces)
        for piece in pieces:
            count = 0
            for chunk in piece.scan(definition, only=only, latest=latest):
                progress, count = (done + piece.size * (chunk.progress or 0)) / total, count + len(chunk)
                yield replace(chunk.moved(before), progress=progress)
            before, done = before + count, done + piece.size

    def pieces(self) -> "list[_ArchiveFile]":
        return [self._piece(file) for file in self._listing() if file.size != 0]

    def _listing(self) -> list[ListedFile]:
        if not self.path.is_url:
            folder, found = self.path.path, ((path, stamp_of(path)) for path in self.files)
            return [
                ListedFile(path.relative_to(folder).as_posix(), str(path), stamp.size, stamp.modified)
                for path, stamp in found
                if stamp
            ]
        with about(str(self.path)):
            listed = [(file, file.name.split("/")) for file in store_of(self.path.expanded).listing()]
        files = [
            file for file, parts in listed if _is_data(parts) and fnmatchcase(parts[-1].lower(), self.pattern.lower())
        ]
        if not files:
            raise Error(f"there is no file {self.pattern!r} at {self.path}.")
        return sorted(files, key=lambda file: _natural(file.name))

    def _first(self) -> File:
        files = self._listing()
        return self._piece(next((file for file in files if file.size != 0), files[0]))

    def _piece(self, file: ListedFile) -> "_ArchiveFile":
        location = LiteralLocation(file.location, self.path.folder)
        return _ArchiveFile(path=location, format=self.format, name=file.name, size=file.size or 1)


class _ArchiveFile(File):
    """A file of an archive, which names itself in its errors and its rejects."""

    name: str
    size: int

    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        with about(self.name):
            for chunk in super().scan(definition, only=only, latest=latest):
                named = [
                    replace(reject, reason=f"{self.name}, record {reject.position}: {reject.reason}")
                    for reject in chunk.refused
                ]
                yield replace(chunk, refused=named)


def _is_data(parts: Sequence[str]) -> bool:
    """Spark and the like leave _SUCCESS, _metadata and _temporary beside their data."""
    return not any(part.startswith("_") or is_passed_over(part) for part in parts)


def _natural(path: str) -> list[Any]:
    """Put ``day=9`` before ``day=10``."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", path))]
