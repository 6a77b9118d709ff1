"""Files that can be cut back to a mark and continued: partial files, and files of lines that are appended to.

A mark says how far a file had been written, in a form that tells it from any other file.
"""

import contextlib
import gzip
import io
import os
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.connectors.file.names import is_gzip
from geostreamz.connectors.file.resuming.undo import UndoLog, undo_folder
from geostreamz.connectors.file.sink import OpenFile, missing_line_end
from geostreamz.disks import sync_descriptor
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.formats.format import Format
from geostreamz.storage.files import make_folder, sync

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # RFC 1952: deflate, no name, no time
_ROWS_AT_ONCE = 10_000
Mark = dict[str, Any]
_TAIL_BYTES = 4096
_SPAN = struct.Struct("<qq")


class FileTail:
    """A file's size and last bytes, which are followed in memory."""

    def __init__(self, size: int = 0, last: bytes = b"") -> None:
        self.size, self._last = size, last

    @classmethod
    def read(cls, path: Path, size: int) -> "FileTail":
        """Return the tail that a file had at a size."""
        if not size:
            return cls()
        with path.open("rb") as file:
            return cls(size, file.read(size - file.seek(max(size - _TAIL_BYTES, 0))))

    @classmethod
    def find(cls, path: Path, mark: Mark) -> "FileTail | None":
        """Return the tail at a mark, if this is the file that the mark is of."""
        if size_of(path) < mark["size"]:
            return None
        tail = cls.read(path, mark["size"])
        return tail if tail.mark()["tail"] == mark["tail"] else None

    def add(self, data: bytes) -> None:
        """Follow a write."""
        self.size, self._last = self.size + len(data), (self._last + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def mark(self) -> Mark:
        """Return the size, and a checksum of the last bytes."""
        return {"size": self.size, "tail": zlib.crc32(self._last)}


def size_of(path: Path) -> int:
    """Return a file's size, which is 0 if it is missing."""
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


class PartialFile(ABC):
    """A file that can be cut back and continued. It is never held open, so a failed write leaves no buffer."""

    def __init__(self, path: Path, tail: FileTail) -> None:
        self._path, self._tail = path, tail
        with path.open("ab") as file:
            file.truncate(tail.size)

    @abstractmethod
    def write(self, batch: Batch) -> None:
        """Add rows."""

    @abstractmethod
    def close(self) -> None:
        """Make the partial file whole, and sync it."""

    def mark(self) -> Mark:
        """Return JSON values from which it can be continued."""
        return self._tail.mark()

    def sync(self) -> None:
        """Have what is written outlast a power cut."""
        sync(self._path)

    def _put(self, data: bytes, trailer: bytes = b"") -> None:
        with self._path.open("r+b") as file:
            file.seek(self._tail.size)
            file.write(data)
            file.write(trailer)
        self._tail.add(data)


class PartialTextFile(PartialFile):
    """A partial file of text. It may be gzipped, since a flushed deflate stream can go on with a new compressor."""

    def __init__(self, path: Path, tail: FileTail, mark: Mark | None, shape: tuple[Format, Definition] | None) -> None:
        """With no `shape`, it can only be closed."""
        super().__init__(path, tail)
        self._has_rows, self._crc, self._length = (mark["rows"], *mark["plain"]) if mark else (False, 0, 0)
        self._trailer = bytes.fromhex(mark["trailer"]) if mark else b""
        self._deflate = zlib.compressobj(6, wbits=-zlib.MAX_WBITS) if is_gzip(path) else None
        self._text = io.BytesIO()
        if not shape:
            return
        self._encoder = shape[0].encoder(shape[1], self._text, continuing=self._has_rows)
        if mark:
            self._encoder.learn(mark["learnt"])
            self._text.truncate(self._text.seek(0))
        elif self._deflate:
            self._put(_GZIP_HEADER)
        self._flush()

    def write(self, batch: Batch) -> None:
        if len(batch):
            try:
                self._encoder.write(batch.data)
            finally:
                self._has_rows = self._has_rows or bool(self._text.tell())
                self._flush()

    def mark(self) -> Mark:
        return super().mark() | {
            "rows": self._has_rows,
            "plain": [self._crc, self._length],
            "trailer": self._trailer.hex(),
            "learnt": self._encoder.learnt(),
        }

    def close(self) -> None:
        ending = self._trailer
        if self._deflate:
            sums = struct.pack("<II", zlib.crc32(ending, self._crc), (self._length + len(ending)) % 2**32)
            ending = self._deflate.compress(ending) + self._deflate.flush() + sums
        self._put(b"", ending)
        self.sync()

    def _flush(self) -> None:
        text, self._trailer = self._text.getvalue(), self._encoder.trailer
        self._text.truncate(self._text.seek(0))
        if not self._deflate:
            self._put(text, self._trailer)  # the next rows overwrite the trailer, so JSON is whole in between
        elif text:
            self._put(self._deflate.compress(text) + self._deflate.flush(zlib.Z_SYNC_FLUSH))
            self._crc, self._length = zlib.crc32(text, self._crc), self._length + len(text)


class SpooledFile(PartialFile):
    """A Parquet file, which cannot be continued. Its rows wait as Arrow messages, and the file is made from them."""

    def __init__(self, spool: Path, tail: FileTail, partial: Path, shape: tuple[Format, Definition]) -> None:
        super().__init__(spool, tail)
        self._partial, (self._format, self._definition) = partial, shape
        self._plain = self._definition.to_plain()
        partial.write_bytes(b"")

    def write(self, batch: Batch) -> None:
        if len(batch):
            self._put(batch.data.serialize().to_pybytes())

    def mark(self) -> Mark:
        return super().mark() | {"definition": self._plain}

    def close(self) -> None:
        empty = Batch.empty(self._definition)
        with closing(OpenFile(self._partial, self._format, self._definition)) as file:
            for data in self._rows():
                file.write(Batch(self._definition, data, np.zeros((len(empty.stamps), len(data)), np.int64), empty.end))

    def _rows(self) -> Iterator[pa.RecordBatch]:
        """Yield chunks of one size, so that the file's bytes do not depend on the batches."""
        held: list[pa.RecordBatch] = []
        count = 0
        with pa.OSFile(os.fspath(self._path)) as file:
            for message in pa.ipc.MessageReader.open_stream(file):
                held.append(pa.ipc.read_record_batch(message, self._definition.arrow_schema))
                count += len(held[-1])
                if count >= _ROWS_AT_ONCE:
                    rows, count = pa.concat_batches(held), count % _ROWS_AT_ONCE
                    yield from (rows.slice(at, _ROWS_AT_ONCE) for at in range(0, len(rows) - count, _ROWS_AT_ONCE))
                    held = [rows.slice(len(rows) - count)]
        if count:
            yield pa.concat_batches(held)


class AppendedFile:
    """A file that rows are appended to. Each write first records which bytes are ours, and so may be cut off."""

    def __init__(self, path: Path, file_format: Format, undo: UndoLog, number: int) -> None:
        self._path, self._format, self._undo, self._span = path, file_format, undo, undo.own(number, "span")
        self._tail = FileTail.read(path, size_of(path))
        self._since = self._tail.size
        self._record(self._tail.size)

    def write(self, batch: Batch) -> None:
        """Add rows, all or none."""
        size = size_of(self._path)
        self._format.encoder(batch.definition, text := io.BytesIO(), continuing=size > 0).write(batch.data)
        data = text.getvalue()
        if data and is_gzip(self._path):
            data = gzip.compress(data, 6, mtime=0)
        elif size and not is_gzip(self._path):
            data = missing_line_end(self._path, self._format) + data
        if size != self._tail.size:
            self._tail, self._since = FileTail.read(self._path, size), size
        if not size and data:
            self._undo.will_make(self._path, data)
        self._record(size + len(data))
        try:
            with self._path.open("ab") as file:
                file.write(data)
        except OSError:
            if size_of(self._path) > size:
                os.truncate(self._path, size)
            raise
        self._tail.add(data)

    def mark(self) -> Mark:
        """Return JSON values that say how far it has written."""
        return self._tail.mark()

    def sync(self) -> None:
        """Have what is written outlast a power cut."""
        with contextlib.suppress(FileNotFoundError):
            sync(self._path)

    close = sync

    def _record(self, end: int) -> None:
        is_new = not self._span.exists()
        if is_new:
            make_folder(self._span.parent)
        with self._span.open("wb" if is_new else "r+b", buffering=0) as file:
            file.write(_SPAN.pack(self._since, end))
            sync_descriptor(file.fileno())
        if is_new:
            sync(self._span.parent)


def cut_back(path: Path, span: Path, mark: Mark) -> tuple[bool, bool]:
    """Cut off what we added after a mark. Tell whether the file now ends there, and whether we had added any."""
    since, end = _SPAN.unpack(span.read_bytes()) if size_of(span) == _SPAN.size else (mark["size"],) * 2
    is_ours = FileTail.find(path, mark) is not None
    if is_ours and since <= mark["size"] < size_of(path) <= end:
        os.truncate(path, mark["size"])
        sync(path)
    return is_ours and size_of(path) == mark["size"], end != mark["size"]


def was_torn_by_a_crash(path: Path, file_format: Format) -> bool:
    """Tell whether a run with a state folder was appending to a file that ends in the middle of a write."""
    if not undo_folder(path).exists():
        return False
    if not is_gzip(path):
        return bool(missing_line_end(path, file_format))
    try:
        with gzip.open(path) as file:
            file.seek(0, os.SEEK_END)
    except (EOFError, OSError, zlib.error):
        return True
    return False
