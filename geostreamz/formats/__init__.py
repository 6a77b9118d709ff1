"""The ways in which records are kept in files. A file's suffix chooses one unless you name it."""

from geostreamz.formats.csv import Csv, Tsv
from geostreamz.formats.esri_json import EsriJson
from geostreamz.formats.format import Format
from geostreamz.formats.geojson import GeoJson
from geostreamz.formats.json import Json
from geostreamz.formats.json_lines import JsonLines
from geostreamz.formats.parquet import Parquet
from geostreamz.formats.registry import as_format
from geostreamz.formats.specimen import Specimen, Trial

__all__ = [
    "Csv",
    "EsriJson",
    "Format",
    "GeoJson",
    "Json",
    "JsonLines",
    "Parquet",
    "Specimen",
    "Trial",
    "Tsv",
    "as_format",
]
