"""Reads the rows of a layer in pages. Pages go by object id: an offset would skip rows when one is deleted."""

import json
from collections.abc import AsyncIterator, Sequence
from typing import Any

import numpy as np

from geostreamz.connectors.arcgis.client import ArcGisError, LayerClient, is_server_error
from geostreamz.connectors.arcgis.description import LayerDescription, unsuitable_layer
from geostreamz.connectors.http.client import RequestError, TooLargeError
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.formats.esri.format import EsriJson
from geostreamz.formats.esri.geometry import crs_to_esri
from geostreamz.formats.format import document

_MOST_IDS = 500  # within every database's limit on a list


class LayerQuery:
    """The rows that fit a where clause, with their geometry in `crs`, or without."""

    def __init__(
        self, client: LayerClient, layer: LayerDescription, where: str, fields: Sequence[str] | None, crs: str | None
    ) -> None:
        self._client, self.layer, self._where = client, layer, where
        self._form = {"outFields": ",".join(dict.fromkeys([layer.object_id, *fields])) if fields is not None else "*"}
        self._size = layer.page_size
        self._form["returnGeometry"] = json.dumps(bool(crs and layer.geometry_type))
        if crs and layer.geometry_type:
            reference = crs_to_esri(crs)
            self._form |= {"outSR": json.dumps(reference.get("wkid", reference)), "returnZ": json.dumps(layer.has_z)}

    async def pages(self, after: int | None = None) -> AsyncIterator[dict[str, Any]]:
        """Yield feature sets, of rows in the order of their ids. None is empty."""
        layer = self.layer
        while layer.can_page:
            page = await self._features(
                after, self._size, orderByFields=layer.object_id, resultRecordCount=str(self._size)
            )
            if page is None:
                continue
            ids, more = list(map(self.id_of, page["features"])), page.get("exceededTransferLimit")
            if ids != sorted(ids) or (ids and after is not None and ids[0] <= after) or (more and not ids):
                break  # its pages are not what it claims
            if ids:
                yield page
                after = ids[-1]
            if not more and len(ids) < self._size:
                return
        async for page in self._pages_by_ids(after):
            yield page

    def id_of(self, feature: Any) -> int:
        """Return a feature's object id."""
        try:
            return int(feature["attributes"][self.layer.object_id])
        except (KeyError, TypeError, ValueError):
            raise unsuitable_layer(f"the layer gave a row with no {self.layer.object_id}.") from None

    async def _pages_by_ids(self, after: int | None) -> AsyncIterator[dict[str, Any]]:
        listed = await self._ask(after, returnIdsOnly="true")
        if "objectIds" not in listed or listed.get("exceededTransferLimit"):
            raise unsuitable_layer("the layer neither pages nor lists all its ids. Ask for fewer rows, with 'where'.")
        ids = sorted(row_id for row_id in listed["objectIds"] or () if after is None or row_id > after)
        start, self._size = 0, min(self._size, _MOST_IDS)
        while asked := ids[start : start + self._size]:
            if (page := await self._features(None, len(asked), objectIds=",".join(map(str, asked)))) is None:
                continue
            if page.get("exceededTransferLimit") and len(page["features"]) < len(asked):
                if len(asked) == 1:
                    raise unsuitable_layer(
                        f"the layer will not give the row {asked[0]}, which is over its limit of size."
                    )
                self._size = len(asked) // 2
                continue
            if not set(map(self.id_of, page["features"])) <= set(asked):
                raise unsuitable_layer("the layer gave other rows than those asked for.")
            if page["features"]:
                yield page | {"features": sorted(page["features"], key=self.id_of)}
            start += len(asked)

    async def _ask(self, after: int | None, **form: str) -> dict[str, Any]:
        where = self._where if after is None else f"({self._where}) AND {self.layer.object_id} > {after}"
        return await self._client.ask("query", where=where, **self.layer.form, **form)

    async def _features(self, after: int | None, rows: int, **more: str) -> dict[str, Any] | None:
        """Return a page of so many rows at most. If that may be too large, halve the size and return None."""
        try:
            page = await self._ask(after, **self._form, **more)
        except (ArcGisError, RequestError) as error:
            # A server whose answer passes its own limit of bytes says only that the query has failed.
            if rows == 1 or not (is_server_error(error) or isinstance(error, TooLargeError)):
                raise
            self._size = rows // 2
            return None
        if not isinstance(page.get("features"), list):
            raise unsuitable_layer("the layer's answer to a query has no features.")
        return page


def chunk_of(page: dict[str, Any], layer: LayerDescription, definition: Definition | None) -> RawChunk:
    """Return the records of a feature set."""
    for name in layer.zoneless_dates:  # as a text with no zone, such a time is read in its field's `timezone`
        for attributes in (feature["attributes"] for feature in page["features"]):
            if isinstance(attributes.get(name), int | float):
                attributes[name] = str(np.datetime64(int(attributes[name]), "ms"))
    head: dict[str, Any] = {"spatialReference": None, "fields": []}  # stated first, they save a second reading
    head |= {name: value for name, value in page.items() if name != "features"}
    return document(EsriJson(), json.dumps(head | {"features": page["features"]}).encode(), definition, "the layer")
