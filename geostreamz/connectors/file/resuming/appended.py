"""A file of lines under its final name, which others may move away or add to at any time."""

import contextlib
import gzip
import io
import os
import struct
import zlib
from pathlib import Path

from geostreamz.connectors.file.names import is_gzip
from geostreamz.connectors.file.resuming.marks import FileTail, Mark, size_of
from geostreamz.connectors.file.resuming.undo import UndoLog, undo_folder
from geostreamz.connectors.file.sink import missing_line_end
from geostreamz.disks import sync_descriptor
from geostreamz.events.batch import Batch
from geostreamz.formats.format import Format
from geostreamz.storage.files import make_folder, sync

_SPAN = struct.Struct("<qq")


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
