"""A file of fences, as a service declares and follows it."""

import threading
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from geostreamz.contracts.durations import Duration
from geostreamz.events.field import Crs
from geostreamz.formats.decode.files import longest_feature
from geostreamz.formats.decode.unpacking import MOST_UNPACKED_BYTES, version_of
from geostreamz.formats.registry import AnyFormat, Zip, format_for
from geostreamz.geo.fences import export
from geostreamz.geo.fences.features import Features
from geostreamz.geo.fences.geofences import Geofences, read_fences
from geostreamz.locations import Location
from geostreamz.messages import Error
from geostreamz.options import Options
from geostreamz.resources.fence_records import features_from


class FenceFile(Options):
    """A file of fences. This is an entry under ``geofences:`` in a service file."""

    positional = "path"

    path: Location
    """A file in any format. It may be zipped or gzipped."""
    format: AnyFormat | None = None
    """Its format. Told from its suffix unless set."""
    name: str | None = None
    """The column of fence names. Unless set, the column called name, or else ``row 1``, ``row 2`` and so on."""
    category: str | None = None
    """The column of categories. Unless set, every fence's category is the file's stem."""
    active_from: str | None = None
    """The column of times at which fences become active. Unless set, a column of that name."""
    active_until: str | None = None
    """The column of times at which they cease to be. Unless set, a column of that name."""
    geometry: str | None = None
    """The column of shapes, such as WKT. Found unless set."""
    x: str | None = None
    """The column of longitudes or eastings, in a table of sites. Found by its name unless set."""
    y: str | None = None
    """The column of their latitudes or northings."""
    radius: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """What makes a circle of each point: a column, or a distance such as ``500m``. Unless set, a table's own radius."""
    crs: Crs | None = None
    """The CRS of a file that states none."""
    layer: str | None = None
    """Which layer, sheet, file in a zip, or folder of a KML file to read."""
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
        return version_of(self.path.existing_file())

    def read(self) -> Geofences:
        """Return the fences in the file."""
        path = self.path.existing_file()
        columns = self.model_dump(include={"name", "category", "active_from", "active_until"})
        label = self.path.stem if "${" not in self.path.stem else Location.of(path).stem
        limit = longest_feature.set(MOST_UNPACKED_BYTES)
        try:
            return Geofences(self._features(path), crs=self.crs, label=label, **columns)
        except Error as error:
            raise Error(f"{'' if str(error).startswith(path.name) else f'{path.name}: '}{error}") from None
        finally:
            longest_feature.reset(limit)

    def _features(self, path: Path) -> Features:
        format = format_for(path, self.format)
        if isinstance(format, Zip):
            copy, format = format.unpacked(path, self.layer)
            path = copy.path
        elif self.layer:
            format = format.with_layer(self.layer)
        columns = self.model_dump(include={"name", "category", "geometry", "x", "y", "radius"})
        format = format.for_shapes().settled(path, [name for name in columns.values() if name])
        features = features_from(format.scan(path, None), columns, self.crs)
        return export.restored(features, note) if (note := format.metadata(path, export.NOTE)) else features


@read_fences.register
def _read_file(path: object, **options: Any) -> Geofences:
    return FenceFile(**{"path": path, **options}).load()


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
