"""Notebook widgets for geostreamz."""

from geostreamz_widgets.dashboard.throughput import Throughput
from geostreamz_widgets.dashboard.widget import Dashboard
from geostreamz_widgets.designer.widget import Designer
from geostreamz_widgets.editors.definition.editor import DefinitionEditor
from geostreamz_widgets.editors.field_mapper.mapper import FieldMapper
from geostreamz_widgets.editors.generator.editor import GeneratorPanel
from geostreamz_widgets.editors.geofence.editor import GeofenceEditor
from geostreamz_widgets.map.live_map import LiveMap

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
