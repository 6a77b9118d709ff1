"""Where a slow branch waits without holding up the others."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from geostreamz.events.batch import Batch
from geostreamz.runtime.backlog import QUEUE_ROWS, Backlog, Waits
from geostreamz.runtime.meter import Meter
from geostreamz.runtime.outbox import Outbox
from geostreamz.runtime.ticks import Message, Ports, Signal
from geostreamz.runtime.worker import Worker

Joining = Literal["none", "separable", "all"]
"""Which waiting messages a lane handles as one, so that a cost for each call does not make it fall behind."""

_MOST_JOINED_ROWS = 10_000


class Lane:
    """Runs one element in a thread of its own, behind a backlog."""

    def __init__(
        self,
        meter: Meter,
        handle: Callable[[Message], Ports],
        emit: Callable[[Message], Waits],
        queue: Backlog | Outbox,
        *,
        joining: Joining,
        live: bool,
        crash: Callable[[BaseException], None],
    ) -> None:
        self.worker, self._meter = Worker(meter.placed.name), meter
        self._handle, self._emit, self._joining, self._crash = handle, emit, joining, crash
        self._backlog = queue
        self._live = live
        self._task: asyncio.Task[None] | None = None
        self._given = self._done = 0
        self._progress = asyncio.Event()

    def put(self, message: Message) -> Waits:
        """Queue a message."""
        self._backlog.put(message)
        self._given += 1
        self._meter.queued += message.weight - 1
        if self._task is None:
            self._task = asyncio.create_task(self._work())
        return list(self._backlog.waits())

    async def catch_up(self) -> None:
        """Wait until all that has been queued so far is handled and passed on."""
        given = self._given
        while self._done < given:
            self._progress.clear()
            await self._progress.wait()

    def close(self) -> None:
        """Give up what is still queued."""
        if self._task:
            self._task.cancel()
        self.worker.close()

    async def _work(self) -> None:
        try:
            while self._backlog:
                messages = self._take()
                self._meter.oldest = _first_received(messages) if self._live else None
                ports = await self.worker.do(partial(self._handle_as_one, messages))
                results = (
                    _by_tick(messages, ports) if self._joining == "separable" else [Message(messages[-1].signal, ports)]
                )
                for wait in [wait for result in results for wait in self._emit(result)]:
                    await wait
                self._done, self._meter.oldest = self._backlog.taken, None
                self._meter.queued -= sum(message.weight - 1 for message in messages)
                self._progress.set()
        except Exception as error:  # noqa: BLE001 - unreported, it would leave the run hanging
            self._crash(error)
        self._task = None

    def _take(self) -> list[Message]:
        messages = [self._backlog.take()]
        weight = messages[0].weight
        while isinstance(self._backlog, Backlog) and self._backlog and self._joining != "none":
            following = self._backlog.peek()
            weight += following.weight
            if messages[-1].signal.marker or weight > 2 * QUEUE_ROWS:
                break
            if self._joining == "separable" and not (weight <= _MOST_JOINED_ROWS and _apart(messages[-1], following)):
                break
            messages.append(self._backlog.take())
        return messages

    def _handle_as_one(self, messages: list[Message]) -> Ports:
        ports = {port: Batch.concat([each.ports[port] for each in messages]) for port in messages[0].ports}
        return self._handle(Message(messages[-1].signal, ports))


def _first_received(messages: list[Message]) -> int | None:
    return next((int(batch.received[0]) for each in messages for batch in each.ports.values() if len(batch)), None)


def _apart(first: Message, second: Message) -> bool:
    """Tell whether two ticks bring nothing but rows, which their clocks tell apart."""
    (before,), (after,) = first.ports.values(), second.ports.values()
    plain = Signal(ended=first.signal.ended)
    return first.signal == plain == second.signal and (not len(after) or after.clock[0] > before.end)


def _by_tick(messages: list[Message], ports: Ports) -> list[Message]:
    """Give each tick its own results, which a merge further on counts on."""
    if len(messages) == 1:
        return [Message(messages[0].signal, ports)]
    ends = [batch.end for message in messages for batch in message.ports.values()]
    cuts = {port: [0, *np.searchsorted(batch.clock, ends, "right")] for port, batch in ports.items()}
    return [
        Message(
            message.signal,
            {port: batch.slice(cuts[port][tick], cuts[port][tick + 1], end) for port, batch in ports.items()},
        )
        for tick, (message, end) in enumerate(zip(messages, ends, strict=True))
    ]
