"""GeoRSS: each item of an RSS feed, or entry of an Atom feed, is a record."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, Literal

from geostreamz.events.definition import Definition
from geostreamz.formats.decode.files import ByteSource, Readable
from geostreamz.formats.decode.parts import Record
from geostreamz.formats.decoder import Decoder
from geostreamz.formats.fixed_format import FixedFormat
from geostreamz.formats.xml.decoder import XmlDecoder
from geostreamz.formats.xml.elements import XmlElement, elements
from geostreamz.formats.xml.georss_geometry import is_place, shape_of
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


class GeoRss(FixedFormat):
    """RSS or Atom, with places in GeoRSS Simple, GML or W3C geo. An item's other elements are read as `Xml` does."""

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

        return elements(source, path.name, is_item)

    def _records(self, found: list[Any], path: Readable, definition: Definition | None) -> list[Any]:
        # With no definition an item stays as it came, so that a poll knows it when it comes again.
        needs_time = definition and definition.time == "time" and not isinstance(path, Path)
        arrival = datetime.now(UTC) if needs_time else None
        flat = Flattener(definition, (item for item, _ in found))
        return [_record(item, flat, definition, arrival) for item, _ in found]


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
