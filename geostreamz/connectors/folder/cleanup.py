"""Moves or deletes the files of a watched folder, once every input that takes them has kept their records."""

import errno
import itertools
import shutil
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from geostreamz.connectors.folder.listing import FileStamp, sidecars_of, stamp_of
from geostreamz.locations import Location
from geostreamz.messages import describe

_running: list["FileCleanup"] = []
_lock = threading.Lock()


class FileCleanup:
    """One input's part in moving or deleting files. In its ``with`` block, no other input takes a file from it.

    The inputs of a process change each other's state, under the module's lock.
    """

    def __init__(
        self,
        path: Location,
        moved: Path | None,
        subfolders: bool,
        claims: frozenset[str],
        notify: Callable[[str], None],
    ) -> None:
        """Files of the folder `path` are moved to the folder `moved`, or deleted if that is None."""
        self._path, self._folder, self._moved = path, path.path.resolve(), moved
        self._subfolders, self._claims, self._notify = subfolders, claims, notify
        self._released: dict[Path, FileStamp] = {}
        self._stuck: set[tuple[Path, FileStamp]] = set()  # not tried again, since half a move leaves a copy each time
        self._gone: list[tuple[Path, FileStamp]] = []

    def __enter__(self) -> Self:
        with _lock:
            _running.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        with _lock:
            _running.remove(self)

    def release(self, files: Mapping[Path, FileStamp]) -> list[tuple[Path, FileStamp]]:
        """Say that these files may go. Return those that any input has put away since the last call."""
        with _lock:
            if not files:
                self._released = {path: stamp for path, stamp in self._released.items() if stamp_of(path) == stamp}
            self._released.update(files)
            for path, stamp in files.items():
                takers = [other for other in _running if other._claims == self._claims and other._takes(path)]
                if all(taker._released.get(path) == stamp for taker in takers) and self._put_away(path, stamp):
                    for taker in takers:
                        del taker._released[path]
                        taker._gone.append((path, stamp))
            gone, self._gone = self._gone, []
        return gone

    def _takes(self, path: Path) -> bool:
        within = [parent for parent in path.parents if self._folder in parent.parents]
        return not within or (self._subfolders and self._moved not in within)

    def _put_away(self, path: Path, stamp: FileStamp) -> bool:
        if (path, stamp) in self._stuck or stamp_of(path) != stamp:
            return False
        try:
            if self._moved:
                place = self._moved / path.relative_to(self._folder)
                if not self._path.admits(place):
                    raise PermissionError(errno.EACCES, "'move_to' leads out of the server's folder")
                place, sidecars = _free_place(place), sidecars_of(path)
                shutil.move(path, place)
                for file in sidecars:
                    shutil.move(file, place.with_name(place.stem + file.name.removeprefix(path.stem)))
            elif path.is_dir():
                shutil.rmtree(path)
            else:
                for file in (path, *sidecars_of(path)):
                    file.unlink(missing_ok=True)
        except OSError as error:
            self._notify(f"{path.name} has been read, but stays where it is: {describe(error)}")
            self._stuck.add((path, stamp))
            return False
        return True


def _free_place(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    stem, dot, suffixes = path.name.partition(".")
    others = (path.with_name(f"{stem}_{number}{dot}{suffixes}") for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([path], others) if not candidate.exists())
