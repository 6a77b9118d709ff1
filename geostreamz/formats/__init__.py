"""The ways in which records are kept in files. A file's suffix chooses one unless you name it."""

from geostreamz.formats.csv import Csv, Tsv
from geostreamz.formats.esri_json import EsriJson
from geostreamz.formats.format import Format
from geostreamz.formats.geojson import GeoJson
from geostreamz.formats.georss import GeoRss
from geostreamz.formats.gpx import Gpx
from geostreamz.formats.gtfs_realtime import GtfsRealtime
from geostreamz.formats.json import Json
from geostreamz.formats.json_lines import JsonLines
from geostreamz.formats.nmea import Nmea
from geostreamz.formats.parquet import Parquet
from geostreamz.formats.registry import as_format
from geostreamz.formats.simulator import Simulator
from geostreamz.formats.specimen import Specimen, Trial
from geostreamz.formats.xml import Xml

__all__ = [
    "Csv",
    "EsriJson",
    "Format",
    "GeoJson",
    "GeoRss",
    "Gpx",
    "GtfsRealtime",
    "Json",
    "JsonLines",
    "Nmea",
    "Parquet",
    "Simulator",
    "Specimen",
    "Trial",
    "Tsv",
    "Xml",
    "as_format",
]
