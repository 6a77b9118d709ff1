"""The folder input: its options, which files are ready, and how far each has been read."""

import asyncio
import time
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from geostreamz.connectors.base.bookmark import Bookmark
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.base.polling_input import PollingInput, PollOnce
from geostreamz.connectors.folder.cleanup import FileCleanup
from geostreamz.connectors.folder.listing import FileStamp, NamePattern, being_written, files_in, stamp_of
from geostreamz.connectors.folder.new_records import FileProgress, NewRecords, read_rest, starting_progress
from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.link_errors import LinkError
from geostreamz.formats.registry import AnyFormat
from geostreamz.locations import Location
from geostreamz.messages import Error


class Folder(PollingInput):
    """The records of the files in a folder, and of those that come later. A file is read once it is finished."""

    positional = "path"
    shares_connection = False  # each service reads the files at its own pace, and they share only the cleanup of files

    type: Literal["folder"] = "folder"
    path: Location
    """The folder."""
    pattern: NamePattern = "*"
    """The names to read, such as ``*.csv``, in any letter case."""
    subfolders: bool = False
    """Look in the folders within it too."""
    format: AnyFormat | None = None
    """The files' format. Told from each one's suffix unless set."""
    move_to: Location | None = None
    """The folder that a file is moved to once it has been read."""
    delete: bool = False
    """Delete a file once it has been read."""
    every: Duration = timedelta(seconds=1)
    """The time from the start of one poll to the start of the next."""
    settle: Duration = timedelta(seconds=2)
    """How long a file must stay unchanged before it is read."""
    settle_unfinished: Duration = timedelta(seconds=30)
    """How long before an end that looks cut short is read all the same."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | PathLike[str], **options: Any) -> None: ...

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.move_to and self.delete:
            raise Error("give 'move_to' or 'delete', not both.")
        return self

    @property
    def claims(self) -> frozenset[str]:
        takes = self.move_to or self.delete
        return frozenset([f"the files {self.pattern} in {self.path.identity}"] if takes else [])

    def watches(self, path: Path) -> bool:
        folder, path = self.path.path.resolve(), path.resolve()
        return folder in (path, path.parent) or (self.subfolders and path.is_relative_to(folder))

    async def prepare(self, reception: Reception) -> PollOnce:
        if self.move_to and self.move_to.path.resolve() == self.path.path.resolve():
            raise Error("move_to: it is the watched folder itself. Choose another.")
        return FolderWatcher(self, reception).poll


class FolderWatcher:
    """The poller of a folder input. It remembers only files that are still in the folder."""

    def __init__(self, source: Folder, reception: Reception) -> None:
        self._source, self._reception = source, reception
        self._folder = source.path.path.resolve()
        self._moved = source.move_to.path.resolve() if source.move_to else None
        self._gone: dict[FileStamp, FileProgress] = {}
        self._steady_since: dict[tuple[Path, FileStamp], float] = {}
        self._bookmark = Bookmark(reception, self._saved, of_pages=False)
        self.position: dict[str, FileProgress] = {
            str(self._folder / name): FileProgress(FileStamp(*stamp), *rest)
            for name, (stamp, *rest) in (self._bookmark.last() or {}).items()
        }
        """By each file's path."""
        self._cleanup = None
        if source.claims and not reception.context.sampling:
            cleanup = FileCleanup(source.path, self._moved, source.subfolders, source.claims, reception.notify)
            self._cleanup = reception.exits.enter_context(cleanup)

    async def poll(self) -> None:
        """Read the files that are ready, oldest first, and put away those whose records are safe."""
        with self._bookmark:
            await self._read_what_is_ready()
        if self._cleanup and (
            done := {Path(name): progress.stamp for name, progress in self.position.items() if progress.state == "done"}
        ):
            await self._reception.kept()
            with self._bookmark:
                self._put_away(done)

    def _saved(self) -> dict[str, Any]:
        start = len(str(self._folder / "a")) - 1
        return {name[start:]: list(vars(progress).values()) for name, progress in sorted(self.position.items())}

    def _put_away(self, done: dict[Path, FileStamp]) -> None:
        """Also forget the files that other services have put away: one that comes under the same name is new."""
        for path, stamp in self._cleanup.release(done) if self._cleanup else ():
            if str(path) in self.position and self.position[str(path)].stamp == stamp:
                del self.position[str(path)]

    async def _read_what_is_ready(self) -> None:
        source, now = self._source, time.monotonic()
        try:
            files = dict(files_in(self._folder, source.pattern, subfolders=source.subfolders, but=self._moved))
        except OSError as error:
            raise LinkError(f"the folder {self._folder} cannot be read: {error.strerror}.") from None
        files = {path: stamp for path, stamp in files.items() if source.path.admits(path)}
        self._reception.has_connected.set()
        self._put_away({})
        self._steady_since = {file: self._steady_since.get(file, now) for file in files.items()}
        gone = {
            earlier.stamp: earlier for name, earlier in self.position.items() if files.get(Path(name)) != earlier.stamp
        }
        renamed, self._gone = self._gone | gone, gone  # a listing misses a file that is renamed while it is made
        known = {str(path): renamed.get(stamp) or self.position.get(str(path)) for path, stamp in files.items()}
        self.position = {name: progress for name, progress in known.items() if progress}
        ready = {path: stamp for path, stamp in files.items() if self._is_ready(path, stamp, now)}
        busy = being_written(ready)
        for path in sorted(ready, key=lambda path: (ready[path].modified, path)):
            if path not in busy:
                await self._read(path, ready[path], last=self._is_abandoned(path, ready[path], now))
                await asyncio.sleep(0)  # lets a stop in
            elif self._is_abandoned(path, ready[path], now):
                self._reception.notify(f"{path.name} will be read when the program that writes it closes it.")

    def _is_ready(self, path: Path, stamp: FileStamp, now: float) -> bool:
        progress = self.position.get(str(path))
        if progress and progress.stamp == stamp and progress.state != "begun":
            return progress.state == "unfinished" and self._is_abandoned(path, stamp, now)
        return stamp.size > 0 and now - self._steady_since[path, stamp] >= self._source.settle.total_seconds()

    def _is_abandoned(self, path: Path, stamp: FileStamp, now: float) -> bool:
        age = max(now - self._steady_since[path, stamp], time.time() - stamp.modified / 1e9)
        return age >= self._source.settle_unfinished.total_seconds()

    async def _read(self, path: Path, stamp: FileStamp, *, last: bool) -> None:
        if stamp_of(path) != stamp:
            return
        try:
            progress = starting_progress(path, self._source.format, stamp, self.position.get(str(path)))
        except OSError as error:
            # It is tried again, since mending a file's permissions does not change its stamp.
            self._reception.notify(f"{path.name} cannot be read yet: {error.strerror}.")
            return
        self.position[str(path)] = progress
        new = NewRecords(progress, self._reception, self._bookmark, microseconds(self._source.max_ahead))
        await read_rest(path, self._source.format, new, last=last)
        if progress.state == "done" and not self._reception.context.durable:
            self._put_away({path: stamp})
