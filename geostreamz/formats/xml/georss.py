"""GeoRSS: each item of an RSS feed, or entry of an Atom feed, is a record."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Literal

import numpy as np
import shapely

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.files import ByteSource, Readable
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.fixed_format import FixedFormat
from geostreamz.formats.format import Decoder
from geostreamz.formats.xml.decoder import XmlDecoder
from geostreamz.formats.xml.elements import XmlElement, elements_of_log
from geostreamz.formats.xml.values import Flattener
from geostreamz.messages import Error

_SOURCES = {
    "id": ("guid", "id"),
    "title": ("title",),
    "description": ("description", "summary", "content"),
    "time": ("updated", "pubDate", "published", "date"),
}
_ITEM = Definition(
    "georss",
    fields=dict.fromkeys(["id", "title", "description", "link"], "string") | {"time": "date", "geometry": "geometry"},
    track_id="id",
    time="time",
    geometry="geometry",
)
_SIMPLE = ("point", "line", "polygon", "circle", "box")
_LATITUDE_FIRST = re.compile(r".*EPSG\D.*\b(4326|4979)", re.IGNORECASE)


class GeoRss(FixedFormat):
    """An RSS or Atom feed, with places in GeoRSS Simple, GML or W3C geo. Other elements are read as `Xml` does."""

    type: Literal["georss"] = "georss"

    suffixes = (".rss", ".atom", ".georss")
    media_type = "application/rss+xml"
    fixed = _ITEM

    def decoder(self) -> Decoder:
        return XmlDecoder(self)

    def _found(self, source: ByteSource, path: Readable) -> Iterator[Record]:
        def is_item(open_now: Sequence[XmlElement]) -> bool:
            if open_now[0].name not in ("rss", "feed", "RDF", "entry", "item"):
                raise Error(f"{path.name} is not RSS or Atom: its root is <{open_now[0].name}>. Try the format 'xml'.")
            return open_now[-1].name in ("item", "entry")

        return elements_of_log(source, path.name, is_item)

    def _records(self, found: list[Any], path: Readable, definition: Definition | None) -> list[Any]:
        # With no definition an item stays as it came, so that a poll knows it when it comes again.
        needs_time = definition and definition.time == "time" and not isinstance(path, Path)
        arrival = datetime.now(UTC) if needs_time else None
        flat = Flattener(definition, (item[0] for item in found if not isinstance(item, Error)))
        return [item if isinstance(item, Error) else _record(item[0], flat, definition, arrival) for item in found]


def _record(
    item: XmlElement, flat: Flattener, definition: Definition | None, arrival: datetime | None
) -> dict[str, Any] | Error:
    # An extension may have a title of its own, so the feed's own elements come first.
    ordered = replace(item, children=sorted(item.children, key=lambda child: child.namespace != item.namespace))
    sources = {name: ordered.find(*names) for name, names in _SOURCES.items()}
    sources["link"] = next((child for child in ordered.children if _is_link(child)), None)
    texts = {name: source and "".join(source.texts).strip() for name, source in sources.items()}
    link = texts["link"] or (sources["link"] and sources["link"].attributes.get("href"))
    try:
        shape = shape_of(item)
    except Error as error:
        return error
    asked = definition.fields.keys() - _ITEM.fields.keys() if definition else ()
    used = {id(source) for source in sources.values() if source and source.name not in asked}
    others = flat.record(replace(item, children=[c for c in item.children if id(c) not in used and not is_place(c)]))
    record = dict.fromkeys(_ITEM.fields) | texts
    record |= {"id": texts["id"] or link, "link": link, "time": _time(texts["time"]) or arrival, "geometry": shape}
    return record | {f"item.{name}" if name in record else name: value for name, value in others.items()}


def _is_link(element: XmlElement) -> bool:
    return element.name == "link" and element.attributes.get("rel", "alternate") == "alternate"


def _time(text: Any) -> Any:
    """Return an RSS date as a datetime. Any other is left for its field to read."""
    with suppress(ValueError, TypeError, OverflowError):
        time = parsedate_to_datetime(text)
        # A zone that it does not know, such as CEST, must not pass for UTC.
        if time.tzinfo or not text[-1].isalpha():
            return time
    return text or None


def is_place(element: XmlElement) -> bool:
    """Tell whether a child of an item says where it is."""
    if "wgs84_pos" in element.namespace:
        return element.name in ("Point", "lat", "long", "lon", "lat_long")
    return "georss" in element.namespace and element.name in (*_SIMPLE, "where")


def shape_of(item: XmlElement) -> shapely.Geometry | None:
    """Return an item's geometry. Of several, GeoRSS counts before W3C geo, and a box comes last."""
    places = [child for child in item.children if is_place(child) and (child.text or child.children)]
    named = {place.name: place for place in reversed(places) if "georss" in place.namespace}
    geo = [inner for place in places if "georss" not in place.namespace for inner in place.children or [place]]
    try:
        if "where" in named:
            return _gml(named["where"].children[0])
        if kind := next((name for name in _SIMPLE if name in named and (name != "box" or not geo)), None):
            return _shape(kind, _vertices(named[kind].text, 3 if kind == "circle" else 2)[:, :2])
        texts = {element.name: element.text for element in geo if element.text}
        if not texts:
            return None
        return _shape(
            "point", _vertices(texts.get("lat_long") or f"{texts['lat']} {texts.get('long') or texts['lon']}")
        )
    except Error:
        raise
    except (ValueError, LookupError, AttributeError, shapely.errors.ShapelyError):
        shown = " ".join("".join(text for place in places for text in [*place.texts, " "]).split())
        raise Error(f"geometry: {shown[:80]!r} is not a GeoRSS geometry.") from None


def _vertices(text: Any, axes: int = 2) -> Any:
    """Return the positions in a text, each with its first two numbers swapped."""
    numbers = np.array(text.replace(",", " ").split(), np.float64).reshape(-1, axes)
    if not np.isfinite(numbers).all():
        raise ValueError
    return numbers[:, [1, 0, *range(2, axes)]]


def _shape(kind: str, vertices: Any) -> shapely.Geometry:
    if kind in ("point", "circle"):
        (vertex,) = vertices
        return shapely.Point(vertex)
    if kind != "box":
        return shapely.LineString(vertices) if kind == "line" else shapely.Polygon(vertices)
    (west, south), (east, north) = vertices[:, :2]
    if west <= east:
        return shapely.box(west, south, east, north)
    return shapely.MultiPolygon([shapely.box(west, south, 180, north), shapely.box(-180, south, east, north)])


def _gml(shape: XmlElement) -> shapely.Geometry:
    crs = shape.attributes.get("srsName", "EPSG:4326")
    longitude_first = crs.endswith("CRS84")
    if not longitude_first and not _LATITUDE_FIRST.fullmatch(crs):
        raise Error(f"geometry: it is in the CRS {crs[:80]!r}, and GeoRSS is read in WGS 84 only.")

    def vertices(element: XmlElement) -> Any:
        if element.children:
            return np.concatenate([vertices(child) for child in element.children if child.name != "radius"])
        if element.name not in ("pos", "posList", "lowerCorner", "upperCorner"):
            raise ValueError
        usual = 3 if crs.endswith("4979") else 2
        usual = usual if element.name == "posList" else len((element.text or "").split())
        axes = int(element.attributes.get("srsDimension") or shape.attributes.get("srsDimension") or usual)
        if axes not in (2, 3):
            raise ValueError
        found = _vertices(element.text, axes)
        return found[:, [1, 0, *range(2, axes)]] if longitude_first else found

    if shape.name == "Polygon":
        shell, *holes = sorted(shape.children, key=lambda ring: ring.name != "exterior")
        return shapely.Polygon(vertices(shell), [vertices(hole) for hole in holes])
    kinds = {"Point": "point", "CircleByCenterPoint": "point", "LineString": "line", "Envelope": "box"}
    return _shape(kinds[shape.name], vertices(shape))
