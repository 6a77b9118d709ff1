"""A layer as the table of `enrich`."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any

from pydantic import PlainValidator

from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.graph.held import HeldFrame, as_table
from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.resources.arcgis.layer import FeatureLayer
from geostreamz.resources.tables import Lookup, LookupResource


def _table_or_layer(value: Any) -> Location | HeldFrame | FeatureLayer:
    if isinstance(value, FeatureLayer):
        return value.recorded()
    if not isinstance(value, Mapping):
        return as_table(value)
    # A mapping comes from a service file, and loading one opens no connection.
    if not (layer := FeatureLayer(**value)).fields:
        raise Error("list the layer's fields, as in fields: {id: string, owner: string}. Service.save records them.")
    return layer


TableOrLayer = Annotated[
    Location | HeldFrame | FeatureLayer, PlainValidator(_table_or_layer, json_schema_input_type=str | FeatureLayer)
]


class LayerTable(LookupResource):
    """Has the recorded fields and no rows, until it connects."""

    _lookup: Lookup

    def __init__(
        self,
        layer: FeatureLayer,
        *,
        key: str,
        columns: Sequence[str] | None,
        event_key: Field,
        refresh: timedelta | None,
    ) -> None:
        self.refresh = refresh
        self._layer, self._key, self._event_key = layer, key, event_key
        recorded = Definition(fields=layer.fields)
        plain = (name for name, field in recorded.fields.items() if field.type != "geometry")
        with about(f"the layer {layer.label}"):
            self._definition = recorded.keeping([key, *(columns or plain)])
        self._lookup = Lookup(self._definition.no_rows, self._definition, key, event_key)

    @property
    def label(self) -> str:
        return f"the layer {self._layer.label}"

    def connect(self) -> None:
        with about(f"the layer {self._layer.label}"):
            data, _, _ = self._layer.rows(list(self._definition.fields))
            if not data.equals(self._lookup.data):
                self._lookup = Lookup(data, self._definition, self._key, self._event_key)

    def load(self) -> Lookup:
        return self._lookup

    def reload(self) -> Lookup:
        self.connect()
        return self._lookup
