"""The tutorials' data: ships in New York Harbor, and ploughs and buses in Helsinki. README.md has the credits."""

from pathlib import Path

__all__ = [
    "AIS",
    "BUSES",
    "GEOEVENT_EXPORT",
    "PLOUGHS",
    "SERVICE",
    "SHORELINE",
    "STREETS",
    "TIMETABLE",
    "VESSEL_TYPES",
    "ZONES",
]

_FOLDER = Path(__file__).parent

AIS = _FOLDER / "ais.csv.gz"
"""Ships' position reports, from NOAA and the US Coast Guard."""
ZONES = _FOLDER / "zones.geojson"
"""Harbor zones, with a name and a category. They are illustrative, and not for navigation."""
VESSEL_TYPES = _FOLDER / "vessel_types.csv"
"""A class and a description for each value of the reports' ``VesselType``."""
SHORELINE = _FOLDER / "shoreline.geojson"
"""The five boroughs, simplified, from the NYC Department of City Planning."""
SERVICE = _FOLDER / "harbor.yaml"
"""A service file that runs the reports through the zones."""
GEOEVENT_EXPORT = _FOLDER / "geoevent_export.xml"
"""A made-up GeoEvent Server export: two services over the reports, one of them with a custom processor."""
STREETS = _FOLDER / "helsinki.osm.pbf"
"""The streets of central Helsinki, © OpenStreetMap contributors."""
PLOUGHS = _FOLDER / "ploughs.csv.gz"
"""A made-up morning of three snowploughs on those streets."""
TIMETABLE = _FOLDER / "timetable.zip"
"""A made-up GTFS timetable of two bus routes on them."""
BUSES = _FOLDER / "buses.csv.gz"
"""Made-up positions of the buses that run it."""
