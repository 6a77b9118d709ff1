"""How far a file had been written, in a form that tells it from any other file."""

import zlib
from pathlib import Path
from typing import Any

Mark = dict[str, Any]
_TAIL_BYTES = 4096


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
