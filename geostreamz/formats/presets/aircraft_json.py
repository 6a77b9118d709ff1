"""The ``aircraft.json`` of an ADS-B receiver: each aircraft is a record."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from geostreamz.events.convert.dates import FIRST_MILLISECONDS
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.decode.files import ByteSource, Readable
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.fixed_format import FixedFormat
from geostreamz.formats.presets.json_lists import lists_in
from geostreamz.messages import Error

AIRCRAFT = Definition(
    "aircraft",
    fields={"hex": "string", "time": "date"}
    | dict.fromkeys(["lon", "lat"], "double")
    | dict.fromkeys(["alt_baro", "alt_geom"], Field("double", unit="ft"))
    | dict.fromkeys(["gs", "track", "baro_rate"], "double")
    | {"on_ground": "boolean", "flight": "string", "squawk": "string"},
    track_id="hex",
    time="time",
    geometry={"x": "lon", "y": "lat"},
)
_EARLIER_NAMES = {"alt_baro": "altitude", "gs": "speed", "baro_rate": "vert_rate"}
_START = re.compile(rb'\W*\{\s*"now"\s*:\s*[0-9][^\[{]*"aircraft"\s*:\s*\[\s*(?:\]|\{[^{}]*"hex"\s*:)')


class AircraftJson(FixedFormat):
    """The ``aircraft.json`` of dump1090 or readsb. An aircraft has the time at which its position was heard."""

    type: Literal["aircraft_json"] = "aircraft_json"

    media_type = "application/json"
    fixed = AIRCRAFT

    @classmethod
    def recognises(cls, start: bytes) -> bool:
        return bool(_START.match(start))

    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        for members, items in lists_in(source, path.name, ("aircraft", "ac")):
            if not isinstance(now := members.get("now"), int | float):
                raise Error(f"{path.name} has no 'now', from which the times of its aircraft count.")
            now = now / 1000 if now >= FIRST_MILLISECONDS else now
            yield from ((_record(item, now) if isinstance(item, dict) else item, text) for item, text in items)


def _record(item: dict[str, Any], now: float) -> dict[str, Any] | Error:
    record = dict.fromkeys(AIRCRAFT.fields) | item
    record |= {name: item[earlier] for name, earlier in _EARLIER_NAMES.items() if earlier in item and name not in item}
    age = item.get("seen_pos" if "seen_pos" in item and "lat" in item else "seen") or 0
    if not (isinstance(record["hex"], str) and isinstance(age, int | float)):
        return Error("an aircraft needs a text as its 'hex', and seconds as its 'seen_pos' or 'seen'.")
    if record["alt_baro"] == "ground":
        record |= {"alt_baro": None, "on_ground": True} | ({"altitude": None} if "altitude" in item else {})
    elif record["alt_baro"] is not None:
        record["on_ground"] = False
    if isinstance(record["flight"], str):
        record["flight"] = record["flight"].strip() or None
    return record | {"hex": record["hex"].lower(), "time": round(now - age, 3)}
