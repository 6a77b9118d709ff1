"""Notebook widgets for geostreamz."""

from geostreamz_widgets.dashboard import Dashboard
from geostreamz_widgets.definition_editor import DefinitionEditor
from geostreamz_widgets.designer import Designer
from geostreamz_widgets.field_mapper import FieldMapper
from geostreamz_widgets.generator_panel import GeneratorPanel
from geostreamz_widgets.geofence_editor import GeofenceEditor
from geostreamz_widgets.live_map import LiveMap
from geostreamz_widgets.throughput import Throughput

__all__ = [
    "Dashboard",
    "DefinitionEditor",
    "Designer",
    "FieldMapper",
    "GeneratorPanel",
    "GeofenceEditor",
    "LiveMap",
    "Throughput",
]
