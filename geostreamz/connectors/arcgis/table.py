"""A layer as the table of `enrich`."""

from collections.abc import Mapping

import pyarrow as pa

from geostreamz.connectors.arcgis.layer import FeatureLayer
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.resources.remote_tables import RemoteTable


class LayerTable(RemoteTable[FeatureLayer]):
    """A lookup table that is read from a layer."""

    kind, adds_geometry = "layer", False

    def find_fields(self) -> Mapping[str, Field]:
        return self._source.recorded().fields or {}

    def read(self, definition: Definition) -> pa.RecordBatch:
        return self._source.copy(fields=definition.fields).rows(list(definition.fields))[0]
