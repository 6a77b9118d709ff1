"""The formats by name and by suffix, and the zip, which may hold any of them."""

from collections.abc import Collection, Generator, Mapping
from contextlib import suppress
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, SerializeAsAny

from geostreamz.events.definition import Definition
from geostreamz.formats.csv.format import Csv, Tsv
from geostreamz.formats.csv.simulator import Simulator
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.files import Readable, opened, suffixes_of
from geostreamz.formats.decode.unpacking import TemporaryCopy, data_sets_in, unzipped
from geostreamz.formats.esri.format import EsriJson
from geostreamz.formats.excel.format import Excel
from geostreamz.formats.format import BinaryDecoder, Decoder, Format, chosen_layer
from geostreamz.formats.geojson import GeoJson
from geostreamz.formats.gis.kml import Kml
from geostreamz.formats.gis.layers import FileGeodatabase, FlatGeobuf, GeoPackage, Shapefile
from geostreamz.formats.gis.osm import OpenStreetMap
from geostreamz.formats.gtfs_realtime import GtfsRealtime
from geostreamz.formats.json.format import Json
from geostreamz.formats.json.lines import JsonLines
from geostreamz.formats.nmea.format import Nmea
from geostreamz.formats.parquet import Parquet
from geostreamz.formats.presets.aircraft_json import AircraftJson
from geostreamz.formats.presets.cap import Cap
from geostreamz.formats.presets.cot import CursorOnTarget
from geostreamz.formats.presets.gbfs import Gbfs, GbfsStations
from geostreamz.formats.presets.osmand import OsmAnd
from geostreamz.formats.presets.owntracks import OwnTracks
from geostreamz.formats.presets.sbs import Sbs
from geostreamz.formats.xml.format import Xml
from geostreamz.formats.xml.georss import GeoRss
from geostreamz.formats.xml.gpx import Gpx
from geostreamz.messages import Error, about, suggest


def as_format(value: Any) -> Format:
    """Return the format that a `Format`, a name, or a dict with ``type`` stands for."""
    if isinstance(value, Format):
        return value
    options = dict(value) if isinstance(value, Mapping) else {"type": value}
    if "type" not in options:
        raise Error(f"a format needs a 'type'. Choose from: {', '.join(FORMATS)}.")
    name = str(options.pop("type")).lower()
    if name not in FORMATS:
        raise Error(f"{name!r} is not a format. {suggest(name, FORMATS)}")
    return FORMATS[name](**options)


class Zip(Format):
    """A file in a zip. It is first unpacked to a temporary folder."""

    type: Literal["zip"] = "zip"
    file: str | None = None
    """The file's name, with or without its suffix and folders. Unless set, the only one that can be read."""
    format: Annotated[SerializeAsAny[Format], BeforeValidator(as_format, json_schema_input_type=str | dict)] | None = (
        None
    )
    """That file's format. Told from its suffix unless set."""

    suffixes = (".zip", ".kmz")
    media_type = "application/zip"
    writable = False

    def decoder(self) -> Decoder:
        return BinaryDecoder(self)

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        return self.scan_only(path, definition, None)

    def scan_only(self, path: Readable, definition: Definition | None, only: str | None) -> Generator[RawColumns]:
        copy, format = self.unpacked(path)
        with about(path.name):
            yield from format.scan_only(copy.path, definition, only)

    def settled(self, path: Readable, names: Collection[str] = ()) -> Self:
        copy, format = self.unpacked(path)
        return self if (found := format.settled(copy.path, names)) == format else self.copy(format=found)

    def looking_for(self, path: Readable, names: Collection[str]) -> Self:
        copy, format = self.unpacked(path)
        return self if (found := format.looking_for(copy.path, names)) == format else self.copy(format=found)

    def unpacked(self, path: Readable, layer: str | None = None) -> tuple[TemporaryCopy, Format]:
        """Return the file, and its format. A `layer` chooses among several files, or else within the only one."""
        members, layer = data_sets_in(path), layer or getattr(self.format, "layer", None)
        formats = [self.format] if self.format else FORMATS.values()
        suffixes = {suffix for format in formats for suffix in format.suffixes} - set(self.suffixes)
        readable = [member for member in members if suffixes_of(Path(member.name))[0] in suffixes]
        # Such files beside others are likely to be descriptions of them.
        data = [member for member in readable if member.suffix.lower() not in (".json", ".xml", ".txt")]
        shapes = [member for member in data if member.suffix.lower() not in (".csv", *Excel.suffixes)]
        choices = members if self.file else shapes or data or readable or (members if self.format else [])
        named = {member.stem: member for member in choices}
        named = named if len(named) == len(choices) else {str(member): member for member in choices}
        with about(path.name):
            if self.file:
                named = {member.stem: member for member in readable} | {member.name: member for member in members}
                named |= {str(member): member for member in members}
                member = named[chosen_layer(list(named), self.file, "file")]
            elif len(choices) == 1:
                member = choices[0]
            else:
                option = "layer" if shapes else "file"
                member, layer = named[chosen_layer(list(named), layer, option)], None
        copy = unzipped(path, member)
        format = self.format or format_for(copy.path, None)
        return copy, format.with_layer(layer) if layer else format


_MODELS: tuple[type[Format], ...] = (
    *(Csv, Tsv, Json, JsonLines, GeoJson, EsriJson, Parquet, Simulator, Excel, Zip),
    *(GeoPackage, Shapefile, FlatGeobuf, FileGeodatabase, Kml, OpenStreetMap),
    *(Xml, GeoRss, Gpx, GtfsRealtime, Nmea),
    *(OsmAnd, OwnTracks, Sbs, AircraftJson, CursorOnTarget, Cap, Gbfs, GbfsStations),
)
FORMATS: Mapping[str, type[Format]] = {model.model_fields["type"].default: model for model in _MODELS}
_Spelt = reduce(or_, [*FORMATS.values(), str])
AnyFormat = Annotated[SerializeAsAny[Format], BeforeValidator(as_format, json_schema_input_type=_Spelt)]
"""An option that takes a `Format`, its name, or a dict with ``type``."""
_BY_SUFFIX = {suffix: model for model in reversed(_MODELS) for suffix in model.suffixes}
_SAY_LITTLE = (".txt", ".csv", ".json", ".xml")
_START = 4096


def format_for(path: Path, declared: Format | None) -> Format:
    """Return the declared format, or else the one that the file's suffix tells, or failing that its first bytes."""
    suffix, _ = suffixes_of(path)
    if declared is not None:
        return Zip(format=declared) if suffix in Zip.suffixes and not isinstance(declared, Zip) else declared
    model = _BY_SUFFIX.get(suffix)
    if model is None or suffix in _SAY_LITTLE:
        with suppress(Error), opened(path) as source:  # an output's file is not there yet
            start = source.stream.read(_START)
            model = next((other for other in _MODELS if other.recognises(start)), model)
    if model is None:
        raise Error(f"the name {path.name!r} does not tell its format. Set 'format' to one of: {', '.join(FORMATS)}.")
    return model.model_validate({})
