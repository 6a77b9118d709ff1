"""The feature layer output: its options, and a writer that tells an outage from rows that always fail."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack
from itertools import chain, filterfalse, islice
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import model_validator

from geostreamz.connectors.arcgis.client import LayerAccess, LayerClient, client_for, service_name
from geostreamz.connectors.arcgis.edits import EditAttempt, EditTarget, RowFailure
from geostreamz.connectors.arcgis.field_mapping import LayerMapping
from geostreamz.connectors.base.writers import AsyncWriter, Confirmations
from geostreamz.contracts.output import Sender, SuspectRowsError, UpstreamInfo, Writer, WriterContext
from geostreamz.events.batch import CLOCK, Batch
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES
from geostreamz.events.problems import Problems
from geostreamz.messages import Error, about
from geostreamz.options import Holds

SECONDS_BEFORE_RETRIES = (0.2, 1.0)
_ROWS_TRIED_IN_ORDER = 4


class FeatureLayer(LayerAccess, Sender):
    """An output that adds a row to an ArcGIS feature layer for each event, or keeps one row for each key up to date."""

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
        return FeatureLayerWriter(self, context)


class _RowIdentity(NamedTuple):
    """The values that tell a row from others, and order the rows of a key."""

    id: str
    key: Any
    time: int
    place: list[int]
    """In the flow."""

    def replaces(self, other: "_RowIdentity") -> bool:
        """Tell whether the other must not be written after this one."""
        return self.key is not None and other.key == self.key and other.time <= self.time and other.place < self.place


class FeatureLayerWriter(AsyncWriter):
    """The writer of a feature layer output.

    A row that fails for no clear reason is blamed only if another row then passes, and it fails again.
    When a batch is given again after a failure, the rows that were settled are not sent again.
    """

    def __init__(self, output: FeatureLayer, context: WriterContext) -> None:
        self._output, self._context = output, context
        self._confirmations = Confirmations()
        self._settled = self._confirmations.answers
        self._sent_early: dict[str, _RowIdentity] = {}  # by the rows' ids
        self._next_to_try = 0
        self._is_open = self._was_working = False
        super().__init__(output.type)

    async def send(self, batch: Batch) -> Problems:
        if self._confirmations.begin(batch):
            self._next_to_try = 0
        await self._write(batch)
        return self._confirmations.finish()

    async def open(self, exits: AsyncExitStack) -> None:
        output, context = self._output, self._context
        if not self._is_open:  # the client outlasts each try, and so does its token
            self._client: LayerClient = await self._background.exits.enter_async_context(client_for(output))
            self._is_open = True
        layer = await self._client.describe()
        for capability in ["Create"] * (not output.update_only) + ["Query", "Update"] * bool(output.key):
            layer.need(capability)
        mapping = LayerMapping(context.definition, layer, output.key, not output.update_only, context.notify)
        self._target = EditTarget(self._client, layer, mapping, output.update_only)

    async def _write(self, batch: Batch) -> None:
        self._skip_sent(batch)
        edits = await self._send(batch, self._settled)
        if not (suspects := edits.suspects):
            return
        if not (edits.shows_layer_works or await self._another_passes(batch, suspects) or self._is_last(batch)):
            reason = next(iter(suspects.values())).reason
            written = [row for row, refusal in self._settled.items() if not refusal]
            raise SuspectRowsError(f"rows wait until the layer takes them or a later one: {reason}", written)
        failures, pauses = Counter(suspects.keys()), iter(SECONDS_BEFORE_RETRIES)
        while len(self._settled) < len(batch):
            if failures.keys() - self._settled.keys():
                await asyncio.sleep(next(pauses, 0))
            for row, failure in (await self._send(batch, self._settled, tries_all=True)).suspects.items():
                failures[row] += 1
                if failures[row] > (len(SECONDS_BEFORE_RETRIES) if failure.is_internal else 1):
                    self._settled[row] = failure.reason

    async def _send(self, batch: Batch, settled: dict[int, str | None], *, tries_all: bool = False) -> EditAttempt:
        await (edits := EditAttempt(self._target, batch, settled, tries_all=tries_all)).send()
        self._was_working |= edits.has_edited
        return edits

    async def _another_passes(self, batch: Batch, suspects: dict[int, RowFailure]) -> bool:
        """Write one of the other rows that wait, if the layer takes it."""
        later = self._context.later_rows()
        for place in self._places_to_try(len(batch) + later.count, suspects):
            alone = batch.slice(place, place + 1, batch.end) if place < len(batch) else later.read(place - len(batch))
            if alone is None:
                continue
            (row,) = self._rows(alone)
            would_repeat = row.id in self._sent_early and not self._output.key
            if would_repeat or any(sent.replaces(row) for sent in self._sent_early.values()):
                continue
            if (await self._send(alone, {})).has_edited:
                self._sent_early[row.id] = row
                self._skip_sent(batch)
                return True
        return False

    def _places_to_try(self, count: int, suspects: dict[int, RowFailure]) -> Iterator[int]:
        """Yield the next few that wait, which keeps the order, and then the newest, which ends any run of bad rows."""
        tried = {*suspects, *self._settled}
        in_order = chain(range(self._next_to_try, count), range(self._next_to_try))
        for place in islice(filterfalse(tried.__contains__, in_order), _ROWS_TRIED_IN_ORDER):
            self._next_to_try = place + 1
            tried.add(place)
            yield place
        yield from islice(filterfalse(tried.__contains__, reversed(range(count))), len(self._sent_early) + 1)

    def _is_last(self, batch: Batch) -> bool:
        """Tell whether one row is left of a finite run that has gone well, so that no other can be waited for."""
        is_alone = len(batch) - len(self._settled) == 1 and not self._context.later_rows().count
        if is_last := is_alone and self._was_working and not self._context.upstream.endless:
            self._was_working = False
        return is_last

    def _skip_sent(self, batch: Batch) -> None:
        """Settle the rows that were sent early, and the older rows of their keys, which must not replace them."""
        if not self._sent_early:
            return
        rows = self._rows(batch)
        for sent in list(self._sent_early.values()):
            for number, row in enumerate(rows):
                if row.id == sent.id or sent.replaces(row):
                    self._settled.setdefault(number, None)
            if rows[-1].place >= sent.place:
                del self._sent_early[sent.id]

    def _rows(self, batch: Batch) -> list[_RowIdentity]:
        keys = batch[self._output.key].to_pylist() if self._output.key else [None] * len(batch)
        return list(
            map(_RowIdentity, self._context.ids(batch), keys, batch.time.tolist(), batch.stamps[CLOCK:].T.tolist())
        )
