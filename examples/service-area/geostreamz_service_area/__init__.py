"""A geostreamz step that gives each event a drive-time polygon."""

from geostreamz_service_area.step import ServiceArea

__all__ = ["ServiceArea"]
