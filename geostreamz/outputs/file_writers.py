"""The three ways of writing a file: replacing it, appending to it, and adding parts beside it."""

import gzip
import os
import time
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import BinaryIO, cast

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.format import Format
from geostreamz.graph.output import Opening, Writer

_PART_SECONDS = 60


def partial_of(path: Path) -> Path:
    """Return the name that a file has until it is complete."""
    return path.with_name(f"{path.name}.partial")


def live_marker(path: Path) -> Path:
    """Return the empty file whose presence says that a live run has appended to `path`."""
    return path.with_name(f".{path.name}.live")


def _is_gzip(path: Path) -> bool:
    return path.name.removesuffix(".partial").lower().endswith(".gz")


class _OpenFile:
    """A file in one format, which is readable after each write if the format allows."""

    def __init__(self, path: Path, file_format: Format, definition: Definition, *, append: bool = False) -> None:
        self._file = path.open("ab" if append else "wb")
        self._gzip = _is_gzip(path)
        self._sink: BinaryIO = self._file
        continuing = self._file.tell() > 0
        if self._gzip:
            self._sink = cast(BinaryIO, gzip.GzipFile("", "wb", compresslevel=6, fileobj=self._file, mtime=0))
        elif continuing and not _ends_in_newline(path):
            self._file.write(b"\n")  # a line torn by a crash must not spoil the next
        self._encoder = file_format.encoder(definition, self._sink, continuing=continuing)
        self._flush()

    def write(self, batch: Batch) -> None:
        if len(batch):
            self._encoder.write(batch.data)
            self._flush()

    def close(self) -> None:
        with self._file:
            self._encoder.close()
            if self._gzip:
                self._sink.close()
            self._file.flush()
            os.fsync(self._file.fileno())

    def _flush(self) -> None:
        if self._encoder.trailer and not self._gzip:
            # The next rows overwrite it, so that JSON is whole at every moment in between.
            self._file.seek(-self._file.write(self._encoder.trailer), os.SEEK_CUR)
        self._sink.flush()


def _ends_in_newline(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() in b"\r\n"


class Replacing(Writer):
    """Writes ``NAME.partial``, and puts it in the place of ``NAME`` if the run completes."""

    def __init__(self, path: Path, file_format: Format, opening: Opening) -> None:
        self._path, self._partial = path, partial_of(path)
        if opening.midway:
            opening.notify(f"{path.name} gets the rows from here on. Call run() for those of the whole input.")
        if opening.midway and self._partial.exists():
            names = (partial_of(_numbered(path, str(number))) for number in count(1))
            earlier = self._partial.rename(next(name for name in names if not name.exists()))
            opening.notify(f"the rows written before this edit are in {earlier.name}.")
        self._file = _OpenFile(self._partial, file_format, opening.definition)

    def write(self, batch: Batch) -> Problems:
        self._file.write(batch)
        return NO_PROBLEMS

    def close(self, complete: bool) -> None:
        self._file.close()
        if complete:
            self._partial.replace(self._path)
            live_marker(self._path).unlink(missing_ok=True)


class Appending(Writer):
    """Adds lines to a file."""

    def __init__(self, path: Path, file_format: Format, opening: Opening) -> None:
        self._path, self._format, self._definition = path, file_format, opening.definition
        live_marker(path).touch()
        self._open().close()

    def write(self, batch: Batch) -> Problems:
        # Opened anew each time: it may be moved away to be archived, and gzip is whole only once closed.
        if len(batch):
            file = self._open()
            try:
                file.write(batch)
            finally:
                file.close()
        return NO_PROBLEMS

    def _open(self) -> _OpenFile:
        return _OpenFile(self._path, self._format, self._definition, append=True)


class InParts(Writer):
    """Writes ``NAME-TIME.SUFFIX``, and begins another part each minute."""

    def __init__(self, path: Path, file_format: Format, opening: Opening) -> None:
        self._path, self._format, self._definition = path, file_format, opening.definition
        self._part: tuple[Path, _OpenFile, float] | None = None

    def write(self, batch: Batch) -> Problems:
        if self._part and time.monotonic() - self._part[2] >= _PART_SECONDS:
            self.close(True)
        if len(batch):
            if self._part is None:
                path = _numbered(self._path, f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}")
                self._part = (
                    path,
                    _OpenFile(partial_of(path), self._format, self._definition),
                    time.monotonic(),
                )
            self._part[1].write(batch)
        return NO_PROBLEMS

    def close(self, complete: bool) -> None:
        if self._part:
            (path, file, _), self._part = self._part, None
            file.close()
            partial_of(path).replace(path)


def _numbered(path: Path, number: str) -> Path:
    suffix = "".join(path.suffixes[-2:]) if _is_gzip(path) else path.suffix
    return path.with_name(f"{path.name.removesuffix(suffix)}-{number}{suffix}")
