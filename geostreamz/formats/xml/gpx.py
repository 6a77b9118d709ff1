"""GPX: each point of a track or a route, and each waypoint, is a record."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from geostreamz.events.columns import quoted
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.files import ByteSource, Readable
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.fixed_format import FixedFormat
from geostreamz.formats.format import Decoder
from geostreamz.formats.xml.decoder import XmlDecoder
from geostreamz.formats.xml.elements import XmlElement, elements_of_log
from geostreamz.formats.xml.values import Flattener
from geostreamz.messages import Error

_KINDS = {"trkpt": "track", "rtept": "route", "wpt": "waypoint"}
_POINT = Definition(
    "gpx",
    fields={"track": "string", "kind": "string", "segment": "integer", "time": "date"}
    | dict.fromkeys(["lon", "lat", "ele"], "double")
    | {"name": "string"},
    track_id="track",
    time="time",
    geometry={"x": "lon", "y": "lat"},
)


class Gpx(FixedFormat):
    """A GPX 1.0 or 1.1 file. The track id is the name of a point's track or route, or else such as ``track 2``."""

    type: Literal["gpx"] = "gpx"
    points: Literal["all", "track", "route", "waypoint"] = "all"
    """The kind of points to read."""

    suffixes = (".gpx",)
    media_type = "application/gpx+xml"
    fixed = _POINT

    def decoder(self) -> Decoder:
        return XmlDecoder(self)

    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        def is_point(open_now: Sequence[XmlElement]) -> bool:
            if open_now[0].name != "gpx":
                raise Error(f"{path.name} is not GPX: its root is <{open_now[0].name}>. Try the format 'xml'.")
            kind = _KINDS.get(open_now[-1].name)
            return kind is not None and self.points in ("all", kind)

        return elements_of_log(source, path.name, is_point)

    def _records(self, found: list[Any], path: Readable, definition: Definition | None) -> list[Any]:
        flat = Flattener(definition)
        return [point if isinstance(point, Error) else _record(point[0], point[1], flat) for point in found]


def _record(point: XmlElement, parents: Sequence[XmlElement], flat: Flattener) -> dict[str, Any] | Error:
    kind, owner = _KINDS[point.name], [*parents, point][1]
    name = owner.find("name")
    segment = parents[-1].number if parents[-1].name == "trkseg" else None
    own: dict[str, Any] = {"track": (name and name.text) or f"{kind} {owner.number}", "kind": kind, "segment": segment}
    try:
        own |= {"lon": _degrees(point, "lon"), "lat": _degrees(point, "lat")}
    except Error as error:
        return error
    record = dict.fromkeys(_POINT.fields)
    for key, value in flat.record(point).items():
        # Makers wrap each value in elements of their own, as in extensions.TrackPointExtension.hr.
        short = key.rpartition(".")[2] if key.startswith("extensions.") else key
        record[key if short in own or record.get(short) is not None else short] = value
    return record | own


def _degrees(point: XmlElement, name: str) -> float:
    text = point.attributes.get(name)
    if not text:
        raise Error(f"the point has no {name!r}, which GPX requires.")
    try:
        # Some programs write the decimal mark of their locale. Degrees have no thousands.
        degrees = float(text.replace(",", "."))
    except ValueError:
        degrees = math.nan
    if not math.isfinite(degrees):
        raise Error(f"{name}: {quoted(text)} is not a number.")
    return degrees
