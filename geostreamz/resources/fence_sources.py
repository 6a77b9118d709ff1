"""Where fences are read from, and how a running service keeps in step with that."""

import threading
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

import pyarrow as pa
from pydantic import Field as Bounds

from geostreamz.contracts.durations import Duration
from geostreamz.events.convert.values import field_for
from geostreamz.events.field import WGS84, Field
from geostreamz.geo.fences.features import Features
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.fences.limits import OPTIONS
from geostreamz.geo.linework import object_array
from geostreamz.options import ByName, Options

ROLES = {"name", "category", *OPTIONS}
"""The options of a source that `Geofences` itself takes."""


class FenceSource(Options):
    """The base of an entry under ``geofences:`` in a service file."""

    name: str | None = None
    """The column of fence names. Unless set, the column called name, or else ``row 1``, ``row 2`` and so on."""
    category: str | None = None
    """The column of categories. Unless set, every fence's category is the name of the file or the table."""
    active_from: str | None = None
    """The column of times at which fences become active. Unless set, a column of that name."""
    active_until: str | None = None
    """The column of times at which they cease to be. Unless set, a column of that name."""
    hours: str | None = None
    """The column of weekly hours, such as ``Mo-Fr 08:00-18:00``. Unless set, a column of that name."""
    timezone: str | None = None
    """The zone of those hours, or the column with each fence's own. Unless set, a column of that name."""
    floor: str | None = None
    """The column of lower limits, such as ``50m``. Unless set, a column of that name."""
    ceiling: str | None = None
    """The column of upper limits, such as ``400ft``. Unless set, a column of that name."""
    height_unit: Literal["m", "ft"] | None = None
    """The unit of floors and ceilings that are bare numbers."""
    refresh: Duration | None = None
    """How often a running service looks for changes. Never unless set."""
    fields: ByName[Field] | None = None
    """For another system: the fields, which `Service.save` records so that a check needs no connection."""

    if TYPE_CHECKING:  # or it would hide that of a subclass's other base

        @property
        def label(self) -> str:
            """What its fences are called."""

    @property
    def is_remote(self) -> bool:
        """Whether it is on another system, which checking a service must not connect to."""
        return True

    @abstractmethod
    def read(self, known: object) -> tuple[object, Geofences, Self] | None:
        """Return None if its state is still `known`. Else return its state, its fences, and itself as it is saved."""

    def load(self) -> Geofences:
        """Read the fences as they are now."""
        found = self.read(None)
        assert found is not None
        state, fences, source = found
        fences.origin = source
        fences.followed = FenceSync(source, state) if self.refresh or self.is_remote else None
        return fences

    def written_back(self, fences: FenceSet, file: Path) -> Self | None:
        """If it is this file, make it hold these fences, and return the source that reads them."""
        return None

    def declare(self) -> Geofences:
        """Do as `load`, but for another system return no fences. They are then read when a service starts."""
        if not self.is_remote:
            return self.load()
        fences = self.no_fences() if self.fields else Geofences(label=self.label)
        fences.origin, fences.followed = self, FenceSync(self, None)
        return fences

    def no_fences(self) -> Geofences:
        """Return no fences, with the recorded attributes."""
        columns = {name: pa.array([], field.arrow_type) for name, field in (self.fields or {}).items()}
        features = Features(object_array([]), {"": pa.array([], pa.string()), **columns}, WGS84)
        return Geofences(features, name="", label=self.label)

    def recording(self, fences: Geofences) -> Self:
        """Return it with the attributes of these fences as its fields, if it is on another system."""
        fields = {column.name: field_for(column.type) for column in fences.current().attributes.schema}
        return self.copy(fields=fields or None) if self.is_remote else self


class FenceRecords(FenceSource):
    """The base of a source of records, in whose columns the shapes are looked for."""

    geometry: str | None = None
    """The column of shapes, such as WKT. Found unless set."""
    x: str | None = None
    """The column of longitudes or eastings, in a table of sites. Found by its name unless set."""
    y: str | None = None
    """The column of their latitudes or northings."""
    radius: Annotated[str, Bounds(coerce_numbers_to_str=True)] | None = None
    """What makes a circle of each point: a column, or a distance such as ``500m``. Unless set, a table's own radius."""

    @property
    def columns(self) -> dict[str, str | None]:
        """The options that say what some columns hold."""
        return self.model_dump(include={"name", "category", "geometry", "x", "y", "radius"})


class FenceSync:
    """The link between fences and their source. Any step's thread may call it, and a lock reads each change once."""

    def __init__(self, source: FenceSource, state: object) -> None:
        self.source, self.refresh = source, source.refresh
        self._state = state
        self._turn = threading.Lock()

    @property
    def has_read(self) -> bool:
        """Whether the source has been read at all."""
        return self._state is not None

    def catch_up(self, fences: Geofences) -> None:
        """Replace `fences` with those of the source, if that has changed."""
        with self._turn:
            if changed := self.source.read(self._state):
                state, new, source = changed
                fences.replace(new)
                fences.origin, self.source, self._state = source, source, state
