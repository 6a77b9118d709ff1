"""The formats by name and by suffix."""

from collections.abc import Mapping
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from geostreamz.formats.csv.format import Csv, Tsv
from geostreamz.formats.csv.simulator import Simulator
from geostreamz.formats.decode.files import suffixes_of
from geostreamz.formats.esri.format import EsriJson
from geostreamz.formats.format import Format
from geostreamz.formats.geojson import GeoJson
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
from geostreamz.messages import Error, suggest

_MODELS = Csv, Tsv, Json, JsonLines, GeoJson, EsriJson, Parquet, Simulator, Xml, GeoRss, Gpx, GtfsRealtime, Nmea
_PRESETS = OsmAnd, OwnTracks, Sbs, AircraftJson, CursorOnTarget, Cap, Gbfs, GbfsStations
FORMATS: Mapping[str, type[Format]] = {model.model_fields["type"].default: model for model in (*_MODELS, *_PRESETS)}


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


_Spelt = reduce(or_, [*FORMATS.values(), str])
AnyFormat = Annotated[SerializeAsAny[Format], BeforeValidator(as_format, json_schema_input_type=_Spelt)]
"""An option that takes a `Format`, its name, or a dict with ``type``."""


def format_for(path: Path, declared: Format | None) -> Format:
    """Return the declared format, or else the one that the file's suffix tells."""
    if declared is not None:
        return declared
    suffix, _ = suffixes_of(path)
    for model in FORMATS.values():
        if suffix in model.suffixes:
            return model.model_validate({})
    raise Error(f"the name {path.name!r} does not tell its format. Set 'format' to one of: {', '.join(FORMATS)}.")
