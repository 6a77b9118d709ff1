"""What a file writer does to the disk, in a service that has no state folder."""

import codecs
import gzip
import os
import shutil
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from geostreamz.connectors.file.names import is_gzip, partial_of
from geostreamz.contracts.output import Writer
from geostreamz.disks import sync_descriptor
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.format import Encoder, Format
from geostreamz.storage.files import sync

SECONDS_BETWEEN_SYNCS = 1.0


class OpenFile:
    """A new file in one format, which is readable after each write if the format allows."""

    def __init__(self, path: Path, file_format: Format, definition: Definition) -> None:
        self._file, self._gzip = path.open("wb"), is_gzip(path)
        self._sink = _gzipped(self._file) if self._gzip else self._file
        self._encoder = file_format.encoder(definition, self._sink)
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
            sync_descriptor(self._file.fileno())

    def _flush(self) -> None:
        if self._encoder.trailer and not self._gzip:
            # The next rows overwrite it, so that JSON is whole at every moment in between.
            self._file.seek(-self._file.write(self._encoder.trailer), os.SEEK_CUR)
        self._sink.flush()


def _gzipped(file: BinaryIO) -> BinaryIO:
    return cast(BinaryIO, gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0))


def missing_line_end(path: Path, file_format: Format) -> bytes:
    """Return what keeps a last line that has no end, as after a crash, from spoiling the next."""
    encoder = codecs.getincrementalencoder(getattr(file_format, "encoding", "utf-8"))()
    _, line_feed, carriage_return = map(encoder.encode, ("", "\n", "\r"))  # the first has any byte-order mark
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - len(line_feed), 0))
        return b"" if file.read() in (line_feed, carriage_return) else line_feed


class FileSink(Writer):
    """The files of a file output on disk, of which at most one is open. Nothing that it does can be taken back.

    It is itself the writer of an output that only appends. A `SinkWriter` directs it for the others.
    """

    def __init__(self, file_format: Format, definition: Definition) -> None:
        self.format, self.definition = file_format, definition
        self.path: Path | None = None
        """The final name of the open file."""
        self.resumed: dict[str, Any] | None = None
        """What the writer added to the position that is resumed, if it can go on from there."""
        self.metadata: Callable[[], dict[str, Any]] = dict
        """Gives the JSON values that the writer will need as `resumed`."""
        self._file: OpenFile | None = None
        self._encoder: Encoder | None = None
        self._publishes = self._is_unsynced = self._appends_gzip = False
        self._next_sync = 0.0

    def begin(self, path: Path, *, publishes: bool) -> None:
        """Open a new file, under its partial name. With `publishes`, `finish` gives it its final one."""
        self._file = OpenFile(partial_of(path), self.format, self.definition)
        self.path, self._publishes = path, publishes

    def begin_appending(self, path: Path) -> None:
        """Open a file of lines, under its final name."""
        self.path, self._appends_gzip = path, is_gzip(path)

    def widen(self, path: Path) -> bool:
        """Give a file of lines the columns that it lacks, whole or not at all. Tell whether it had to change."""
        if (blocks := self.format.widened(path, self.definition)) is None:
            return False
        draft, encoding = path.with_name(f".{path.name}.new"), getattr(self.format, "encoding", "utf-8")
        encoder = codecs.getincrementalencoder(encoding)("surrogateescape")
        try:
            with draft.open("wb") as file:
                shutil.copymode(path, draft)
                with _gzipped(file) if is_gzip(path) else nullcontext(file) as sink:
                    for block in blocks:
                        sink.write(
                            block if encoding == "utf-8" else encoder.encode(block.decode(errors="surrogatepass"))
                        )
            sync(draft)
            self._replace(path, draft)
        finally:
            draft.unlink(missing_ok=True)
        return True

    def _replace(self, path: Path, draft: Path) -> None:
        draft.replace(path)
        sync(path.parent)

    def add(self, batch: Batch) -> None:
        """Add rows to the open file."""
        assert self.path is not None
        if self._file:
            self._file.write(batch)
            return
        # It is opened anew: it may be moved away to be archived, and gzip is whole once closed.
        with self.path.open("ab") as file:
            continuing = file.tell() > 0
            if continuing and not self._appends_gzip:
                file.write(missing_line_end(self.path, self.format))
            with _gzipped(file) if self._appends_gzip else nullcontext(file) as sink:
                if not (self._encoder and continuing):
                    self._encoder = self.format.encoder(self.definition, sink, continuing=continuing)
                self._encoder.sink = sink
                if len(batch):
                    self._encoder.write(batch.data)
        self._is_unsynced = True
        self.sync_if_due()

    def write(self, batch: Batch) -> Problems:
        self.add(batch) if len(batch) else self.sync_if_due()
        return NO_PROBLEMS

    def close(self, complete: bool) -> None:
        self.finish()

    def sync_if_due(self) -> None:
        """Have appended rows outlast a power cut, at most once a second."""
        if self._is_unsynced and self.path and time.monotonic() >= self._next_sync:
            self._is_unsynced, self._next_sync = False, time.monotonic() + SECONDS_BETWEEN_SYNCS
            with suppress(FileNotFoundError):
                sync(self.path)

    def finish(self) -> None:
        """Make any open file whole, and let go of it."""
        self._next_sync = 0.0
        self.sync_if_due()
        path, file, self.path, self._file = self.path, self._file, None, None
        if path and file:
            file.close()
            if self._publishes:
                self.publish(path)

    def publish(self, path: Path) -> None:
        """Give a whole file its final name."""
        partial_of(path).replace(path)

    def remove(self, path: Path) -> None:
        """Remove a file."""
        path.unlink(missing_ok=True)


class SinkWriter(Writer):
    """A writer that decides when files begin and end, and changes the disk only through a `FileSink`."""

    def __init__(self, sink: FileSink) -> None:
        self._sink = sink

    def position(self) -> Any:
        return self._sink.position()

    def sync(self) -> None:
        self._sink.sync()

    def settle(self, position: Any) -> None:
        self._sink.settle(position)

    def abandon(self) -> None:
        self._sink.abandon()

    def close(self, complete: bool) -> None:
        self._sink.finish()
