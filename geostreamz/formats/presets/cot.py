"""Cursor-on-Target: each event is a record."""

import re
from contextlib import suppress
from typing import Any, ClassVar, Literal

from geostreamz.events.definition import Definition
from geostreamz.formats.presets.xml_preset import XmlPreset
from geostreamz.formats.xml.elements import XmlElement
from geostreamz.messages import Error

_EVENT = Definition(
    "cot",
    fields={"uid": "string", "time": "date"}
    | dict.fromkeys(["lon", "lat", "hae", "ce", "le", "speed", "course"], "double")
    | {"type": "string", "how": "string", "start": "date", "stale": "date"}
    | dict.fromkeys(["callsign", "team", "remarks"], "string"),
    track_id="uid",
    time="time",
    geometry={"x": "lon", "y": "lat"},
)
_UNKNOWN = 9_999_999
_CONTROL = "t-x-"  # pings, receipts and the like, whose point says nothing
_ATTRIBUTE = re.compile(rb"([\w:]+)\s*=")


class CursorOnTarget(XmlPreset):
    """The Cursor-on-Target events that TAK clients and servers send as XML. Control messages are not records."""

    type: Literal["cot"] = "cot"

    suffixes = (".cot",)
    fixed = _EVENT
    element = "event"
    sources: ClassVar[dict[str, str]] = {
        **{name: f"point.{name}" for name in ("hae", "ce", "le")},
        **{name: f"detail.track.{name}" for name in ("speed", "course")},
        "callsign": "detail.contact.callsign",
        "team": "detail.__group.name",
        "remarks": "detail.remarks",
    }

    @classmethod
    def recognises(cls, start: bytes) -> bool:
        tags = cls._first_tags(start)
        names = set(_ATTRIBUTE.findall(tags[0][1])) if tags else set()
        return {b"uid", b"time"} <= names and (b"stale" in names or any(name == b"point" for name, _ in tags))

    def _is_wanted(self, element: XmlElement) -> bool:
        return not element.attributes.get("type", "").startswith(_CONTROL)

    def _worked_out(self, element: XmlElement, values: dict[str, Any]) -> dict[str, Any]:
        point = element.find("point")
        lon, lat = (point.attributes.get(axis) if point else None for axis in ("lon", "lat"))
        if not (values["uid"] and lon and lat):
            raise Error("the event needs a 'uid', and a point with 'lat' and 'lon'.")
        unknown = {name: None for name in ("hae", "ce", "le", "speed", "course") if _is(values[name], _UNKNOWN)}
        # The point is required, so a device with no fix says 0, 0.
        return unknown | ({"lon": None, "lat": None} if _is(lon, 0) and _is(lat, 0) else {"lon": lon, "lat": lat})


def _is(text: Any, number: int) -> bool:
    with suppress(TypeError, ValueError):
        return float(text) == number
    return False
