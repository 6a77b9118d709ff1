"""A layer as geofences."""

from typing import Any, Self

import pyarrow as pa

from geostreamz.connectors.arcgis.client import service_name
from geostreamz.connectors.arcgis.layer import FeatureLayer
from geostreamz.contracts.secrets import revealed
from geostreamz.events.convert.geometries import as_shapes
from geostreamz.events.definition import Definition
from geostreamz.geo.fences.attributes import as_column
from geostreamz.geo.fences.features import Features
from geostreamz.geo.fences.geofences import Geofences, read_fences
from geostreamz.messages import Error, about
from geostreamz.resources.fence_sources import ROLES, FenceSource


class FenceLayer(FenceSource, FeatureLayer):
    """A layer of fences. This is an entry with a ``url`` under ``geofences:`` in a service file."""

    name: str | None = None
    """The field of fence names. Unless set, the field called name, or else the object id."""
    category: str | None = None
    """The field of categories. Unless set, every fence's category is the service's name."""

    def read(self, known: object) -> tuple[object, Geofences, Self] | None:
        with about(f"the layer {self.label}"):
            data, definition, layer = self.rows(list(self.fields) if self.fields else None)
            if known is not None and data.equals(known):
                return None
            # Row numbers, which name the fences of a file, would shift when a row is deleted.
            name = self.name or next((name for name in definition.fields if name.lower() == "name"), layer.object_id)
            source = self.copy(fields=definition.fields, name=name)
            return data, source.fences_of(data, definition, service_name(revealed(self.url))), source

    def no_fences(self) -> Geofences:
        definition = Definition(fields=self.fields)
        return self.fences_of(definition.no_rows, definition, self.label)

    def fences_of(self, data: pa.RecordBatch, definition: Definition, label: str) -> Geofences:
        """Return rows as fences."""
        shapes = next((column for column, field in definition.fields.items() if field.type == "geometry"), None)
        if shapes is None:
            raise Error("it has no geometry, so there are no fences.")
        columns = {column: as_column(data[column]) for column in definition.fields if column != shapes}
        features = Features(as_shapes(data[shapes]), columns, definition[shapes].crs)
        return Geofences(features, label=label, **self.model_dump(include=ROLES))


@read_fences.register
def _read_layer(layer: FeatureLayer, **options: Any) -> Geofences:
    return FenceLayer(**{name: getattr(layer, name) for name in layer.model_fields_set} | options).load()
