"""GPX: each point of a track or a route, and each waypoint, is a record."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import are_finite, quoted
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.files import ByteSource, Readable
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.fixed_format import FixedFormat, raw_fixed
from geostreamz.formats.format import Decoder
from geostreamz.formats.xml.decoder import XmlDecoder
from geostreamz.formats.xml.elements import Found, InBulk, XmlElement, elements_of_log
from geostreamz.formats.xml.runs import ElementRun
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
        return self._points(source, path, None)

    def _found_in_bulk(
        self, source: ByteSource, path: Readable, definition: Definition
    ) -> Iterator[Record | RawColumns]:
        return self._points(source, path, partial(_in_bulk, definition))

    def _points(self, source: ByteSource, path: Readable, in_bulk: InBulk | None) -> Iterator[Any]:
        def is_point(open_now: Sequence[XmlElement]) -> bool:
            if open_now[0].name != "gpx":
                raise Error(f"{path.name} is not GPX: its root is <{open_now[0].name}>. Try the format 'xml'.")
            kind = _KINDS.get(open_now[-1].name)
            return kind is not None and self.points in ("all", kind)

        return elements_of_log(source, path.name, is_point, in_bulk)

    def _records(self, found: list[Any], path: Readable, definition: Definition | None) -> list[Any]:
        flat = Flattener(definition)
        return [point if isinstance(point, Error) else _record(point[0], point[1], flat, _degrees) for point in found]


def _in_bulk(definition: Definition, shapes: list[Found], run: ElementRun) -> RawColumns | None:
    """Read a run of the points of a track or a route, if all have plain numbers for their degrees."""
    if not {"lon", "lat"} <= definition.fields.keys() or len(shapes[0][1]) < 2:
        return None
    flat = Flattener(definition)
    records = [_record(*shape, flat, lambda point, name: point.attributes.get(name)) for shape in shapes]
    raw = run.filled(raw_fixed(records, _POINT, definition, np.arange(len(shapes)), [""] * len(shapes)))
    with suppress(pa.ArrowInvalid):
        degrees = {name: pc.cast(raw.columns[name], pa.float64()) for name in ("lon", "lat")} if raw else {}
        if raw and all(not column.null_count and are_finite(column) for column in degrees.values()):
            return replace(raw, columns={**raw.columns, **degrees})
    return None


def _record(
    point: XmlElement, parents: Sequence[XmlElement], flat: Flattener, degrees: Callable[[XmlElement, str], Any]
) -> dict[str, Any] | Error:
    kind, owner = _KINDS[point.name], [*parents, point][1]
    name = owner.find("name")
    segment = parents[-1].number if parents[-1].name == "trkseg" else None
    own: dict[str, Any] = {"track": (name and name.text) or f"{kind} {owner.number}", "kind": kind, "segment": segment}
    try:
        own |= {"lon": degrees(point, "lon"), "lat": degrees(point, "lat")}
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
