"""The base of inputs that talk to another system: starting, health, stalls and reconnecting."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial
from typing import ClassVar

from geostreamz.connectors.base.shared_connection import share
from geostreamz.contracts.durations import Duration, write_duration
from geostreamz.contracts.input import LiveInput, SourceContext
from geostreamz.contracts.link_errors import LinkError, backoff
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import Records
from geostreamz.loop_thread import LoopThread
from geostreamz.messages import describe

_log = logging.getLogger(__name__)
_SECONDS_TO_CONNECT = 30
SILENCE_OF_A_SOCKET = timedelta(minutes=5)
_STEADY_SECONDS = 10  # a connection that lasts this long, or brings data, starts the back-off afresh


class Reception:
    """An input's side of its `SourceContext`. Use it on the input's own loop."""

    def __init__(self, source: "Connector", context: SourceContext) -> None:
        self.context = context
        self.exits = AsyncExitStack()
        """What to close when the input stops."""
        self.has_connected = asyncio.Event()
        self.heard = 0
        self._stall_after = source.longest_silence
        self._timer: asyncio.TimerHandle | None = None
        self._stalled = False
        self.on_stall: Callable[[], object] = lambda: None

    @property
    def definition(self) -> Definition | None:
        """What to read records for."""
        return self.context.definition

    def connected(self) -> None:
        """Say that the other system has let us in. After a stall, only data shows that the feed is back."""
        self.has_connected.set()
        if not self._stalled:
            self.context.up()
        self._watch()

    def failed(self, reason: str) -> None:
        """Say that the other system cannot be reached, until `connected` or `take`."""
        self._unwatch()
        self._stalled = False
        self.context.down(reason)

    async def take(self, chunks: Iterable[Records]) -> None:
        """Hand over records, or none for a sign of life. This waits while the service is too far behind."""
        try:
            await self.room()
        finally:
            self.give(chunks)  # they have left their sender, so a stop must not drop them

    async def room(self) -> None:
        """Wait while the service is too far behind. That wait is no silence of the source's."""
        while not self.context.has_room():
            self._unwatch()
            await asyncio.sleep(0.01)
            self._watch()

    def give(self, chunks: Iterable[Records]) -> None:
        """Do as `take`, but at once."""
        self.heard, self._stalled = self.heard + 1, False
        self.context.up()
        self.hand_over(chunks)
        self._watch()

    def hand_over(self, chunks: Iterable[Records]) -> None:
        """Hand over records at once, however far behind the service is."""
        for chunk in chunks:
            self.context.put(chunk, wait=False)

    async def kept(self) -> None:
        """Wait until all that was handed over may be acknowledged. It raises an `OSError` if that cannot be."""
        await asyncio.wrap_future(self.context.kept())

    def _watch(self) -> None:
        self._unwatch()
        if self._stall_after:
            self._timer = asyncio.get_running_loop().call_later(self._stall_after.total_seconds(), self._stall)

    def _unwatch(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _stall(self) -> None:
        assert self._stall_after is not None
        self._stalled = True
        self.context.down(f"nothing has come for {write_duration(self._stall_after)}.", stalled=True)
        self.on_stall()


class Connector(LiveInput):
    """An input with an event loop of its own. A listener writes `begin`, and a `Client` writes `receive`."""

    access_options = frozenset(
        {"every", "timeout", "stall_after", "wait_for_source", "settle", "settle_unfinished", "pattern", "subfolders"}
        | {"tls", "headers", "login", "token", "token_url", "referer", "username", "password", "mechanism"}
    )
    shares_connection: ClassVar[bool] = True
    """Whether equal inputs with `claims` have one connection between them, and each get every record."""
    clash: ClassVar[str | None] = None
    """The error for an unequal input with the same `claims`, where the other system would give none."""
    needs_add_reader: ClassVar[bool] = False
    """Whether it has the loop watch a socket that a library owns."""

    stall_after: Duration | None = None
    """With nothing heard for this long, the input counts as stalled, and a client connects anew."""

    @property
    def longest_silence(self) -> timedelta | None:
        """`stall_after`, or what stands for it."""
        return self.stall_after

    @abstractmethod
    async def begin(self, reception: Reception) -> None:
        """Return once the input works, leaving tasks or servers to go on. An `Error` fails the start."""

    def listen(self, context: SourceContext) -> Callable[[], None]:
        if self.claims and self.shares_connection and not context.sampling:
            return share(self, context, self._connect, self.clash)
        return self._connect(context)

    def _connect(self, context: SourceContext) -> Callable[[], None]:
        background = LoopThread(f"geostreamz input: {self.type}", needs_add_reader=self.needs_add_reader)
        reception = Reception(self, context)
        background.exits.push_async_exit(reception.exits)
        try:
            background.run(partial(self.begin, reception))
        except BaseException:
            background.close()
            raise
        return background.close


class Client(Connector):
    """An input that connects to another system, and connects again when that fails."""

    wait_for_source: bool = False
    """Start even if the other system is down, and go on trying. A wrong password still fails the start."""

    @abstractmethod
    async def receive(self, reception: Reception) -> None:
        """Connect, call `Reception.connected`, and hand over records until the connection ends.

        Raise a `LinkError` for whatever ends it. It is cancelled at a stall, and when the input stops.
        """

    async def begin(self, reception: Reception) -> None:
        first = asyncio.create_task(self.receive(reception))
        connected = asyncio.create_task(reception.has_connected.wait())
        await asyncio.wait([first, connected], timeout=_SECONDS_TO_CONNECT, return_when=asyncio.FIRST_COMPLETED)
        connected.cancel()
        if not reception.has_connected.is_set():
            error = first.exception() if first.done() else None
            error = error or LinkError("the other system did not answer.")
            if not (self.wait_for_source and isinstance(error, LinkError) and error.passing):
                raise error
            reception.failed(describe(error))
        reception.exits.callback(asyncio.create_task(self._keep_connected(reception, first)).cancel)

    async def _keep_connected(self, reception: Reception, attempt: "asyncio.Task[None]") -> None:
        failures, clock = 0, asyncio.get_running_loop().time
        while True:
            reception.on_stall, heard, began, asked = attempt.cancel, reception.heard, clock(), 0.0
            await asyncio.wait([attempt])
            if not attempt.cancelled():
                error = attempt.exception() or LinkError("the other side closed the connection.")
                _log.debug("%s lost its connection", self.type, exc_info=error)
                reception.failed(describe(error))
                asked = getattr(error, "wait", None) or 0.0
            failures = 1 if reception.heard > heard or clock() - began > _STEADY_SECONDS else failures + 1
            await asyncio.sleep(max(backoff(failures), asked))
            attempt = asyncio.create_task(self.receive(reception))
