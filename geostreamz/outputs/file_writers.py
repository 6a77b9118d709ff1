"""The three ways of writing a file: replacing it, appending to it, and adding parts beside it."""

import gzip
import os
import time
from contextlib import closing
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import BinaryIO, cast

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.format import Format
from geostreamz.graph.output import Opening, Writer
from geostreamz.messages import Error

_PART_SECONDS = 60


def partial_of(path: Path) -> Path:
    """Return the name that a file has until it is complete."""
    return path.with_name(f"{path.name}.partial")


def live_marker(path: Path) -> Path:
    """Return the empty file whose presence says that a live run has appended to `path`."""
    return path.with_name(f".{path.name}.live")


def check_writable(path: Path) -> None:
    """Refuse a path at which no file can be written."""
    if path.exists() and not path.is_file():
        raise Error(f"{path} is {'a folder' if path.is_dir() else 'a device or a pipe'}, not a file.")
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise Error(f"{path} cannot be written: check that {folder} is a folder that you may write in.")


def make_way(path: Path, opening: Opening) -> None:
    """After an edit in the middle of a finite run, set the rows written so far aside."""
    if opening.midway:
        opening.notify(f"{path.name} gets the rows from here on. Call run() for those of the whole input.")
    if opening.midway and partial_of(path).exists():
        names = (partial_of(numbered(path, str(number))) for number in count(1))
        earlier = partial_of(path).rename(next(name for name in names if not name.exists()))
        opening.notify(f"the rows written before this edit are in {earlier.name}.")


def _is_gzip(path: Path) -> bool:
    return path.name.removesuffix(".partial").lower().endswith(".gz")


class OpenFile:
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
        """Add rows."""
        if len(batch):
            self._encoder.write(batch.data)
            self._flush()

    def close(self) -> None:
        """Make the file whole, and sync it."""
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
        make_way(path, opening)
        self._file = OpenFile(self._partial, file_format, opening.definition)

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
        self._path, self._format = path, file_format
        live_marker(path).touch()
        append_to(path, file_format, Batch.empty(opening.definition))

    def write(self, batch: Batch) -> Problems:
        if len(batch):
            append_to(self._path, self._format, batch)
        return NO_PROBLEMS


def append_to(path: Path, file_format: Format, batch: Batch) -> None:
    """Add rows to a file, which is opened anew: it may be moved away to be archived, and gzip is whole once closed."""
    with closing(OpenFile(path, file_format, batch.definition, append=True)) as file:
        file.write(batch)


class InParts(Writer):
    """Writes ``NAME-TIME.SUFFIX``, and begins another part each minute."""

    def __init__(self, path: Path, file_format: Format, opening: Opening) -> None:
        self._path, self._format, self._definition = path, file_format, opening.definition
        self._part: tuple[Path, OpenFile, float] | None = None

    def write(self, batch: Batch) -> Problems:
        if self._part and time.monotonic() - self._part[2] >= _PART_SECONDS:
            self.close(True)
        if len(batch):
            if self._part is None:
                path = numbered(self._path, f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}")
                self._part = (
                    path,
                    OpenFile(partial_of(path), self._format, self._definition),
                    time.monotonic(),
                )
            self._part[1].write(batch)
        return NO_PROBLEMS

    def close(self, complete: bool) -> None:
        if self._part:
            (path, file, _), self._part = self._part, None
            file.close()
            partial_of(path).replace(path)


def numbered(path: Path, number: str) -> Path:
    """Return the name with a hyphen and `number` before its suffix."""
    suffix = "".join(path.suffixes[-2:]) if _is_gzip(path) else path.suffix
    return path.with_name(f"{path.name.removesuffix(suffix)}-{number}{suffix}")
