"""The configuration exports of ArcGIS GeoEvent Server."""

from geostreamz.tools.importers.geoevent.importing import import_geoevent
from geostreamz.tools.importers.geoevent.report import ImportReport

__all__ = ["ImportReport", "import_geoevent"]
