"""The node that gives the items of a streamz pipeline a definition."""

import asyncio
import logging
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from streamz import Stream

from geostreamz.connectors.python.push import Push
from geostreamz.connectors.python.streamz_input import copied_records
from geostreamz.contracts.durations import DurationLike, microseconds
from geostreamz.contracts.element import OUT
from geostreamz.events.batch import BATCH_ROWS, CLOCK, NO_TIME, wall_clock
from geostreamz.events.definition import Definition
from geostreamz.formats.live_records import parse_arrivals
from geostreamz.messages import Error, about, describe
from geostreamz.runtime.sources.stamping import no_records, stamps_of, to_batches
from geostreamz.runtime.ticks import Signal
from geostreamz.service.model.building import build
from geostreamz.service.model.lineage import Node
from geostreamz.service.pipelines import walking
from geostreamz.service.pipelines.items import kind_of_item, messages_in
from geostreamz.service.pipelines.typed_stream import ElementNode, Tick

_log = logging.getLogger("geostreamz")
_SECONDS_BETWEEN_TIMERS = 0.1
_NO_SIGNAL = Signal()


class define(ElementNode):
    """A node that types records by a definition, so that steps can follow it.

    It takes dicts, DataFrames, Arrow tables and lists of them. Dicts give a dict for each row, and a frame gives
    frames of its kind. A record that does not fit goes to `rejects`.

    Parameters
    ----------
    definition
        What the records hold.
    live
        Whether timers go by the wall clock, on the stream's loop. Unless set, they go by the events' times.
    name
        Its name in `stats()`, in widgets and in a service. That of the definition unless set.
    max_ahead
        An event further ahead of the wall clock than this is rejected.

    Examples
    --------
    >>> import streamz
    >>> source = streamz.Stream()
    >>> doubled = source.define(Definition(fields={"n": "long"})).calculate({"twice": "2 * n"}).sink_to_list()
    >>> source.emit({"n": "21"})
    >>> doubled
    [{'n': 21, 'twice': 42}]
    """

    def __init__(
        self,
        upstream: Stream,
        definition: Definition | None = None,
        *,
        live: bool = False,
        name: str | None = None,
        max_ahead: DurationLike | None = None,
        stream_name: str | None = None,
    ) -> None:
        with about("define"):
            if not isinstance(definition, Definition):
                raise Error(f"it takes a gs.Definition, such as gs.Definition.infer(records), not {definition!r:.80}.")
            source = Push() if max_ahead is None else Push().copy(max_ahead=max_ahead)
            node = build(source, name or stream_name or walking.as_name(definition.name), {}, definition)
        self.live, self._token = live, object()
        self.roots = frozenset([self._token])
        self._clock, self._count, self._most_ahead = NO_TIME, 0, microseconds(source.max_ahead)
        self._waiting: deque[tuple[Any, Any]] = deque()
        self._is_busy = self._keeps_time = False
        super().__init__(node, {}, upstream=upstream, ensure_io_loop=live)
        self.joined_graph()

    def rebuilt(self, nodes: Mapping[ElementNode, Node]) -> Node:
        return nodes.get(self, self.node)

    def update(self, x: Any, who: Any = None, metadata: Any = None) -> list[Any]:
        waits: list[Any] = []
        errors: list[Exception] = []
        metadata = metadata or []
        parts = (x,) if type(x) is dict else messages_in(x)
        with self.lock:
            for part in parts:
                self._retain_refs(metadata)
                self._waiting.append((part if isinstance(part, Signal) else self._copied(part), metadata))
            if self._is_busy:  # a reader has emitted into its own pipeline, and must not overtake the rows on their way
                return waits
            self._is_busy = True
            try:
                while self._waiting:
                    self._pass_on(*(waiting := self._waiting.popleft()), waits, errors)
                    self._release_refs(waiting[1])
            finally:
                self._is_busy = False
        if errors:
            raise errors[0]
        return waits and [wait for wait in waits if wait is not None]

    def _emit(self, x: Any, metadata: Any = None) -> list[Any]:
        """Type what its own `emit` is given too."""
        return self.update(x, metadata=metadata)

    @staticmethod
    def _copied(item: Any) -> tuple[Any, Any]:
        try:
            return copied_records(item), kind_of_item(item)
        except (pa.ArrowException, Error, TypeError, RecursionError) as error:
            return [Error(f"it cannot be read: {describe(error)}")], None

    def _pass_on(self, waiting: Any, metadata: Any, waits: list[Any], errors: list[Exception]) -> None:
        now, is_signal = wall_clock(), isinstance(waiting, Signal)
        if self.live:
            self._clock = max(self._clock + 1, now)
        if not is_signal and len(waiting[0]):
            self.kind = waiting[1] or self.kind
            self._pass_records(
                waiting[0], now, partial(Tick, self._token, _NO_SIGNAL, self.kind or "dicts", metadata, waits, errors)
            )
        elif is_signal:
            self.meter.clock, tick = (
                self._clock,
                Tick(self._token, waiting, self.kind or "dicts", metadata, waits, errors),
            )
            self.give(tick, no_records(self.definition, self._clock))

    def _pass_records(self, records: Any, now: int, new_tick: Callable[..., Tick]) -> None:
        definition, meter = self.node.physical.outgoing[OUT], self.meter
        assert definition is not None
        meter.remember(records)
        typed, (size,) = parse_arrivals([(records, now + self._most_ahead)], definition, self._count + 1)
        if self.live and not self._keeps_time:
            self._keeps_time = True
            self.loop.add_callback(_keep_time, weakref.ref(self))
        first = self._count
        held: dict[Any, Any] | None = {} if size > BATCH_ROWS else None
        for start in range(first, first + size, BATCH_ROWS):
            part = typed if held is None else typed.between(start, start + BATCH_ROWS).moved(start)
            arrived = np.full(len(part), self._clock) if self.live else None
            stamps = stamps_of(part, definition, clock=self._clock, received=arrived, arrival_stamps=arrived)
            self._clock = meter.clock = stamps.item(CLOCK, -1)
            self._count = start + stamps.shape[1]
            ports = to_batches(part, stamps, definition, 0, start, self._clock, meter, None)
            self.give(new_tick(held, self._count == first + size), ports)


async def _keep_time(held: Callable[[], define | None]) -> None:
    """Fire a live node's timers, until it is closed or nothing holds it."""
    while (node := held()) and not node.is_closed:
        try:
            await node.emit(_NO_SIGNAL, asynchronous=True)
        except Exception:  # noqa: BLE001 - no cell is there to show it
            _log.exception("A reader of %s raised at the rows of a timer.", node.name)
        del node
        await asyncio.sleep(_SECONDS_BETWEEN_TIMERS)
