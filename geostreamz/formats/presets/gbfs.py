"""The General Bikeshare Feed Specification: each vehicle or station is a record."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.files import ByteSource, Readable
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.fixed_format import FixedFormat
from geostreamz.formats.presets.json_lists import lists_in
from geostreamz.messages import Error

_VEHICLE = Definition(
    "vehicles",
    fields={"vehicle_id": "string", "time": "date", "lon": "double", "lat": "double"}
    | {"is_reserved": "boolean", "is_disabled": "boolean", "vehicle_type_id": "string", "station_id": "string"}
    | {"current_range_meters": "double", "current_fuel_percent": "double", "last_reported": "date"},
    track_id="vehicle_id",
    time="time",
    geometry={"x": "lon", "y": "lat"},
)
_STATION = Definition(
    "stations",
    fields={"station_id": "string", "time": "date", "lon": "double", "lat": "double", "name": "string"}
    | dict.fromkeys(["capacity", "num_vehicles_available", "num_vehicles_disabled"], "integer")
    | dict.fromkeys(["num_docks_available", "num_docks_disabled"], "integer")
    | dict.fromkeys(["is_installed", "is_renting", "is_returning"], "boolean")
    | {"last_reported": "date"},
    track_id="station_id",
    time="time",
    geometry={"x": "lon", "y": "lat"},
)
_BEFORE_VERSION_3 = {
    "vehicle_id": "bike_id",
    "num_vehicles_available": "num_bikes_available",
    "num_vehicles_disabled": "num_bikes_disabled",
}


class _GbfsFile(FixedFormat):
    """One file of a GBFS feed, with the names of version 3. Each record has the time at which the file was made."""

    lists: ClassVar[tuple[str, ...]]
    media_type = "application/json"

    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        for members, items in lists_in(source, path.name, self.lists):
            for item, text in items:
                yield self._record(item, members.get("last_updated")) if isinstance(item, dict) else item, text

    def _record(self, item: dict[str, Any], time: Any) -> dict[str, Any] | Error:
        record = dict.fromkeys(self.fixed.fields) | item | {"time": time}
        for name, earlier in _BEFORE_VERSION_3.items():
            if earlier in item and name in record:
                record[name] = item.get(name, record.pop(earlier))
        if isinstance(names := record.get("name"), list):  # one for each language
            record["name"] = next((name.get("text") for name in names if isinstance(name, dict)), None)
        if record[key := str(self.fixed.track_id)] in (None, ""):
            return Error(f"the record has no {key!r}.")
        return record

    def _records(self, found: list[Any], path: Readable, definition: Definition | None) -> list[Any]:
        if definition or isinstance(path, Path):
            return found
        # With no definition a record stays as it came, so that a poll knows it when it comes again.
        return [record | {"time": None} if isinstance(record, dict) else record for record in found]


class Gbfs(_GbfsFile):
    """The vehicles of a GBFS feed of version 1 to 3: its ``free_bike_status`` or ``vehicle_status``."""

    type: Literal["gbfs"] = "gbfs"

    fixed = _VEHICLE
    lists = ("data.vehicles", "data.bikes")


class GbfsStations(_GbfsFile):
    """The stations of a GBFS feed: their places from ``station_information``, or counts from ``station_status``."""

    type: Literal["gbfs_stations"] = "gbfs_stations"

    fixed = _STATION
    lists = ("data.stations",)
