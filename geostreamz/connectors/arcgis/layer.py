"""A layer as reference data: its declaration, and all its rows."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from geostreamz.connectors.arcgis.client import LayerAccess, LayerClient, service_name, with_client
from geostreamz.connectors.arcgis.description import LayerDescription
from geostreamz.connectors.arcgis.queries import LayerQuery, chunk_of
from geostreamz.contracts.secrets import revealed
from geostreamz.events.definition import READERS, Definition
from geostreamz.events.field import Field
from geostreamz.formats.decode.records import type_rows
from geostreamz.messages import Error, about
from geostreamz.options import ByName


class FeatureLayer(LayerAccess):
    """An ArcGIS layer or table, for `Flow.enrich`, `Geofences.read` and `Definition.from_feature_layer`.

    Making one opens no connection.
    """

    where: str = "1=1"
    """The rows to read, in the server's SQL."""
    fields: ByName[Field] | None = None
    """The layer's fields, as `Service.save` records them, so that a file can be checked with no connection."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, url: str, **options: Any) -> None: ...

    @property
    def label(self) -> str:
        """The name of its service."""
        return service_name(self.url)

    def definition(self) -> Definition:
        """Ask the layer for its fields and roles."""
        with about(f"the layer {self.label}"):
            return with_client(self, LayerClient.describe).definition(service_name(revealed(self.url)))

    def recorded(self) -> Self:
        """Return the layer with its `fields`, which it is asked for if need be."""
        return self if self.fields else self.copy(fields=self.definition().fields)

    def rows(self, names: Sequence[str] | None = None) -> tuple[pa.RecordBatch, Definition, LayerDescription]:
        """Read these recorded fields, or all that the layer has now. A row that cannot be read is an error."""

        async def read(client: LayerClient) -> tuple[pa.RecordBatch, Definition, LayerDescription]:
            layer = await client.describe()
            layer.need("Query")
            definition = layer.definition("layer").copy(time=None, track_id=None)
            if names is not None:
                definition = _verified({name: (self.fields or {})[name] for name in names}, definition, layer)
            columns = [name for name in definition.fields if name != definition.geometry]
            parts = [definition.no_rows]
            async for page in LayerQuery(client, layer, self.where, columns, definition.crs).pages():
                parsed = type_rows(chunk_of(page, layer, definition).raw(definition), definition)
                for refused in parsed.refused:
                    raise Error(f"the row {refused.record[:200]} cannot be read: {refused.reason}")
                parts.append(parsed.data)
            return pa.concat_batches(parts), definition, layer

        return with_client(self, read)


def _verified(recorded: Mapping[str, Field], present: Definition, layer: LayerDescription) -> Definition:
    for name, field in recorded.items():
        now = present[name if name == present.geometry else layer.find(name, "fields")]
        if now.type != field.type:
            raise Error(f"fields: {name!r} was recorded as {field.label}, but is now {now.label}. Correct that.")
    return Definition(fields=recorded, geometry=present.geometry if present.geometry in recorded else None)


def definition_of(layer: str | FeatureLayer, choices: Mapping[str, Any], access: Mapping[str, Any]) -> Definition:
    """Do the work of `Definition.from_feature_layer`."""
    found = (layer.copy(**access) if isinstance(layer, FeatureLayer) else FeatureLayer(layer, **access)).definition()
    given = {name: value for name, value in choices.items() if value is not None}
    if (crs := given.pop("crs", None)) and isinstance(found.geometry, str):
        found = found.with_fields({found.geometry: found[found.geometry].copy(crs=crs)})
    return found.copy(**given)


READERS["layer"] = definition_of
