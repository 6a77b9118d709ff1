"""A folder input at work: which files are ready, and how far each has been read."""

import asyncio
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geostreamz.connectors.base.bookmark import Bookmark
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.folder.clearing import Clearing
from geostreamz.connectors.folder.listing import Stamp, being_written, files_in, stamp_of
from geostreamz.connectors.folder.new_records import Progress
from geostreamz.connectors.folder.reading import progress_in, read_on
from geostreamz.contracts.link_errors import LinkError

if TYPE_CHECKING:
    from geostreamz.connectors.folder.input import Folder


class Watching:
    """It remembers only files that are still in the folder."""

    def __init__(self, source: "Folder", reception: Reception) -> None:
        self._source, self._reception = source, reception
        self._folder = source.path.path.resolve()
        self._moved = source.move_to.path.resolve() if source.move_to else None
        self._gone: dict[Stamp, Progress] = {}
        self._steady_since: dict[tuple[Path, Stamp], float] = {}
        self._bookmark = Bookmark(reception, self._saved, of_pages=False)
        self.position: dict[str, Progress] = {
            str(self._folder / name): Progress(Stamp(*stamp), *rest)
            for name, (stamp, *rest) in (self._bookmark.last() or {}).items()
        }
        """By each file's path."""
        self._clearing = None
        if source.claims and not reception.context.sampling:
            self._clearing = reception.exits.enter_context(Clearing(source, reception.context.notify))

    async def look(self) -> None:
        """Read the files that are ready, oldest first, and put away those whose records are safe."""
        with self._bookmark:
            await self._read_what_is_ready()
        if self._clearing and (
            done := {Path(name): each.stamp for name, each in self.position.items() if each.state == "done"}
        ):
            await self._reception.kept()
            with self._bookmark:
                self._put_away(done)

    def _saved(self) -> dict[str, Any]:
        start = len(str(self._folder / "a")) - 1
        return {name[start:]: list(vars(each).values()) for name, each in sorted(self.position.items())}

    def _put_away(self, done: dict[Path, Stamp]) -> None:
        """Also forget the files that other services have put away: one that comes under the same name is new."""
        for path, stamp in self._clearing.release(done) if self._clearing else ():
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
        self._steady_since = {each: self._steady_since.get(each, now) for each in files.items()}
        gone = {each.stamp: each for name, each in self.position.items() if files.get(Path(name)) != each.stamp}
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
                self._reception.context.notify(f"{path.name} will be read when the program that writes it closes it.")

    def _is_ready(self, path: Path, stamp: Stamp, now: float) -> bool:
        progress = self.position.get(str(path))
        if progress and progress.stamp == stamp and progress.state != "begun":
            return progress.state == "unfinished" and self._is_abandoned(path, stamp, now)
        return stamp.size > 0 and now - self._steady_since[path, stamp] >= self._source.settle.total_seconds()

    def _is_abandoned(self, path: Path, stamp: Stamp, now: float) -> bool:
        age = max(now - self._steady_since[path, stamp], time.time() - stamp.modified / 1e9)
        return age >= self._source.settle_unfinished.total_seconds()

    async def _read(self, path: Path, stamp: Stamp, *, last: bool) -> None:
        if stamp_of(path) != stamp:
            return
        try:
            progress = progress_in(path, stamp, self.position.get(str(path)))
        except OSError as error:
            # It is tried again, since mending a file's permissions does not change its stamp.
            self._reception.context.notify(f"{path.name} cannot be read yet: {error.strerror}.")
            return
        self.position[str(path)] = progress
        await read_on(path, self._source, self._reception, progress, self._bookmark, last=last)
        if progress.state == "done" and not self._reception.context.durable:
            self._put_away({path: stamp})
