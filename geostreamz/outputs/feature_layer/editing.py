"""Sends events to a layer with applyEdits, and reads what became of each."""

import asyncio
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
from geostreamz.resources.arcgis.client import ArcGisError, LayerClient, client_for, is_server_error
from geostreamz.resources.arcgis.queries import Query
from geostreamz.resources.background import Background
from geostreamz.resources.http import RequestError

if TYPE_CHECKING:
    from geostreamz.outputs.feature_layer.output import FeatureLayer

_Features = dict[int, dict[str, Any]]
"""Features, by their rows in the batch."""
_NOT_THE_ROWS_FAULT = (403, 404, 429, 502, 503, 504)
# From "Feature service error codes" in Esri's REST reference.
_ROLLED_BACK = (1003, 1012)
_INTERNAL = (500, 1017, 1019)
_SECONDS_BEFORE_RETRIES = (0.2, 1.0)
_ALIKE_BEFORE_A_PROBE = 8  # spares a layer that is down two requests for each row


class _Failure(NamedTuple):
    """An answer to one row that may be the server's fault."""

    reason: str
    is_internal: bool


_Suspects = dict[int, _Failure]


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
        failures = [found for found in ids.values() if isinstance(found, _Failure)]
        if len(failures) == len(newest) > 1 and len(set(failures)) == 1 and failures[0].is_internal:
            raise LinkError(f"no key can be looked up: {failures[0].reason}")
        for value, row in newest.items():
            found = ids.get(value, [])
            if isinstance(found, _Failure):
                self._settled[row] = f"its key cannot be looked up: {found.reason}"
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
                return {values[0]: _Failure(str(error), is_server_error(error))}
            half = len(values) // 2
            return await self._ids_of(key, values[:half], mark) | await self._ids_of(key, values[half:], mark)
        return ids

    async def _apply(self, edit: str, features: _Features) -> None:
        """Send features. A row is blamed for an unclear failure only if that recurs while the layer takes edits."""
        suspects: _Suspects = {}
        await self._send(edit, features, suspects)
        if features and next(reversed(features)) in suspects:  # no later row shows that the layer works
            last = suspects[next(reversed(features))]
            all_alike = len(suspects) == len(features) > 1 and len(set(suspects.values())) == 1
            if (all_alike and last.is_internal) or await self._refuses_any_edit(last):
                raise _outage(last)
        for pause in _SECONDS_BEFORE_RETRIES:
            if again := {row: features[row] for row, failure in suspects.items() if failure.is_internal}:
                await asyncio.sleep(pause)
                suspects = {row: failure for row, failure in suspects.items() if row not in again}
                await self._send(edit, again, suspects)
        self._settled.update({row: failure.reason for row, failure in suspects.items()})

    async def _send(self, edit: str, features: _Features, suspects: _Suspects) -> None:
        """Settle the rows that the layer takes or clearly refuses, and add the others to `suspects`."""
        if not features:
            return
        try:
            results = await self._results(edit, list(features.values()))
        except (ArcGisError, RequestError) as error:
            await self._raise_unless_rows_fault(error)
            await self._send_halves(edit, features, _Failure(str(error), is_server_error(error)), suspects)
            return
        if not isinstance(results, list) or len(results) != len(features):
            raise LinkError("the layer did not say what became of each row.")
        undone = {}
        for (row, feature), result in zip(features.items(), results, strict=True):
            trouble = result.get("error") or {}
            if result.get("success") is True:
                self._settled[row] = None
            elif trouble.get("code") in _ROLLED_BACK:  # by a server that cannot keep the good rows alone
                undone[row] = feature
            elif trouble.get("code") in _INTERNAL:
                suspects[row] = _Failure(self._refusal(trouble), True)
            else:
                self._settled[row] = self._refusal(trouble)
        if len(undone) == len(features):
            await self._send_halves(edit, undone, _Failure(self._refusal(results[0]["error"]), False), suspects)
        else:
            await self._send(edit, undone, suspects)

    async def _send_halves(self, edit: str, features: _Features, failure: _Failure, suspects: _Suspects) -> None:
        """One row must not cost the others of its request."""
        rows = list(features)
        if len(rows) > 1:
            for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
                await self._send(edit, {row: features[row] for row in half}, suspects)
            return
        suspects[rows[0]] = failure
        if list(suspects.values()).count(failure) == _ALIKE_BEFORE_A_PROBE and await self._refuses_any_edit(failure):
            raise _outage(failure)

    async def _results(self, edit: str, features: list[dict[str, Any]]) -> Any:
        form = self._layer.form | {f"{edit}s": json.dumps(features, separators=(",", ":"))}
        return (await self._client.ask("applyEdits", rollbackOnFailure="false", **form)).get(f"{edit}Results")

    def _refusal(self, trouble: Any) -> str:
        return f"the layer refused it: {self._client.reason(trouble)}"

    async def _refuses_any_edit(self, failure: _Failure) -> bool:
        """Tell whether an edit that changes nothing fails in the same way."""
        try:
            if self._layer.allows("Update"):
                await self._results("update", [{"attributes": {self._layer.object_id: -1}}])
            else:
                await self._results("add", [])
        except ArcGisError as error:
            if error.code in _NOT_THE_ROWS_FAULT:
                raise
            return str(error) == failure.reason
        return False

    async def _raise_unless_rows_fault(self, error: ArcGisError | RequestError) -> None:
        if error.code in _NOT_THE_ROWS_FAULT if isinstance(error, ArcGisError) else error.status != 413:
            raise error
        # ArcGIS gives the same codes for a bad row as for a database that is down. This fails only for the second.
        if "query" in str(self._layer.stated.get("capabilities")).lower():
            where = f"{self._layer.object_id} < 0"
            await self._client.ask("query", where=where, returnCountOnly="true", **self._layer.form)
        elif error.passing:
            raise error


def _outage(failure: _Failure) -> LinkError:
    return LinkError(f"the layer takes no edits: {failure.reason}")


def _literal(value: Any, mark: str) -> str:
    if not isinstance(value, str):
        return repr(value)
    # Without the mark N, SQL Server matches no text outside its code page. Other databases may refuse the mark.
    return ("" if value.isascii() else mark) + "'" + value.replace("'", "''") + "'"
