"""The OsmAnd protocol, as Traccar defines it: each query, form or object of JSON is a record."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal
from urllib.parse import parse_qsl

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.files import ByteSource, Readable
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.decode.records import record_text
from geostreamz.formats.presets.phones import AppFormat, AppRequest, json_values
from geostreamz.messages import Error

_FIX = Definition(
    "osmand",
    fields={"id": "string", "time": "date"}
    | dict.fromkeys(["lon", "lat", "speed", "bearing", "altitude", "accuracy", "hdop", "batt"], "double")
    | {"charge": "boolean", "alarm": "string"},
    track_id="id",
    time="time",
    geometry={"x": "lon", "y": "lat"},
)
_OTHER_NAMES = {"id": "deviceid", "time": "timestamp", "bearing": "heading"}
_NUMBERS = {name for name, field in _FIX.fields.items() if field.type == "double"}
_MOST_FIELDS = 1_000
_KNOTS = 3600 / 1852  # in a metre a second


class OsmAnd(AppFormat):
    """The fixes that OsmAnd, Traccar Client and many other trackers send: a query, a form, or Traccar's JSON."""

    type: Literal["osmand"] = "osmand"

    media_type = "text/plain"
    fixed = _FIX
    answer = ""  # a client would take any text for a command

    def in_request(self, request: AppRequest) -> list[Record]:
        if request.body.lstrip().startswith((b"{", b"[")) and (records := self.found_in(request.body)):
            return records
        return [_from_query(b"&".join([request.query.encode(errors="surrogateescape"), request.body.strip()]), True)]

    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        live = not isinstance(path, Path)
        is_json = source.stream.read(100).lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"["))
        source.stream.seek(0)
        if is_json:
            for value, text in json_values(source, path):
                yield from ((record, text) for record in _from_json(value, live))
        else:
            lines = (line.strip() for block in source.lines() for line in block.splitlines())
            yield from (_from_query(_query_of(line), live) for line in lines if line)


def _query_of(line: bytes) -> bytes:
    """Return a query without any URL before it."""
    before, mark, query = line.partition(b"?")
    return query if mark and b"=" not in before else line


def _from_query(query: bytes, live: bool) -> Record:
    """A ``token`` is the listener's, so it is no field, and no reject shows it."""
    try:
        pairs = parse_qsl(query.decode(), errors="strict", max_num_fields=_MOST_FIELDS)
    except ValueError:
        return Error(f"a query should be UTF-8, with {_MOST_FIELDS:,} fields at most."), "a query"
    values: dict[str, Any] = {name: value for name, value in pairs if name != "token"}
    text = record_text(values)
    if "location" in values and "lat" not in values:
        values["lat"], _, values["lon"] = values.pop("location").partition(",")
    for name in values.keys() & _NUMBERS:  # as a phone's own language writes them
        values[name] = values[name].replace(",", ".")
    for name in values.keys() & {"time", "timestamp"}:  # a plus that is not escaped comes as a space
        values[name] = re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d:?\d\d$)", r"\1+", values[name])
    if values.get("charge", "").lower() not in ("true", "false", "0", "1"):  # some apps send a code of their own
        values["charge"] = None
    return _record(values, live), text


def _from_json(message: Any, live: bool) -> Iterator[dict[str, Any] | Error]:
    if not isinstance(message, dict):
        yield message if isinstance(message, Error) else Error("a fix in JSON should be an object.")
    elif not isinstance(locations := message.get("location"), dict | list):
        yield _record(message, live)
    else:
        for location in locations if isinstance(locations, list) else [locations]:
            coords, battery = _under(location, "coords"), _under(location, "battery")
            values = {
                "id": message.get("device_id"),
                "timestamp": location.get("timestamp") if coords else None,
                "lon": coords.get("longitude"),
                "lat": coords.get("latitude"),
                "speed": _measured(coords.get("speed"), _KNOTS),
                "bearing": _measured(coords.get("heading")),
                "altitude": coords.get("altitude"),
                "accuracy": _measured(coords.get("accuracy")),
                "batt": _measured(battery.get("level"), 100),
                "charge": battery.get("is_charging"),
            }
            yield _record(_under(location, "extras") | values, live) if coords else Error("the fix has no 'coords'.")


def _under(value: Any, key: str) -> dict[str, Any]:
    inner = value.get(key) if isinstance(value, dict) else None
    return inner if isinstance(inner, dict) else {}


def _measured(value: Any, factor: float = 1) -> Any:
    """Return a number in its field's unit. A phone says -1 for what it does not know."""
    if not isinstance(value, int | float):
        return value
    return None if value < 0 else round(value * factor, 6)


def _record(values: dict[str, Any], live: bool) -> dict[str, Any] | Error:
    record: dict[str, Any] = dict.fromkeys(_FIX.fields) | values
    record |= {name: values[other] for name, other in _OTHER_NAMES.items() if values.get(other) is not None}
    if record["id"] in (None, ""):
        return Error("the fix has no 'id'. Add one to the address in the app, as in ?id=van-7.")
    if (record["lon"] in (None, "")) != (record["lat"] in (None, "")):
        return Error("the position lacks its longitude or its latitude.")
    with suppress(TypeError, ValueError):
        if str(values.get("valid")).lower() in ("false", "0") or float(record["lon"]) == float(record["lat"]) == 0:
            record["lon"] = record["lat"] = None
    record["time"] = record["time"] or (datetime.now(UTC) if live else None)
    return record
