"""Files that are not whole until they are closed, and can be cut back to any mark and continued."""

import io
import os
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from geostreamz.connectors.file.names import is_gzip
from geostreamz.connectors.file.resuming.marks import FileTail, Mark
from geostreamz.connectors.file.sink import OpenFile
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.formats.format import Format
from geostreamz.storage.files import sync

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # RFC 1952: deflate, no name, no time
_ROWS_AT_ONCE = 10_000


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
