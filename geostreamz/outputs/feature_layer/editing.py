"""Sends events to a layer with applyEdits, and reads what became of each."""

import json
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from geostreamz.events.batch import Batch
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.graph.links import LinkError
from geostreamz.graph.output import Opening, Writer
from geostreamz.outputs.confirmations import problems_of
from geostreamz.outputs.feature_layer.fitting import GUID_TYPES, Fitting
from geostreamz.resources.arcgis.client import ArcGisError, LayerClient, client_for
from geostreamz.resources.arcgis.queries import Query
from geostreamz.resources.background import Background
from geostreamz.resources.http import RequestError

if TYPE_CHECKING:
    from geostreamz.outputs.feature_layer.output import FeatureLayer

_Features = dict[int, dict[str, Any]]
"""Features, by their rows in the batch."""
_NOT_THE_ROWS_FAULT = (403, 404, 429, 502, 503, 504)
_ROLLED_BACK = 1003


class _Stored(NamedTuple):
    id: Any
    time: Any


class Editing(Writer):
    """When a batch is given again after a failure, the rows that were settled are not sent again."""

    def __init__(self, output: "FeatureLayer", opening: Opening) -> None:
        self._output, self._opening = output, opening
        self._background = Background("geostreamz output: feature_layer")
        self._batch: Batch | None = None
        self._settled: dict[int, str | None] = {}
        self._is_open = False

    def connect(self) -> None:
        self._background.run(self._connect)

    def write(self, batch: Batch) -> Problems:
        if not len(batch):
            return NO_PROBLEMS
        if batch is not self._batch:
            self._batch, self._settled = batch, {}
        self._background.run(partial(self._write, batch))
        self._batch = None
        return problems_of({row: reason for row, reason in self._settled.items() if reason})

    def close(self, complete: bool) -> None:
        self._background.close()

    async def _connect(self) -> None:
        output, opening = self._output, self._opening
        if not self._is_open:
            self._client: LayerClient = await self._background.exits.enter_async_context(client_for(output))
            self._is_open = True
        self._layer = await self._client.describe()
        for capability in ["Create"] * (not output.update_only) + ["Query", "Update"] * bool(output.key):
            self._layer.need(capability)
        self._fitting = Fitting(opening.definition, self._layer, output.key, not output.update_only, opening.notify)

    async def _write(self, batch: Batch) -> None:
        features, refused = self._fitting.features(batch)
        settled, key = self._settled, self._fitting.key
        settled.update(refused)
        if not key:
            await self._apply("add", {row: each for row, each in enumerate(features) if row not in settled})
            return
        rows_of: dict[Any, list[int]] = {}
        for row in np.argsort(batch.time, kind="stable").tolist():
            if row not in refused:
                rows_of.setdefault(features[row]["attributes"][key], []).append(row)
        while True:
            # Only the newest event of a key is sent, and confirms the others. If it is refused, the next is sent.
            newest = {}
            for value, rows in rows_of.items():
                standing = [row for row in rows if not settled.get(row)]
                if standing and standing[-1] not in settled:
                    newest[value] = standing[-1]
            if not newest:
                return
            await self._update_or_add(key, newest, features)

    async def _update_or_add(self, key: str, newest: dict[Any, int], features: list[dict[str, Any]]) -> None:
        ids, adds, updates = await self._ids_of(key, list(newest)), {}, {}
        for value, row in newest.items():
            found = ids.get(value, [])
            if isinstance(found, str):
                self._settled[row] = found
            elif len(found) > 1:
                self._settled[row] = f"{len(found)} rows of the layer have this {key}, so none is updated."
            elif found and self._is_older(features[row], found[0]):
                self._settled[row] = None
            elif found:
                attributes = features[row]["attributes"].items()
                written = {name: each for name, each in attributes if name not in self._fitting.read_only}
                updates[row] = features[row] | {"attributes": written | {self._layer.object_id: found[0].id}}
            elif self._output.update_only:
                self._settled[row] = f"no row of the layer has this {key}."
            else:
                adds[row] = features[row]
        await self._apply("update", updates)
        await self._apply("add", adds)

    def _is_older(self, feature: dict[str, Any], stored: _Stored) -> bool:
        """Without this, the row that stays would depend on where requests are cut, which a restart changes."""
        time = feature["attributes"].get(self._fitting.time)
        return time is not None and isinstance(stored.time, int | float) and time < stored.time

    async def _ids_of(self, key: str, values: list[Any], mark: str = "N") -> dict[Any, Any]:
        """Return the rows of each key, or why it cannot be looked up. Others may edit, so none is kept."""
        listed = ",".join(_literal(value, mark) for value in values)
        time = self._fitting.time
        query = Query(self._client, self._layer, f"{key} IN ({listed})", [key, time] if time else [key], None)
        ids: dict[Any, Any] = {}
        is_guid = self._layer.columns[key]["type"] in GUID_TYPES
        try:
            async for page in query.pages():
                for feature in page["features"]:
                    value = feature["attributes"].get(key)
                    value = f"{{{str(value).strip('{}').upper()}}}" if is_guid else value
                    ids.setdefault(value, []).append(_Stored(query.id_of(feature), feature["attributes"].get(time)))
        except (ArcGisError, RequestError) as error:
            await self._raise_unless_rows_fault(error)
            if mark and not listed.isascii():
                return await self._ids_of(key, values, "")
            if len(values) == 1:
                return {values[0]: f"its key cannot be looked up: {error}"}
            half = len(values) // 2
            return await self._ids_of(key, values[:half], mark) | await self._ids_of(key, values[half:], mark)
        return ids

    async def _apply(self, edit: str, features: _Features) -> None:
        if not features:
            return
        form = {f"{edit}s": json.dumps(list(features.values()), separators=(",", ":"))}
        try:
            answer = await self._client.ask("applyEdits", rollbackOnFailure="false", **form)
        except (ArcGisError, RequestError) as error:
            await self._raise_unless_rows_fault(error)
            await self._apply_halves(edit, features, str(error))
            return
        results = answer.get(f"{edit}Results")
        if not isinstance(results, list) or len(results) != len(features):
            raise LinkError("the layer did not say what became of each row.")
        undone = {}
        for (row, feature), result in zip(features.items(), results, strict=True):
            trouble = result.get("error") or {}
            if result.get("success") is True:
                self._settled[row] = None
            elif trouble.get("code") == _ROLLED_BACK:  # by a server that cannot keep the good rows alone
                undone[row] = feature
            else:
                self._settled[row] = f"the layer refused it: {self._client.reason(trouble)}"
        if len(undone) == len(features):
            await self._apply_halves(edit, undone, f"the layer refused it: {self._client.reason(results[0]['error'])}")
        else:
            await self._apply(edit, undone)

    async def _apply_halves(self, edit: str, features: _Features, reason: str) -> None:
        """One row must not cost the others of its request."""
        rows = list(features)
        if len(rows) == 1:
            self._settled[rows[0]] = reason
            return
        for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
            await self._apply(edit, {row: features[row] for row in half})

    async def _raise_unless_rows_fault(self, error: ArcGisError | RequestError) -> None:
        if error.code in _NOT_THE_ROWS_FAULT if isinstance(error, ArcGisError) else error.status != 413:
            raise error
        # ArcGIS gives the same codes for a bad row as for a database that is down. This fails only for the second.
        if "query" in str(self._layer.stated.get("capabilities")).lower():
            await self._client.ask("query", where=f"{self._layer.object_id} < 0", returnCountOnly="true")
        elif error.passing:
            raise error


def _literal(value: Any, mark: str) -> str:
    if not isinstance(value, str):
        return repr(value)
    # Without the mark N, SQL Server matches no text outside its code page. Other databases may refuse the mark.
    return ("" if value.isascii() else mark) + "'" + value.replace("'", "''") + "'"
