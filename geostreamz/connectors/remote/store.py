"""What web servers and buckets have in common."""

import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple

from geostreamz.contracts.link_errors import LinkError
from geostreamz.extras import needed

MOST_BYTES = 10 << 30
_BYTES_LEFT_FREE = 200 << 20


class MissingFileError(LinkError):
    """The error for a file that is not there, or that we may not have. Many servers do not tell the two apart."""

    def __init__(self, message: str) -> None:
        super().__init__(message, passing=False)


class ListedFile(NamedTuple):
    """A file below a folder or a URL."""

    name: str
    """Its path from there."""
    location: str
    size: int | None
    tag: str | int | None
    """What changes when its content does, if the store tells that."""


class Store(ABC):
    """The system that has a file or a folder at some URL. Its errors are `LinkError`s that hold no secret."""

    name: str
    """The last part of the URL's path."""

    @abstractmethod
    def download(self, target: Path, known: str | None) -> str | None:
        """Write the file to `target`, unless its tag is still `known`. Return its tag, if it has one."""

    @abstractmethod
    def beside(self, name: str) -> "Store":
        """Return the store of another file in the same folder."""

    @abstractmethod
    def listing(self) -> list[ListedFile]:
        """Return the files of the folder, and of those within it."""


def size_limit(target: Path) -> Any:
    """Return an fsspec callback that ends a download which is too large, or would fill the disk."""
    free = shutil.disk_usage(target.parent).free - _BYTES_LEFT_FREE

    def check(size: int | None, done: int) -> None:
        if (size := max(size or 0, done)) > MOST_BYTES:
            raise LinkError(f"it is over {MOST_BYTES / (1 << 30):g} GB. Copy it to this machine first.", passing=False)
        if size > free:
            raise LinkError("there is no room for it in the temporary folder. Set TMPDIR to one that has.")

    return needed("fsspec", "remote").Callback(hooks={"limit": check})
