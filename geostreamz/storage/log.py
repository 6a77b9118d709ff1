"""Entries in a row, in numbered segment files. One writer adds to the end while readers follow."""

import contextlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from geostreamz.disks import sync_descriptor
from geostreamz.messages import Error
from geostreamz.storage.entries import MAGIC, DamagedError, Entry, encode, read_entry
from geostreamz.storage.files import OWNER_ONLY, make_folder, private, sync

SEGMENT_BYTES = 16 << 20


class LogOffset(NamedTuple):
    """The place in a log where an entry begins."""

    segment: int = 0
    offset: int = 0


def segments(folder: Path) -> dict[int, Path]:
    """Return a log's files by their numbers, in order."""
    return dict(sorted((int(path.stem), path) for path in folder.glob("*.segment") if path.stem.isdecimal()))


def read_log(
    folder: Path, start: LogOffset | None = None, end: LogOffset | None = None, *, tables: bool = True
) -> Iterator[tuple[Entry, LogOffset, LogOffset]]:
    """Yield each entry with its place and that of the next. A last write that was torn counts as never made."""
    start = start or LogOffset()
    files = {start.segment: _path(folder, start.segment)} if end and end.segment == start.segment else segments(folder)
    for number, path in files.items():
        if number < start.segment or (end and LogOffset(number) >= end):
            continue
        with path.open("rb") as file:
            place = LogOffset(number, file.seek(start.offset if number == start.segment else 0))
            while not (end and place >= end):
                try:
                    entry = read_entry(file, tables=tables)
                except DamagedError:
                    if end is None and number == max(files) and _is_torn(path, place.offset):
                        return
                    raise Error(
                        f"{path} is damaged at byte {place.offset:,}. It is left as it is. "
                        "Restore it from a copy, or move it away to go on without the events in it."
                    ) from None
                if entry is None:
                    break
                yield entry, place, (place := LogOffset(number, file.tell()))


def _is_torn(path: Path, offset: int) -> bool:
    """Tell a write that never finished from damage to one that did, which a later entry would vouch for."""
    data = path.read_bytes()
    file = io.BytesIO(data)
    for found in re.finditer(MAGIC, data):
        file.seek(found.start())
        with contextlib.suppress(DamagedError):
            if (entry := read_entry(file, tables=False)) and entry.metadata["synced"] > offset:
                return False
    return True


@lru_cache(maxsize=64)
def _path(folder: Path, number: int) -> Path:
    return folder / f"{number:012}.segment"


class Log:
    """The writing end. One thread at a time may append, and another may trim."""

    def __init__(self, folder: Path, *, after: LogOffset | None = None, segment_bytes: int = SEGMENT_BYTES) -> None:
        """Go on in a new segment, past `after`. Whatever a crash left of a last write is cut off."""
        make_folder(folder, mode=OWNER_ONLY)
        self.folder, self.segment_bytes = folder, segment_bytes
        files = segments(folder)
        if last := max(files, default=0):
            sound = [following.offset for _, _, following in read_log(folder, LogOffset(last))]
            os.truncate(files[last], max(sound, default=0))
            sync(files[last])
        self._sizes = {number: path.stat().st_size for number, path in files.items()}
        self.end = LogOffset(max(last, after.segment if after else 0) + 1)
        """Where the next entry goes."""
        self._synced = 0

    @property
    def size(self) -> int:
        """The bytes that it takes."""
        return sum(self._sizes.copy().values())

    @property
    def newest_file(self) -> Path:
        """The one segment that may not be on the disk yet. It may not exist."""
        return _path(self.folder, self.end.segment)

    def append(self, entries: Sequence[Entry], *, durably: bool) -> list[LogOffset]:
        """Add entries, all or none, and return their places. With `durably`, they are on the disk by then."""
        parts = [encode({**metadata, "synced": self._synced}, tables, rest) for metadata, tables, rest in entries]
        data, (number, offset) = b"".join(parts), self.end
        full = offset + len(data) >= self.segment_bytes
        with open(self.newest_file, "ab", buffering=0, opener=private) as file:
            try:
                left = memoryview(data)
                while left:
                    left = left[file.write(left) :]
                if durably or full:
                    sync_descriptor(file.fileno())
                if not offset:
                    sync(self.folder)
            except OSError:
                file.truncate(offset)
                raise
        self._sizes[number] = offset + len(data)
        self.end = LogOffset(number + 1) if full else LogOffset(number, offset + len(data))
        self._synced = self.end.offset if durably or full else self._synced
        return [LogOffset(number, start) for start in accumulate(map(len, parts[:-1]), initial=offset)]

    def begin_segment(self) -> None:
        """Put the next entry in a segment of its own."""
        if self.end.offset:
            sync(self.newest_file)
            self.end, self._synced = LogOffset(self.end.segment + 1), 0

    def trim(self, before: LogOffset) -> None:
        """Remove the segments that end before a place."""
        for number in [number for number in self._sizes.copy() if number < before.segment]:
            _path(self.folder, number).unlink(missing_ok=True)
            del self._sizes[number]


def cut_back(folder: Path, to: LogOffset) -> None:
    """Remove all that was written from a place on. No `Log` may be open."""
    for number, path in reversed(segments(folder).items()):
        if LogOffset(number) >= to:
            path.unlink()
        elif number == to.segment and path.stat().st_size > to.offset:
            os.truncate(path, to.offset)
