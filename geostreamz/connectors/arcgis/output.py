"""The declaration of the feature layer output."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import model_validator

from geostreamz.connectors.arcgis.access import LayerAccess, service_name
from geostreamz.connectors.arcgis.writer import LayerWriter
from geostreamz.contracts.output import Sender, UpstreamInfo, Writer, WriterContext
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES
from geostreamz.messages import Error, about
from geostreamz.options import Holds


class FeatureLayer(LayerAccess, Sender):
    """Add a row to an ArcGIS feature layer for each event, or keep one row for each key up to date."""

    type: Literal["feature_layer"] = "feature_layer"
    key: Annotated[str | None, Holds.FIELD] = None
    """Update the row that has this field's value, and add one if none has. Unless set, every event adds a row."""
    update_only: bool = False
    """Reject an event whose key no row has."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, url: str, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.update_only and not self.key:
            raise Error("'update_only' needs a 'key'.")
        return self

    @property
    def hint(self) -> str:
        return service_name(self.url)

    @property
    def destination(self) -> str:
        return self.url.rstrip("/")

    @property
    def most_rows(self) -> int:
        return 500

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        with about("key"):
            if definition and self.key and definition[self.key].label not in ("string", *NUMBER_TYPES):
                raise Error(f"{self.key!r} is a {definition[self.key].label}. It should be text or a number.")

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        return LayerWriter(self, context)
