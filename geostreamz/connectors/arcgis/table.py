"""A layer as the table of `enrich`."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import PlainValidator

from geostreamz.connectors.arcgis.layer import FeatureLayer
from geostreamz.contracts.python_objects import FrameOption, as_table
from geostreamz.events.definition import Definition
from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.resources.tables import LookupResource, LookupTable


def _table_or_layer(value: Any) -> Location | FrameOption | FeatureLayer:
    if isinstance(value, FeatureLayer):
        return value.recorded()
    if not isinstance(value, Mapping):
        return as_table(value)
    # A mapping comes from a service file, and loading one opens no connection.
    if not (layer := FeatureLayer(**value)).fields:
        raise Error("list the layer's fields, as in fields: {id: string, owner: string}. Service.save records them.")
    return layer


TableOrLayer = Annotated[
    Location | FrameOption | FeatureLayer, PlainValidator(_table_or_layer, json_schema_input_type=str | FeatureLayer)
]


class LayerTable(LookupResource[FeatureLayer]):
    """A lookup table that is read from a layer. Until it connects, it has the recorded fields and no rows."""

    @property
    def label(self) -> str:
        return f"the layer {self._source.label}"

    def connect(self) -> None:
        before = self.load()
        with about(self.label):
            data, _, _ = self._source.rows(list(before.definition.fields))
            if not data.equals(before.data):
                self._lookup = LookupTable(data, before.definition, self._keys)

    def load(self) -> LookupTable:
        if self._lookup is None:
            recorded = Definition(fields=self._source.fields)
            plain = (name for name, field in recorded.fields.items() if field.type != "geometry")
            with about(self.label):
                definition = recorded.keeping([*self._keys, *(self._columns or plain)])
            self._lookup = LookupTable(definition.no_rows, definition, self._keys)
        return self._lookup

    def reload(self) -> LookupTable:
        self.connect()
        return self.load()
