"""A file of fences, as a service declares and follows it, and the archives that such files come in."""

import gzip
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from geostreamz.contracts.durations import Duration
from geostreamz.events.field import Crs
from geostreamz.geo.fences.features import Features
from geostreamz.geo.fences.geofences import Geofences, read_fences
from geostreamz.locations import Location
from geostreamz.messages import Error
from geostreamz.options import Options
from geostreamz.resources.fence_formats import READERS, SHAPEFILE_MEMBERS, chosen_layer

MOST_UNPACKED_BYTES = 1 << 30


class FenceFile(Options):
    """A file of fences. This is an entry under ``geofences:`` in a service file."""

    positional = "path"

    path: Location
    """A local GeoJSON, Shapefile, GeoPackage or KML file. It may be zipped or gzipped."""
    name: str | None = None
    """The column of fence names. Unless set, the column called name, or else the row numbers."""
    category: str | None = None
    """The column of categories. Unless set, every fence's category is the file's stem."""
    active_from: str | None = None
    """The column of times at which fences become active. Unless set, a column of that name."""
    active_until: str | None = None
    """The column of times at which they cease to be. Unless set, a column of that name."""
    crs: Crs | None = None
    """The CRS of a file that states none."""
    layer: str | None = None
    """Which layer of a GeoPackage, file in a zip, or folder of a KML file to read."""
    refresh: Duration | None = None
    """How often a running service looks for changes to the file. Never unless set."""

    def load(self) -> Geofences:
        """Read the file as it is now."""
        state = self.state()
        fences = self.read()
        fences.origin = self
        fences.followed = FenceSync(self, state, self.refresh) if self.refresh else None
        return fences

    def state(self) -> object:
        """Return something that changes when the file does, or one that belongs to it, such as a ``.dbf``."""
        path = self.path.existing_file()
        files = [path.with_suffix(suffix) for suffix in SHAPEFILE_MEMBERS] if path.suffix.lower() == ".shp" else []
        files += [file.with_suffix(file.suffix.upper()) for file in files]
        found = (file.stat() for file in (path, Path(f"{path}-wal"), *files) if file.exists())
        return [(status.st_mtime_ns, status.st_size, status.st_ino) for status in found]

    def read(self) -> Geofences:
        """Return the fences in the file."""
        path = self.path.existing_file()
        columns = self.model_dump(include={"name", "category", "active_from", "active_until"})
        try:
            features = _read(path, self.layer)
            label = self.path.stem if "${" not in self.path.stem else Location.of(path).stem
            fences = Geofences(features, crs=self.crs, label=label, **columns)
        except Error as error:
            raise Error(f"{path.name}: {error}") from None
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise Error(f"{path.name}: it cannot be read ({error}).") from None
        return fences


@read_fences.register
def _read_file(path: object, **options: Any) -> Geofences:
    return FenceFile(**{"path": path, **options}).load()


def _read(path: Path, layer: str | None) -> Features:
    suffix = path.suffix.lower()
    if suffix in READERS:
        return READERS[suffix](path, layer)
    with tempfile.TemporaryDirectory() as folder:
        if suffix == ".gz" and Path(path.stem).suffix.lower() in READERS:
            unpacked = Path(folder, path.stem)
            _unpack(partial(gzip.open, path), unpacked)
            return _read(unpacked, layer)
        if suffix in (".zip", ".kmz"):
            return _read_archive(path, layer, Path(folder))
    raise Error(f"fences are read from {', '.join(READERS)}, .kmz, .zip and .gz files, and this is none.")


def _read_archive(path: Path, layer: str | None, folder: Path) -> Features:
    with zipfile.ZipFile(path) as archive:
        members = {PurePosixPath(entry.filename.replace("\\", "/")): entry for entry in archive.infolist()}
        readable = [
            member
            for member in members
            if member.suffix.lower() in READERS
            and not any(part == "__MACOSX" or part.startswith("._") for part in member.parts)
        ]
        # A .json file beside other formats is likely to be a description of them.
        readable = [member for member in readable if member.suffix.lower() != ".json"] or readable
        if not readable:
            raise Error(f"it holds no {', '.join(READERS)} file.")
        chosen = readable[0]
        if len(readable) > 1 or chosen.suffix.lower() == ".shp":
            by_layer = {member.stem: member for member in readable}
            if len(by_layer) < len(readable):
                by_layer = {str(member): member for member in readable}
            chosen, layer = by_layer[chosen_layer(list(by_layer), layer)], None
        wanted = SHAPEFILE_MEMBERS if chosen.suffix.lower() == ".shp" else (chosen.suffix.lower(),)
        for member, entry in members.items():
            if member.parent / member.stem.lower() == chosen.parent / chosen.stem.lower():
                if entry.flag_bits & 1:
                    raise Error("it has a password. Unpack it first.")
                if member.suffix.lower() in wanted:
                    _unpack(partial(archive.open, entry), folder / f"fences{member.suffix.lower()}")
    return _read(folder / f"fences{chosen.suffix.lower()}", layer)


def _unpack(opener: Callable[[], Any], target: Path) -> None:
    try:
        source: IO[bytes] = opener()
    except NotImplementedError:
        raise Error("it is compressed by a method that is not supported. Unpack it first.") from None
    with source, target.open("wb") as file:
        while block := source.read(1 << 20):
            file.write(block)
            if file.tell() > MOST_UNPACKED_BYTES:
                raise Error("it unpacks to more than 1 GB. Unpack it first.")


class FenceSync:
    """The link between fences and their source. Any step's thread may call it, and a lock reads each change once."""

    def __init__(self, source: FenceFile, state: object, refresh: timedelta) -> None:
        self.source, self.refresh = source, refresh
        self._state = state
        self._turn = threading.Lock()

    def connect(self, fences: Geofences) -> None:
        """Do nothing, since a file has been read already."""

    def catch_up(self, fences: Geofences) -> None:
        """Replace `fences` with those of the source, if that has changed."""
        with self._turn:
            if (state := self.source.state()) == self._state:
                return
            new = self.source.read()
            if self.source.state() != state:
                raise Error("the fences changed while they were being read.")
            fences.replace(new)
            fences.origin, self._state = self.source, state
