"""Replay a set of files as one."""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from geostreamz.connectors.file.input import File
from geostreamz.connectors.folder.listing import NamePattern, files_in
from geostreamz.contracts.input import Scanner, StoredInput
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RejectedRecord, TypedRecords
from geostreamz.formats.registry import AnyFormat
from geostreamz.locations import Location
from geostreamz.messages import Error, about


class Archive(StoredInput):
    """The records of all the files in a folder, in the order of their times. They may be larger than memory.

    They stream if the files are in that order by name. If not, they are first sorted on disk.
    """

    positional = "path"

    type: Literal["archive"] = "archive"
    path: Location
    """The folder. The folders within it are read too."""
    pattern: NamePattern = "*"
    """The names to read, such as ``*.parquet``, in any letter case. Those that begin with ``_`` or ``.`` never are."""
    format: AnyFormat | None = None
    """The files' format. Told from each one's suffix unless set."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | PathLike[str], **options: Any) -> None: ...

    @property
    def files(self) -> tuple[Path, ...]:
        folder = self.path.path
        if not folder.is_dir():
            raise Error(f"there is no folder {folder}.")
        found = (path for path, _ in files_in(folder, self.pattern, subfolders=True, but=None))
        # Spark and the like leave _SUCCESS, _metadata and _temporary beside their data.
        data = (path for path in found if not any(part[0] == "_" for part in path.relative_to(folder).parts))
        if not (files := sorted(filter(self.path.admits, data), key=_natural)):
            raise Error(f"there is no file {self.pattern!r} in {folder}.")
        return tuple(files)

    def watches(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.path.path.resolve())

    def signature(self) -> Any:
        metadata = [
            (str(path.relative_to(self.path.path)), path.stat().st_size, path.stat().st_mtime_ns) for path in self.files
        ]
        return zlib.crc32(repr(metadata).encode(errors="replace"))

    def infer(self, **choices: Any) -> Definition:
        return self._first().infer(**{"name": self.hint} | choices)

    def check(self, definition: Definition) -> None:
        super().check(definition)
        self._first().check(definition)

    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        return self.scan_with(_one_by_one, definition, only=only, latest=latest)

    def scan_with(
        self, scanner: Scanner, definition: Definition, *, only: str | None, latest: int
    ) -> Iterator[TypedRecords]:
        paths = [path for path in self.files if path.stat().st_size]
        sizes, before, done = [path.stat().st_size for path in paths], 0, 0
        total, scans = sum(sizes), scanner(list(map(self._piece, paths)), definition, only, latest)
        for path, size, chunks in zip(paths, sizes, scans, strict=True):
            name, count = path.relative_to(self.path.path).as_posix(), 0
            with about(name):
                for chunk in chunks:
                    refused = [_in_archive(reject, name, before) for reject in chunk.refused]
                    progress, count = (done + size * (chunk.progress or 0)) / total, count + len(chunk)
                    yield replace(chunk, positions=before + chunk.positions, refused=refused, progress=progress)
            before, done = before + count, done + size

    def _first(self) -> File:
        files = self.files
        return self._piece(next((path for path in files if path.stat().st_size), files[0]))

    def _piece(self, path: Path) -> File:
        return File(_LiteralLocation(str(path), path.parent), format=self.format)


class _LiteralLocation(Location):
    """The name of a file that is there, in which ``${NAME}`` means nothing."""

    @property
    def path(self) -> Path:
        return Path(self.text)


def _in_archive(reject: RejectedRecord, name: str, before: int) -> RejectedRecord:
    reason = f"{name}, record {reject.position}: {reject.reason}"
    return replace(reject, position=before + reject.position, reason=reason)


def _one_by_one(
    pieces: Sequence[StoredInput], definition: Definition, only: str | None, latest: int
) -> Iterable[Iterator[TypedRecords]]:
    return (piece.scan(definition, only=only, latest=latest) for piece in pieces)


def _natural(path: Path) -> list[Any]:
    """Put ``day=9`` before ``day=10``."""
    return [int(part) if number % 2 else part for number, part in enumerate(re.split(r"(\d+)", path.as_posix()))]
