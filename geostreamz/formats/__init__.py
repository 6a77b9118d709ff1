"""The ways in which records are kept in files. A file's suffix chooses one unless you name it."""

from geostreamz.formats.csv.format import Csv, Tsv
from geostreamz.formats.csv.simulator import Simulator
from geostreamz.formats.esri.format import EsriJson
from geostreamz.formats.excel.format import Excel
from geostreamz.formats.format import Format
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
from geostreamz.formats.registry import Zip, as_format
from geostreamz.formats.specimen import Specimen, Trial
from geostreamz.formats.xml.format import Xml
from geostreamz.formats.xml.georss import GeoRss
from geostreamz.formats.xml.gpx import Gpx

__all__ = [
    "AircraftJson",
    "Cap",
    "Csv",
    "CursorOnTarget",
    "EsriJson",
    "Excel",
    "FileGeodatabase",
    "FlatGeobuf",
    "Format",
    "Gbfs",
    "GbfsStations",
    "GeoJson",
    "GeoPackage",
    "GeoRss",
    "Gpx",
    "GtfsRealtime",
    "Json",
    "JsonLines",
    "Kml",
    "Nmea",
    "OpenStreetMap",
    "OsmAnd",
    "OwnTracks",
    "Parquet",
    "Sbs",
    "Shapefile",
    "Simulator",
    "Specimen",
    "Trial",
    "Tsv",
    "Xml",
    "Zip",
    "as_format",
]
