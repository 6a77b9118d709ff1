"""GTFS Realtime: each vehicle position is a record."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from geostreamz.events.definition import Definition
from geostreamz.extras import needed
from geostreamz.formats.decode.files import LONGEST_RECORD, ByteSource, Readable
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.decode.records import record_text
from geostreamz.formats.fixed_format import FixedFormat
from geostreamz.formats.format import BinaryDecoder, Decoder
from geostreamz.messages import Error

_MOST_ENTITIES = 200_000
_SOURCES = {
    "vehicle_id": ("string", "vehicle", "id"),
    "time": ("date", None, "timestamp"),
    "lon": ("double", "position", "longitude"),
    "lat": ("double", "position", "latitude"),
    **{name: ("double", "position", name) for name in ("bearing", "speed", "odometer")},
    **{name: ("string", "vehicle", name) for name in ("label", "license_plate")},
    **{name: ("string", "trip", name) for name in ("trip_id", "route_id", "start_date", "start_time")},
    "direction_id": ("long", "trip", "direction_id"),
    "schedule_relationship": ("string", "trip", "schedule_relationship"),
    **{name: ("string", None, name) for name in ("stop_id", "current_status", "congestion_level", "occupancy_status")},
    **{name: ("long", None, name) for name in ("current_stop_sequence", "occupancy_percentage")},
}
"""The type of each field, the member of a VehiclePosition that holds it, and its name there."""
_FIELD_OF = {(member, key): name for name, (_, member, key) in _SOURCES.items()}
_VEHICLE = Definition(
    "vehicles",
    fields={name: kind for name, (kind, _, _) in _SOURCES.items()} | {"entity_id": "string"},
    track_id="vehicle_id",
    time="time",
    geometry={"x": "lon", "y": "lat"},
)


class GtfsRealtime(FixedFormat):
    """The vehicle positions of a GTFS Realtime feed. Trip updates and alerts are not records."""

    type: Literal["gtfs_realtime"] = "gtfs_realtime"

    suffixes = (".pb",)
    media_type = "application/x-protobuf"
    fixed = _VEHICLE

    def decoder(self) -> Decoder:
        _bindings()
        return BinaryDecoder(self)

    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        return _vehicles(source.stream.read(LONGEST_RECORD + 1), path.name)


def _bindings() -> Any:
    return needed("google.transit.gtfs_realtime_pb2", "feeds")


def _vehicles(data: bytes, name: str) -> Iterator[Record]:
    if len(data) > LONGEST_RECORD:
        raise Error(f"{name} is longer than {LONGEST_RECORD // 2**20} MB, the most for a GTFS Realtime feed.")
    feed = _bindings().FeedMessage()
    try:
        feed.ParseFromString(data)
    except needed("google.protobuf.message", "feeds").DecodeError:
        feed.Clear()
    if not feed.header.HasField("gtfs_realtime_version"):
        raise Error(f"{name} is not a whole GTFS Realtime feed. It starts with {data[:40]!r}.")
    if len(feed.entity) > _MOST_ENTITIES:
        raise Error(f"{name} has more than {_MOST_ENTITIES:,} entities.")
    entities = [entity for entity in feed.entity if not entity.is_deleted]
    located = [entity for entity in entities if entity.HasField("vehicle")]
    if not located and any(entity.HasField("trip_update") for entity in entities):
        raise Error(f"{name} holds trip updates, and no vehicle positions. Use the agency's feed of those.")
    for entity in located:
        record: dict[str, Any] = dict.fromkeys(_VEHICLE.fields)
        _note_values(entity.vehicle, None, record)
        record["entity_id"] = (
            _value(entity.id, entity.DESCRIPTOR.fields_by_name["id"]) if entity.HasField("id") else None
        )
        record["vehicle_id"] = record["vehicle_id"] or record["entity_id"]
        record["time"] = record["time"] or feed.header.timestamp or None
        if (record["lon"] is None) != (record["lat"] is None):
            yield Error("the position lacks its longitude or its latitude."), record_text(record)
            continue
        if not (record["lon"] or record["lat"]):  # both are required, so a vehicle with no fix says 0, 0
            record["lon"] = record["lat"] = None
        yield record, record_text(record)


def _note_values(message: Any, member: str | None, record: dict[str, Any]) -> None:
    for field, value in message.ListFields():
        if name := _FIELD_OF.get((member, field.name)):
            record[name] = _value(value, field)
        elif not member and field.name in ("vehicle", "position", "trip"):
            _note_values(value, field.name, record)


def _value(value: Any, field: Any) -> Any:
    if field.enum_type:
        return field.enum_type.values_by_number[value].name
    if field.type == field.TYPE_FLOAT:
        # The shortest decimal that gives this float32 is what the sender meant: 53.45409, not 53.45409011840820.
        return float(str(np.float32(value)))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
