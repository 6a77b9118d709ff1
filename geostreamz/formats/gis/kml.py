"""KML: each placemark is a record, and so is each point of a track."""

import re
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any, Literal, Self
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

import shapely

from geostreamz.events.columns import MOST_NESTING
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84, Field
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.files import Readable, longest_feature, opened
from geostreamz.formats.decode.parts import Record, in_parts
from geostreamz.formats.features import geometry_name, raw_features
from geostreamz.formats.format import BinaryDecoder, Decoder, Format, chosen_layer
from geostreamz.formats.gis.kml_shapes import shape_of, track_points
from geostreamz.messages import Error, about

_FED_AT_ONCE = 2**16
_TEXTS = {"name": "name", "description": "description", "address": "address"}
_TEXTS |= {"time": "TimeStamp/when", "begin": "TimeSpan/begin", "end": "TimeSpan/end"}
_SCHEMA_TYPES = {"int": "long", "uint": "long", "short": "long", "ushort": "long", "bool": "boolean"}
_SCHEMA_TYPES |= {"float": "double", "double": "double"}
_TEXT = Field("string")
_LINE_BREAK = re.compile(r"\s*[\r\n]\s*")


class Kml(Format):
    """The placemarks of a KML document. Styles, overlays and links are left out."""

    type: Literal["kml"] = "kml"
    layer: str | None = None
    """The folder to read. All unless set."""
    tracks: Literal["points", "lines"] | None = None
    """Whether a track gives a record for each timed point, or one line. Unless set, lines only for fences."""

    suffixes = (".kml",)
    media_type = "application/vnd.google-earth.kml+xml"
    writable = False

    def decoder(self) -> Decoder:
        return BinaryDecoder(self)

    def with_layer(self, layer: str) -> Self:
        return self.copy(layer=layer)

    def for_shapes(self) -> Self:
        return self.copy(tracks=self.tracks or "lines")

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        builder, name = _PlacemarkBuilder(), geometry_name(definition)
        with opened(path) as source, about(path.name):
            for records, texts, positions in in_parts(self._records(source.stream, builder, name)):
                raw = raw_features(records, definition, positions, texts, WGS84, path.name)
                timed = sum(time is not None for time in raw.columns.get("time", ()))
                roles = {"time": "time"} if 2 * timed > len(records) else {}
                roles |= {"track_id": "track"} if "track" in raw.columns else {}
                stated = dict.fromkeys(("name", "description", "folder", "track", "id"), _TEXT) | builder.types
                yield replace(raw, kind="text", roles=roles, stated=stated, progress=source.progress)

    def _records(self, stream: Any, builder: "_PlacemarkBuilder", geometry: str) -> Iterator[Record]:
        folders: dict[str, None] = {}
        for number, (placemark, folder) in enumerate(builder.placemarks(stream), 1):
            folders[folder] = None
            if self.layer is not None and folder.casefold() != self.layer.casefold():
                continue
            record = _values(placemark, folder)
            text = f"placemark {number}, {record['name']!r}" if "name" in record else f"placemark {number}"
            if geometry in record:
                record[f"data.{geometry}"] = record.pop(geometry)
            try:
                points = [] if self.tracks == "lines" else list(track_points(placemark))
                track = {"track": record.get("name", f"track {number}")}
                shapes = [track | values | {geometry: point} for values, point in points]
                shapes = shapes or [{geometry: shape_of(placemark)}]
            except (ValueError, shapely.errors.ShapelyError) as error:
                yield Error(f"its coordinates cannot be read: {str(error).strip().rstrip('.')}."), text
            else:
                yield from ((record | shape, text) for shape in shapes)
        if self.layer is not None:
            chosen_layer(list(filter(None, folders)), self.layer)
        if builder.has_links and not folders:
            raise Error("it only links to other files, and links are not followed. Download the linked file.")


def _as_read(text: str | None) -> str:
    """Return a text as a person reads it, without the line breaks and indents of its file."""
    return _LINE_BREAK.sub(" ", text).strip() if text else ""


def _values(placemark: Element, folder: str) -> dict[str, Any]:
    own = {"id": placemark.get("id")} | {name: _as_read(placemark.findtext(at)) for name, at in _TEXTS.items()}
    record = {name: value for name, value in own.items() if value}
    data = [(item, item.findtext("value")) for item in placemark.iterfind("ExtendedData/Data")]
    data += [(item, item.text) for item in placemark.iterfind("ExtendedData/SchemaData/SimpleData")]
    for item, text in data:
        if (name := item.get("name")) and (value := (text or "").strip()):
            record[name if record.get(name, value) == value else f"data.{name}"] = value
    return record if "folder" in record or not folder else record | {"folder": folder}


class _PlacemarkBuilder(TreeBuilder):
    """A builder of elements with no namespaces, which hands over each placemark and keeps none."""

    def __init__(self) -> None:
        super().__init__()
        self.types: dict[str, Field] = {}
        """The fields that the document's schemas declare."""
        self.has_links = False
        self._open: list[Element] = []
        self._found: list[tuple[Element, str]] = []

    def placemarks(self, stream: Any) -> Iterator[tuple[Element, str]]:
        """Yield each placemark, with the name of the nearest folder or document round it."""
        parser, held, longest = XMLParser(target=self), 0, longest_feature.get()
        block = stream.read(_FED_AT_ONCE).lstrip(b" \t\r\n")
        while True:
            try:
                parser.feed(block) if block else parser.close()
            except Error:
                raise
            except (ParseError, ValueError, LookupError) as error:
                yield from self._found
                raise Error(f"it is not KML: {error}.") from None
            yield from self._found
            held, self._found = 0 if self._found else held + len(block), []
            if held > longest:
                raise Error(f"it has a placemark longer than {longest // 2**20} MB.")
            if not block:
                return
            block = stream.read(_FED_AT_ONCE)

    def doctype(self, *_: object) -> None:
        """Refuse a document type."""
        raise Error("it has a DOCTYPE, which is refused: its entities could read files or fill memory.")

    def start(self, tag: Any, attributes: dict[Any, Any], /) -> Element:
        name = tag.rpartition("}")[2]
        if not self._open and name not in ("kml", "Document", "Folder", "Placemark"):
            raise Error("it is XML, but not KML.")
        if len(self._open) == MOST_NESTING:
            raise Error(f"its elements are nested too deeply: more than {MOST_NESTING}.")
        self._open.append(super().start(name, attributes))
        return self._open[-1]

    def end(self, tag: Any, /) -> Element:
        element = super().end(self._open.pop().tag)
        if element.tag == "Placemark":
            names = (_as_read(outer.findtext("name")) for outer in reversed(self._open))
            self._found.append((element, next(filter(None, names), "")))
        elif element.tag in ("SimpleField", "SimpleArrayField") and (name := element.get("name")):
            self.types[name] = Field(_SCHEMA_TYPES.get(element.get("type", ""), "string"))
        self.has_links |= element.tag == "NetworkLink"
        if self._open and element.tag in ("Placemark", "Folder", "Style", "StyleMap"):
            del self._open[-1][-1]
        return element
