"""Sends events to a layer with applyEdits, and reads what became of each."""

import contextlib
import json
import re
from typing import Any, NamedTuple

import numpy as np

from geostreamz.connectors.arcgis.client import ArcGisError, LayerClient, is_server_error
from geostreamz.connectors.arcgis.description import LayerDescription
from geostreamz.connectors.arcgis.field_mapping import GUID_TYPES, LayerMapping
from geostreamz.connectors.arcgis.queries import LayerQuery
from geostreamz.connectors.http.client import RequestError
from geostreamz.contracts.link_errors import LinkError
from geostreamz.events.batch import Batch

_Features = dict[int, dict[str, Any]]
"""Features, by their rows in the batch."""
_NOT_THE_ROWS_FAULT = (403, 404, 429, 502, 503, 504)
# From "Feature service error codes" in Esri's REST reference.
_ROLLED_BACK = (1003, 1012)
_INTERNAL = (500, 1017, 1019)
_ABOUT_THE_ROW = (1001, 1002, 1004, 1005, 1006, 1007, 1011, 1013, 1014, 1015, 1016, 1020, 1021, 1022, 1023)
# Under any other code, such as the "non-specific" 1000, the words may be those of the database.
_ABOUT_A_VALUE = re.compile(
    r"truncat|(value|string|text)\b.*\btoo (long|large)|out.of.range|(arithmetic|numeric) overflow|conversion failed"
    r"|(error converting|cannot convert|failed to convert)|(wrong|invalid|incompatible) (data |value )?type"
    r"|type (mismatch|is incompatible)|invalid (column value|value|input|number|date|geometry)"
    r"|constraint|duplicate key|value null|null value",
    re.IGNORECASE,
)
_FAILURES_OF_AN_OUTAGE = 8  # in a row; to stop there spares a layer that is down two requests for each row


class RowFailure(NamedTuple):
    """An answer to one row that may be the server's fault."""

    reason: str
    is_internal: bool


class EditTarget(NamedTuple):
    """A layer, and how events are written to it."""

    client: LayerClient
    layer: LayerDescription
    mapping: LayerMapping
    update_only: bool


class _StoredRow(NamedTuple):
    """The object id and the time of a row that the layer has."""

    id: Any
    time: Any


class _LooksDownError(Exception):
    """The error that ends a try when so many rows in a row have failed that the layer seems to be down."""


class EditAttempt:
    """One try at writing the rows of a batch that are not yet settled."""

    def __init__(self, target: EditTarget, batch: Batch, settled: dict[int, str | None], *, tries_all: bool) -> None:
        """`settled` gains None for each row that is written, and the reason for each that is clearly at fault."""
        self._client, self._layer, self._mapping, self._update_only = target
        self._batch, self._settled, self._tries_all = batch, settled, tries_all
        self.suspects: dict[int, RowFailure] = {}
        """The rows that failed in a way that may be the server's fault."""
        self.has_edited = False
        """Whether the layer took a row."""
        self._has_failed = self._has_edited_since = False
        self._failures_in_a_row = 0

    @property
    def shows_layer_works(self) -> bool:
        """Whether the layer took a row with or after the first that failed, and did not seem to go down then."""
        return self._has_edited_since and self._failures_in_a_row < _FAILURES_OF_AN_OUTAGE

    async def send(self) -> None:
        """Make the requests."""
        features, refused = self._mapping.features(self._batch)
        self._settled.update(refused)
        with contextlib.suppress(_LooksDownError):
            if key := self._mapping.key:
                await self._send_newest(key, features)
            else:
                await self._send(
                    "add", {row: feature for row, feature in enumerate(features) if row not in self._settled}
                )

    async def _send_newest(self, key: str, features: list[dict[str, Any]]) -> None:
        """Send the newest event of each key, which confirms the others. If it is refused, the next is sent."""
        settled = self._settled
        rows_of: dict[Any, list[int]] = {}
        for row in np.argsort(self._batch.time, kind="stable").tolist():
            rows_of.setdefault(features[row]["attributes"][key], []).append(row)
        while True:
            newest = {}
            for value, rows in rows_of.items():
                standing = [row for row in rows if not settled.get(row)]
                if standing and standing[-1] in settled:
                    settled.update(dict.fromkeys(standing))
                elif standing and standing[-1] not in self.suspects and not self._looks_down:
                    newest[value] = standing[-1]
            if not newest:
                return
            with contextlib.suppress(_LooksDownError):
                await self._update_or_add(key, newest, features)

    async def _update_or_add(self, key: str, newest: dict[Any, int], features: list[dict[str, Any]]) -> None:
        ids, adds, updates = await self._ids_of(key, newest), {}, {}
        for value, row in newest.items():
            found = ids.get(value, [])
            if row in self.suspects or row in self._settled:
                continue
            if len(found) > 1:
                self._settled[row] = f"{len(found)} rows of the layer have this {key}, so none is updated."
            elif found and self._is_older(features[row], found[0]):
                self._settled[row] = None
            elif found:
                attributes = features[row]["attributes"].items()
                written = {name: content for name, content in attributes if name not in self._mapping.read_only}
                updates[row] = features[row] | {"attributes": written | {self._layer.object_id: found[0].id}}
            elif self._update_only:
                self._settled[row] = f"no row of the layer has this {key}."
            else:
                adds[row] = features[row]
        await self._send("update", updates)
        await self._send("add", adds)

    def _is_older(self, feature: dict[str, Any], stored: _StoredRow) -> bool:
        """Without this, the row that stays would depend on where requests are cut, which a restart changes."""
        time = feature["attributes"].get(self._mapping.time)
        return time is not None and isinstance(stored.time, int | float) and time < stored.time

    async def _ids_of(self, key: str, rows: dict[Any, int], mark: str = "N") -> dict[Any, list[_StoredRow]]:
        """Return the layer's rows for each key that can be looked up. Others may edit, so none is kept."""
        self._stop_if_down()
        listed = ",".join(_literal(value, mark) for value in rows)
        time = self._mapping.time
        query = LayerQuery(self._client, self._layer, f"{key} IN ({listed})", [key, time] if time else [key], None)
        ids: dict[Any, list[_StoredRow]] = {}
        is_guid = self._layer.columns[key]["type"] in GUID_TYPES
        try:
            async for page in query.pages():
                for feature in page["features"]:
                    value = feature["attributes"].get(key)
                    value = f"{{{str(value).strip('{}').upper()}}}" if is_guid else value
                    ids.setdefault(value, []).append(_StoredRow(query.id_of(feature), feature["attributes"].get(time)))
        except (ArcGisError, RequestError) as error:
            await self._raise_unless_rows_fault(error)
            if mark and not listed.isascii():
                return await self._ids_of(key, rows, "")
            if len(rows) == 1:
                self._fail(
                    min(rows.values()), RowFailure(f"its key cannot be looked up: {error}", is_server_error(error))
                )
                return {}
            first, second = _halves(rows)
            return await self._ids_of(key, first, mark) | await self._ids_of(key, second, mark)
        return ids

    async def _send(self, edit: str, features: _Features) -> None:
        if not features:
            return
        self._stop_if_down()
        try:
            results = await self._results(edit, list(features.values()))
        except (ArcGisError, RequestError) as error:
            await self._raise_unless_rows_fault(error)
            failure = RowFailure(str(error), is_server_error(error))
            await self._send_halves(edit, features, failure, is_clear=isinstance(error, RequestError))  # a 413
            return
        if not isinstance(results, list) or len(results) != len(features):
            raise LinkError("the layer did not say what became of each row.")
        self._has_failed |= not all(result.get("success") is True for result in results)
        undone = {}
        for (row, feature), result in zip(features.items(), results, strict=True):
            trouble = result.get("error") or {}
            if result.get("success") is True:
                self._settled[row] = None
                self.has_edited, self._has_edited_since, self._failures_in_a_row = True, self._has_failed, 0
            elif (code := trouble.get("code")) in _ROLLED_BACK:  # by a server that cannot keep the good rows alone
                undone[row] = feature
            else:
                self._fail(row, RowFailure(self._refusal(trouble), code in _INTERNAL), is_clear=code in _ABOUT_THE_ROW)
        if len(undone) == len(features):
            await self._send_halves(edit, undone, RowFailure(self._refusal(results[0]["error"]), False))
        else:
            await self._send(edit, undone)

    async def _send_halves(
        self, edit: str, features: _Features, failure: RowFailure, *, is_clear: bool = False
    ) -> None:
        """One row must not cost the others of its request."""
        self._has_failed = True
        if len(features) == 1:
            self._fail(next(iter(features)), failure, is_clear=is_clear)
            return
        for half in _halves(features):
            await self._send(edit, half)

    def _fail(self, row: int, failure: RowFailure, *, is_clear: bool = False) -> None:
        if is_clear or _ABOUT_A_VALUE.search(failure.reason):
            self._settled[row] = failure.reason
        else:
            self.suspects[row], self._has_failed = failure, True
            self._failures_in_a_row += 1

    @property
    def _looks_down(self) -> bool:
        return self._failures_in_a_row >= _FAILURES_OF_AN_OUTAGE and not self._tries_all

    def _stop_if_down(self) -> None:
        if self._looks_down:
            raise _LooksDownError

    async def _results(self, edit: str, features: list[dict[str, Any]]) -> Any:
        form = self._layer.form | {f"{edit}s": json.dumps(features, separators=(",", ":"))}
        return (await self._client.ask("applyEdits", rollbackOnFailure="false", **form)).get(f"{edit}Results")

    def _refusal(self, trouble: Any) -> str:
        return f"the layer refused it: {self._client.reason(trouble)}"

    async def _raise_unless_rows_fault(self, error: ArcGisError | RequestError) -> None:
        if error.code in _NOT_THE_ROWS_FAULT if isinstance(error, ArcGisError) else error.status != 413:
            raise error
        # ArcGIS gives the same codes for a bad row as for a database that is down. This fails only for the second.
        if "query" in str(self._layer.stated.get("capabilities")).lower():
            where = f"{self._layer.object_id} < 0"
            await self._client.ask("query", where=where, returnCountOnly="true", **self._layer.form)
        elif error.passing:
            raise error


def _halves(whole: dict[Any, Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    items = list(whole.items())
    return dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])


def _literal(value: Any, mark: str) -> str:
    if not isinstance(value, str):
        return repr(value)
    # Without the mark N, SQL Server matches no text outside its code page. Other databases may refuse the mark.
    return ("" if value.isascii() else mark) + "'" + value.replace("'", "''") + "'"
