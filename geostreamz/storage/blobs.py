"""Entries in files of their own, which last for as long as something refers to them."""

import contextlib
import io
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Container
from pathlib import Path

from geostreamz.messages import Error
from geostreamz.storage.entries import DamagedError, Entry, read_entry
from geostreamz.storage.files import sync


class Blob:
    """An entry that is written when it first has to be. So a checkpoint writes only what has changed."""

    def __init__(self, make: Callable[[], bytes] | None) -> None:
        self.make = make
        self.path: Path | None = None
        self.size = 0
        self.synced = False
        self.lock = threading.Lock()

    @classmethod
    def of(cls, data: bytes) -> "Blob":
        """Return the blob of an entry that is encoded already."""
        return cls(lambda: data)

    def read(self) -> Entry:
        """Read it back, from memory if it was never stored."""
        with self.lock:
            make, path = self.make, self.path
        with contextlib.suppress(DamagedError, FileNotFoundError):
            file = path.open("rb") if path else io.BytesIO(make() if make else b"")
            with file:
                if entry := read_entry(file):
                    return entry
        raise Error(f"{self.path} is damaged or missing.")


class BlobStore:
    """A folder of blobs. Any thread may use it."""

    def __init__(self, folder: Path | None = None) -> None:
        """With no folder, a temporary one is made when it is first needed."""
        self._folder = folder
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._closed = False

    def store(self, blob: Blob, *, durably: bool = False) -> str:
        """Write a blob unless that has been done, and return its name."""
        with blob.lock:
            if blob.path is None:
                assert blob.make is not None
                path = self._place() / uuid.uuid4().hex
                try:
                    blob.size = path.write_bytes(blob.make())
                except OSError:
                    path.unlink(missing_ok=True)
                    raise
                blob.make = None
                self._own(blob, path)
            assert blob.path is not None
            if durably and not blob.synced:
                sync(blob.path)
                blob.synced = True
            return blob.path.name

    def find(self, name: str) -> Blob:
        """Return a blob that an earlier run stored, once it has proved to be whole."""
        blob = Blob(None)
        self._own(blob, path := self._place() / Path(name).name)
        blob.read()
        blob.size, blob.synced = path.stat().st_size, True
        return blob

    def sweep(self, but: Container[str]) -> None:
        """Remove what an earlier run left and nothing refers to."""
        for path in self._place().glob("*"):
            if path.name not in but:
                path.unlink()

    def close(self) -> None:
        """Leave the files as they are from now on, or remove a temporary folder."""
        self._closed = True
        if self._temporary:
            self._temporary.cleanup()

    def _place(self) -> Path:
        if self._folder is None:
            self._temporary = tempfile.TemporaryDirectory(prefix="geostreamz-", ignore_cleanup_errors=True)
            self._folder = Path(self._temporary.name)
        return self._folder

    def _own(self, blob: Blob, path: Path) -> None:
        blob.path = path
        weakref.finalize(blob, self._drop, path).atexit = False

    def _drop(self, path: Path) -> None:
        if not self._closed:
            with contextlib.suppress(OSError):
                path.unlink()
