"""Poll an ArcGIS layer."""

import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from geostreamz.connectors.arcgis.client import LayerAccess, LayerClient, client_for, service_name
from geostreamz.connectors.arcgis.description import GEOMETRY, LayerDescription, unsuitable_layer
from geostreamz.connectors.arcgis.queries import LayerQuery, chunk_of
from geostreamz.connectors.base.bookmark import Bookmark
from geostreamz.connectors.base.changes import ChangeDetector, SeenRecords, SnapshotInput
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.base.polling_input import PollOnce
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.python_objects import Names
from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.messages import Error

_FURTHEST_WEST = 12 * 3600  # seconds by which a time zone can be behind UTC


class FeatureLayer(LayerAccess, SnapshotInput):
    """The rows of an ArcGIS layer, and then those that are new or have changed."""

    access_options = SnapshotInput.access_options | {"client_id", "client_secret"}

    type: Literal["feature_layer"] = "feature_layer"
    where: str = "1=1"
    """The rows to read, in the server's SQL."""
    fields: Names | None = None
    """The fields to ask for, besides the object id and the geometry. All unless set."""
    incremental: str | None = None
    """Ask only for later rows: by ``id``, or by the date field of this name. Unless set, each poll reads them all."""
    overlap: Duration = timedelta(minutes=1)
    """By a date field: how much older than the newest row a row may be when it appears."""
    key: Names = ()
    """For a snapshot, the fields that tell a row from the others. The object id unless set."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, url: str, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.snapshot and self.incremental:
            raise Error("a snapshot reads the whole layer. Give 'snapshot' or 'incremental', not both.")
        if self.key and not self.snapshot:
            raise Error("'key' is for a snapshot. Set 'snapshot', or leave 'key' out.")
        return self

    @property
    def hint(self) -> str:
        return service_name(self.url)

    async def prepare(self, reception: Reception) -> PollOnce:
        return LayerPoller(self, await reception.exits.enter_async_context(client_for(self)), reception).poll


@dataclass
class LayerPosition:
    """The position of a feature layer input."""

    after: int | None = None
    """The last object id that was handed over."""
    since: float | None = None
    """Rows from this time on are asked for, in seconds since 1970. Those among them that are `seen` are not sent."""
    newest: float | None = None
    """The time of the newest row when `since` was set."""
    seen: SeenRecords = field(default_factory=SeenRecords)


class LayerPoller:
    """The poller of a feature layer input."""

    def __init__(self, source: FeatureLayer, client: LayerClient, reception: Reception) -> None:
        self._bookmark = Bookmark(reception, lambda: vars(self.position) | {"seen": vars(self.position.seen)})
        saved = self._bookmark.last()
        self.position: LayerPosition = (
            LayerPosition(**saved | {"seen": SeenRecords(**saved["seen"])}) if saved else LayerPosition()
        )
        self._source, self._client, self._reception = source, client, reception
        self._changes = ChangeDetector(source, reception, self._bookmark, self.position.seen)
        self._layer: LayerDescription | None = None

    async def poll(self) -> None:
        with self._bookmark:
            await self._poll()

    async def _poll(self) -> None:
        # After a failure the layer is described anew, since it may have been published again.
        layer, self._layer = self._layer or await self._client.describe(), None
        source, definition = self._source, self._source.to_read(self._reception.definition)
        layer.need("Query")
        by = layer.object_id if source.incremental == "id" else source.incremental
        by = by and layer.find(by, "incremental")
        key = [layer.find(name, "key") for name in source.key] or [layer.object_id] * source.snapshot
        fields = source.fields and [layer.find(name, "fields") for name in source.fields if name != GEOMETRY]
        fields = [*fields, *key, *filter(None, [by])] if isinstance(fields, list) else None
        _check_roles(definition, layer, fields)
        for name, column in match_names(list(definition.fields), layer.zoneless_dates).items() if definition else ():
            if definition and not definition[name].timezone:
                self._reception.notify(
                    f"the layer does not know the time zone of {column!r}, so it is read as UTC. "
                    "If it is local time, set that field's 'timezone'."
                )
        crs = definition.crs if definition else layer.crs
        if by == layer.object_id:
            await self._by_id(LayerQuery(self._client, layer, source.where, fields, crs), definition)
        else:
            query = LayerQuery(self._client, layer, self._where(layer, by), fields, crs)
            await self._by_comparing(query, definition, key, by)
        self._layer = layer

    async def _by_id(self, query: LayerQuery, definition: Definition | None) -> None:
        async for page in query.pages(self.position.after):
            if (chunk := chunk_of(page, query.layer, definition)).failure:
                raise Error(f"the answer cannot be read: {chunk.failure}")
            self._reception.has_connected.set()
            await self._bookmark.take(chunk)
            self.position.after = query.id_of(page["features"][-1])

    async def _by_comparing(
        self, query: LayerQuery, definition: Definition | None, key: list[str], by: str | None
    ) -> None:
        since, began, newest = self.position.since, time.time(), None
        self._changes.begin()
        async for page in query.pages():
            if by:
                timed = [(_seconds(feature["attributes"].get(by)), feature) for feature in page["features"]]
                # The clause asks for more than this: it counts whole seconds, and may be read in another time zone.
                page["features"] = [feature for at, feature in timed if at is None or since is None or at >= since]
                # A time in the future must not hide the rows that come before it.
                past = [at for at, _ in timed if at is not None and at <= time.time()]
                newest = max(past if newest is None else [*past, newest], default=None)
            await self._changes.page(chunk_of(page, query.layer, definition), definition, key)
        await self._changes.finish()
        if newest is not None and newest != self.position.newest:
            # A row on an early page may have been edited while the later ones were read.
            start = newest - (time.time() - began) - self._source.overlap.total_seconds()
            self.position.since, self.position.newest = start if since is None else max(start, since), newest

    def _where(self, layer: LayerDescription, by: str | None) -> str:
        if by and layer.columns[by]["type"] != "esriFieldTypeDate":
            raise unsuitable_layer(f"incremental: {by!r} is not a date field. Name one, or give 'id'.")
        if not by or self.position.since is None:
            return self._source.where
        start = datetime.fromtimestamp(self.position.since - (0 if layer.keeps_utc(by) else _FURTHEST_WEST), UTC)
        return f"({self._source.where}) AND ({by} >= TIMESTAMP '{start:%Y-%m-%d %H:%M:%S}' OR {by} IS NULL)"


def _seconds(value: Any) -> float | None:
    return value / 1000 if isinstance(value, int | float) else None


def _check_roles(definition: Definition | None, layer: LayerDescription, fields: list[str] | None) -> None:
    read = definition and definition.as_read
    for role, name in {"track_id": read.track_id, "time": read.time}.items() if read else ():
        if name and layer.find(name, role) not in [layer.object_id, *(fields or layer.columns)]:
            raise unsuitable_layer(f"fields: the definition needs {name!r} as its {role}. Add it.")
