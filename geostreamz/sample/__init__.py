"""An hour of ships in New York Harbor, and what the tutorials use with it. README.md has the credits."""

from pathlib import Path

__all__ = ["AIS", "GEOEVENT_EXPORT", "SERVICE", "SHORELINE", "VESSEL_TYPES", "ZONES"]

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
