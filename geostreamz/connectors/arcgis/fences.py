"""A layer as geofences."""

import threading
from typing import Any

import pyarrow as pa

from geostreamz.connectors.arcgis.client import service_name
from geostreamz.connectors.arcgis.layer import FeatureLayer
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.secrets import revealed
from geostreamz.events.convert.geometries import as_shapes
from geostreamz.events.definition import Definition
from geostreamz.geo.fences.attributes import as_column
from geostreamz.geo.fences.features import Features
from geostreamz.geo.fences.geofences import Geofences, read_fences
from geostreamz.messages import Error, about

FENCE_OPTIONS = ("name", "category", "active_from", "active_until", "refresh")


class FenceLayer(FeatureLayer):
    """A layer of fences. This is an entry with a ``url`` under ``geofences:`` in a service file."""

    name: str | None = None
    """The field of fence names. Unless set, the field called name, or else the object id."""
    category: str | None = None
    """The field of categories. Unless set, every fence's category is the service's name."""
    active_from: str | None = None
    """The field of times at which fences become active. Unless set, a field of that name."""
    active_until: str | None = None
    """The field of times at which they cease to be. Unless set, a field of that name."""
    refresh: Duration | None = None
    """How often a running service reads the layer again. Never unless set."""

    def declare(self) -> Geofences:
        """Return no fences, with the recorded fields. They are read when a service starts."""
        if self.fields:
            definition = Definition(fields=self.fields)
            fences = self.fences_of(definition.no_rows, definition, self.name, self.label)
        else:
            fences = Geofences(label=self.label)
        fences.origin, fences.followed = self, LayerSync(self)
        return fences

    def load(self) -> Geofences:
        """Read the layer as it is now."""
        fences = self.declare()
        fences.followed.catch_up(fences)
        return fences

    def fences_of(self, data: pa.RecordBatch, definition: Definition, name: str | None, label: str) -> Geofences:
        """Return rows as fences."""
        shapes = next((column for column, field in definition.fields.items() if field.type == "geometry"), None)
        if shapes is None:
            raise Error("it has no geometry, so there are no fences.")
        columns = {column: as_column(data[column]) for column in definition.fields if column != shapes}
        features = Features(as_shapes(data[shapes]), columns, definition[shapes].crs)
        roles = self.model_dump(include={"category", "active_from", "active_until"})
        return Geofences(features, name=name, label=label, **roles)


@read_fences.register
def _read_layer(layer: FeatureLayer, **options: Any) -> Geofences:
    return FenceLayer(**{name: getattr(layer, name) for name in layer.model_fields_set} | options).load()


class LayerSync:
    """The link that keeps fences in step with a layer. Several steps may share it, so a lock guards each reading."""

    def __init__(self, source: FenceLayer) -> None:
        self.source, self.refresh = source, source.refresh
        self._data: pa.RecordBatch | None = None
        self._lock = threading.Lock()

    def connect(self, fences: Geofences) -> None:
        """Read the layer, unless that has been done."""
        if self._data is None:
            self.catch_up(fences)

    def catch_up(self, fences: Geofences) -> None:
        """Replace `fences` with those of the layer, if that has changed."""
        source = self.source
        with self._lock, about(f"the layer {source.label}"):
            data, definition, layer = source.rows(list(source.fields) if source.fields else None)
            if self._data is not None and data.equals(self._data):
                return
            # Row numbers, which name the fences of a file, would shift when a row is deleted.
            name = source.name or next(
                (column for column in definition.fields if column.lower() == "name"), layer.object_id
            )
            fences.replace(source.fences_of(data, definition, name, service_name(revealed(source.url))))
            fences.origin = self.source = source.copy(fields=definition.fields, name=name)
            self._data = data
