"""Movers as they are declared, and the fleet that gives their reports."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from geostreamz.connectors.generator.movers.places import Places, ShapeSource, is_unread, shapes_of
from geostreamz.connectors.generator.movers.timetable import TimedTours
from geostreamz.connectors.generator.movers.tours import tours_along_routes, tours_between_stops, tours_in_area
from geostreamz.contracts.durations import Duration
from geostreamz.events.field import Field
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.options import Options
from geostreamz.resources.fence_files import FenceFile

_WAYS = ("area", "routes", "stops")
_MEASURES = ("x", "y", "speed_mps", "heading_deg")
_Speed = Annotated[float, pydantic.Field(ge=0.01, le=10_000)]


class Movers(Options):
    """A fleet that wanders in an `area`, follows `routes`, or travels between `stops`. Give one of the three.

    Each takes geofences, a shapely geometry or its WKT, a local file, or a box ``[west, south, east, north]``.

    Examples
    --------
    >>> vans = Movers(count=2, area=[4.8, 52.3, 5.0, 52.4], prefix="van-")
    >>> vans.open(seed=1).columns(0, 3)["id"].to_pylist()
    ['van-1', 'van-2', 'van-1']
    """

    count: Annotated[int, pydantic.Field(ge=1, le=1_000_000)] = 10
    """How many vehicles there are."""
    every: Duration = timedelta(seconds=30)
    """The time between one vehicle's reports."""
    area: Places = None
    """Polygons to wander in, and never leave."""
    routes: Places = None
    """Lines to follow: round those that are closed, and out and back along the others."""
    stops: Places = None
    """Two or more fences or points to travel between."""
    speed_mps: tuple[_Speed, _Speed] = (5.0, 15.0)
    """The lowest and the highest speed of one that moves, in metres a second."""
    dwell: Duration = timedelta(minutes=5)
    """The mean stay at a stop. Each is from half to one and a half times this."""
    prefix: Annotated[str, pydantic.Field(max_length=64)] = "mover-"
    """What stands before a vehicle's number in its id."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        given = [way for way in _WAYS if getattr(self, way) is not None]
        if len(given) != 1:
            surplus = f", not {' and '.join(map(repr, given))}" if given else ""
            raise Error(f"give one of 'area', 'routes' and 'stops'{surplus}.")
        if self.speed_mps[0] > self.speed_mps[1]:
            raise Error(f"speed_mps: give the lowest speed first, not {list(self.speed_mps)}.")
        if "dwell" in self.model_fields_set and self.stops is None:
            raise Error("dwell: it is the stay at a stop, so it needs 'stops'.")
        return self

    @property
    def fields(self) -> dict[str, Field]:
        """The fields of a report. Positions are in EPSG:4326."""
        return {"id": Field("string"), **dict.fromkeys(_MEASURES, Field("double"))}

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that the shapes come from."""
        _, given = self._way()
        if isinstance(given, Geofences) and isinstance(given.origin, FenceFile):
            given = given.origin.path
        return (given.path,) if isinstance(given, Location) and not given.is_url else ()

    def check(self) -> None:
        """Raise unless the shapes can be read and moved in. Those that a server has yet to give are left till then."""
        if not is_unread(self._way()[1]):
            self.copy(count=1).open(0)

    def open(self, seed: int | None = None) -> "Fleet":
        """Read the shapes as they are now, and plan every vehicle's way."""
        random = np.random.default_rng(None if seed is None else seed % 2**64)
        way, given = self._way()
        with about(way):
            shapes = shapes_of(given)
            if way == "stops":
                legs = tours_between_stops(shapes, self.count, self.dwell.total_seconds(), random)
            else:
                legs = (tours_in_area if way == "area" else tours_along_routes)(shapes, self.count, random)
            return Fleet(self, TimedTours(legs, self.speed_mps, random), random)

    def _way(self) -> tuple[str, ShapeSource]:
        return next((way, getattr(self, way)) for way in _WAYS if getattr(self, way) is not None)


class Fleet:
    """The vehicles on their tours. It keeps no position, so any report can be asked for at any time."""

    def __init__(self, movers: Movers, timetable: TimedTours, random: np.random.Generator) -> None:
        self._count, self._every = movers.count, movers.every.total_seconds()
        self._timetable = timetable
        vehicles = np.arange(movers.count)
        self._ids = pc.binary_join_element_wise(movers.prefix, pa.array(vehicles + 1).cast(pa.string()), "")
        # Neighbours share a tour, so that a block of reports reads the timetable in order.
        self._tours = vehicles * len(timetable.periods) // movers.count
        head_starts = random.random(movers.count) * timetable.periods[self._tours]
        self._head_starts = head_starts + vehicles * self._every / movers.count

    def columns(self, first: int, count: int) -> dict[str, pa.Array]:
        """Return `count` reports from number `first`. Report n is of vehicle ``n % movers.count``."""
        rounds, vehicles = np.divmod(np.arange(first, first + count, dtype=np.int64), self._count)
        measures = self._timetable.at(self._tours[vehicles], self._head_starts[vehicles] + rounds * self._every)
        return {"id": self._ids.take(vehicles), **dict(zip(_MEASURES, map(pa.array, measures), strict=True))}
