"""The along step, which holds each track against its own route line, or its trip in a timetable."""

from collections.abc import Mapping
from datetime import timedelta
from os import PathLike
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import model_validator

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import IN
from geostreamz.contracts.step import Operator, Resource, Step
from geostreamz.events.definition import Definition
from geostreamz.formats.gtfs import is_gtfs
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.distances import Distance, Metres
from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.options import Holds
from geostreamz.resources.fence_files import FenceFile
from geostreamz.resources.fences import FenceResource
from geostreamz.resources.timetables import Timetable, TimetableResource
from geostreamz.steps.base.checks import need_roles, single_valued
from geostreamz.steps.routes.lines import LinesOperator
from geostreamz.steps.routes.timetabled import TimetableOperator


class Along(Step):
    """A step that adds how far along its own route each event is, and how far off it.

    The new fields are ``along_m``, ``off_route_m`` and ``on_route``. With a timetable there are also ``next_stop_id``,
    ``next_stop_name``, ``next_stop_sequence``, ``next_stop_eta``, ``delay_seconds`` and ``headway_seconds``, and
    the port ``arrivals`` has a row for each stop that a vehicle reaches.
    """

    positional = "lines"

    type: Literal["along"] = "along"
    lines: Geofences | None = None
    """The routes, as fences that are lines. In Python, also a file or a GeoDataFrame of them, or a timetable."""
    gtfs: Location | None = None
    """In place of lines, a GTFS timetable: a zip or a folder."""
    key: Annotated[str | None, Holds.FIELD] = None
    """The field that names each event's line, if there are several. For a timetable, ``trip_id`` unless set."""
    within: Distance = Metres(50)
    """How far from its line an event may be, and still be on its route."""
    predict: Duration | None = None
    """With a timetable, give the port ``estimates``: at each event, a row for each stop up to this far ahead."""
    refresh: Duration | None = None
    """How often to look for changes in the timetable. Never unless set."""
    prefix: str = ""
    """Put before the name of each new field."""

    @model_validator(mode="before")
    @classmethod
    def _lines_of_any_kind(cls, options: Any) -> Any:
        if not isinstance(options, dict):
            return options
        lines: Any = options.get("lines")
        key, gtfs = options.get("key"), options.get("gtfs")
        is_path = isinstance(lines, str | PathLike | Location)
        if isinstance(lines, Timetable) or (
            is_path and not Location.of(lines).is_url and is_gtfs(Location.of(lines).path)
        ):
            lines, gtfs = None, lines
        elif is_path:
            lines = Geofences.read(lines, name=key if key in FenceFile(path=lines).column_names() else None)
        elif not isinstance(lines, Geofences | None):
            lines = Geofences(lines, name=key if isinstance(lines, pd.DataFrame) and key in lines else None)
        return options | {"lines": lines, "gtfs": gtfs.location if isinstance(gtfs, Timetable) else gtfs}

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if (self.lines is None) == (self.gtfs is None):
            raise Error("lines: give either some lines, or a timetable as 'gtfs'.")
        for option in ("predict", "refresh"):
            if self.gtfs is None and getattr(self, option):
                raise Error(f"{option}: it is for a timetable.")
        return self

    @property
    def hint(self) -> str:
        return self.gtfs.stem if self.gtfs else "" if self.lines is None else self.lines.label

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        if self.gtfs:
            return {"timetable": TimetableResource(self.gtfs, self.refresh)}
        assert self.lines is not None
        return {"lines": FenceResource(self.lines)}

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        need_roles(source := inputs[IN], "track_id", "geometry")
        key = self.key or ("trip_id" if self.gtfs else None)
        with about("key"):
            if key:
                single_valued(source, key)
            elif len(resources["lines"]) > 1:
                raise Error("there are several lines. Name the field that says which one an event belongs to.")
        options = source, key, float(self.within), self.prefix
        if self.gtfs:
            return TimetableOperator(*options, resources["timetable"], microseconds(self.predict or timedelta()))
        return LinesOperator(*options, resources["lines"])
