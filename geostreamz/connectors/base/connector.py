"""The base of inputs that talk to another system: starting, health, stalls, reconnecting and sharing."""

import asyncio
import logging
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial
from typing import ClassVar

from geostreamz.contracts.durations import Duration, write_duration
from geostreamz.contracts.input import LiveInput, SourceContext
from geostreamz.contracts.link_errors import LinkError, backoff
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import Records
from geostreamz.locations import expand_variables
from geostreamz.loop_thread import LoopThread
from geostreamz.messages import Error, describe

_log = logging.getLogger(__name__)
_SECONDS_TO_CONNECT = 30
SILENCE_OF_A_SOCKET = timedelta(minutes=5)
_STEADY_SECONDS = 10  # a connection that lasts this long, or brings data, starts the back-off afresh
_Stop = Callable[[], None]


class Reception:
    """The receiving end of one connection, which hands its records to every service that shares the connection.

    It belongs to the input's own loop. Other threads only `add` and `remove` services.
    """

    def __init__(self, source: "Connector", context: SourceContext) -> None:
        self.contexts: tuple[SourceContext, ...] = (context,)
        """One for each service. They are given the same chunks, so the bytes are split once."""
        self._lock = threading.Lock()  # so that a service joins or leaves between two deliveries
        self._outage: tuple[str, bool] | None = None
        self.exits = AsyncExitStack()
        """What to close when the input stops."""
        self.has_connected = asyncio.Event()
        self.deliveries = 0
        self._stall_after = source.longest_silence
        self._timer: asyncio.TimerHandle | None = None
        self._stalled = False
        self.on_stall: Callable[[], object] = lambda: None

    @property
    def context(self) -> SourceContext:
        """The context of the first service, which is the only one unless the connection is shared."""
        return self.contexts[0]

    @property
    def definition(self) -> Definition | None:
        """What to split records for. A service with another definition splits them again."""
        return next((context.definition for context in self.contexts if context.definition), None)

    def add(self, context: SourceContext) -> None:
        """Share the connection with another service."""
        with self._lock:
            self.contexts += (context,)
            self._report_health([context])

    def remove(self, context: SourceContext) -> None:
        """Stop handing records to a service that is not the last."""
        with self._lock:
            self.contexts = tuple(other for other in self.contexts if other is not context)

    def has_room(self) -> bool:
        """Tell whether no service is too far behind."""
        return all(context.has_room() for context in self.contexts)

    def notify(self, text: str) -> None:
        """Give each service a notice."""
        for context in self.contexts:
            context.notify(text)

    def connected(self) -> None:
        """Say that the other system has let us in. After a stall, only data shows that the source is back."""
        self.has_connected.set()
        if not self._stalled:
            self._set_outage(None)
        self._restart_stall_timer()

    def failed(self, reason: str) -> None:
        """Say that the other system cannot be reached, until `connected` or `take`."""
        self._cancel_stall_timer()
        self._stalled = False
        self._set_outage((reason, False))

    async def wait_to_retry(self, seconds: float) -> None:
        """Wait before the next try, and say for how long."""
        for context in self.contexts:
            context.retries_in(seconds)
        await asyncio.sleep(seconds)

    async def take(self, chunks: Iterable[Records]) -> None:
        """Hand over records, or none for a sign of life. This waits while the service is too far behind."""
        try:
            await self.room()
        finally:
            self.deliver(chunks)  # they have left their sender, so a stop must not drop them

    async def room(self) -> None:
        """Wait while the service is too far behind. That wait is no silence of the source's."""
        while not self.has_room():
            self._cancel_stall_timer()
            await asyncio.sleep(0.01)
            self._restart_stall_timer()

    def deliver(self, chunks: Iterable[Records]) -> None:
        """Do as `take`, but at once."""
        self.deliveries, self._stalled = self.deliveries + 1, False
        self._set_outage(None)
        self.enqueue(chunks)
        self._restart_stall_timer()

    def enqueue(self, chunks: Iterable[Records]) -> None:
        """Hand over records at once, however far behind the service is."""
        for chunk in chunks:
            with self._lock:
                for context in self.contexts:
                    context.put(chunk, wait=False)

    async def kept(self, seconds: float | None = None) -> None:
        """Wait until all that was handed over may be acknowledged. It raises an `OSError` if that cannot be in time."""
        if not (kept := self.when_kept()).done():
            async with asyncio.timeout(seconds):
                await asyncio.wrap_future(kept)
        kept.result()

    def when_kept(self) -> "Future[None]":
        """Return what is done once every service has kept its records, or has failed for good while another has not."""
        with self._lock:
            futures = [context.kept() for context in self.contexts]
        if len(futures) == 1:
            return futures[0]
        together, left = Future[None](), iter(range(len(futures) - 1))
        together.set_running_or_notify_cancel()

        def note(_: object) -> None:
            if next(left, None) is None:
                if any(future.exception() is None for future in futures):
                    together.set_result(None)
                else:
                    together.set_exception(OSError("no service could store the records."))

        for future in futures:
            future.add_done_callback(note)
        return together

    def _set_outage(self, outage: tuple[str, bool] | None) -> None:
        """An outage is a reason, and whether it is a stall."""
        with self._lock:
            self._outage = outage
            self._report_health(self.contexts)

    def _report_health(self, contexts: Iterable[SourceContext]) -> None:
        for context in contexts:
            context.down(self._outage[0], stalled=self._outage[1]) if self._outage else context.up()

    def _restart_stall_timer(self) -> None:
        self._cancel_stall_timer()
        if self._stall_after:
            self._timer = asyncio.get_running_loop().call_later(self._stall_after.total_seconds(), self._stall)

    def _cancel_stall_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _stall(self) -> None:
        assert self._stall_after is not None
        self._stalled = True
        self._set_outage((f"nothing has come for {write_duration(self._stall_after)}.", True))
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
            return _SharedConnection.to(self).join(self, context)
        return _connect(self, context)[1]


def _connect(source: Connector, context: SourceContext) -> tuple[Reception, _Stop]:
    background = LoopThread(f"geostreamz input: {source.type}", needs_add_reader=source.needs_add_reader)
    reception = Reception(source, context)
    background.exits.push_async_exit(reception.exits)
    try:
        background.run(partial(source.begin, reception))
    except BaseException:
        background.close()
        raise
    return reception, background.close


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
            reception.on_stall, deliveries, began, asked = attempt.cancel, reception.deliveries, clock(), 0.0
            await asyncio.wait([attempt])
            if not attempt.cancelled():
                error = attempt.exception() or LinkError("the other side closed the connection.")
                _log.debug("%s lost its connection", self.type, exc_info=error)
                reception.failed(describe(error))
                asked = getattr(error, "wait", None) or 0.0
            failures = 1 if reception.deliveries > deliveries or clock() - began > _STEADY_SECONDS else failures + 1
            await reception.wait_to_retry(max(backoff(failures), asked))
            attempt = asyncio.create_task(self.receive(reception))


class _SharedConnection:
    """The one connection of all the equal inputs of a process that could not each have their own.

    Any thread may join or leave it. The first to join connects, and the last to leave disconnects.
    """

    _all: ClassVar[list["_SharedConnection"]] = []
    _all_lock = threading.Lock()

    def __init__(self, source: Connector, claims: set[str]) -> None:
        self._source, self._claims = source, claims
        self._users = 0  # those that have joined or are about to; `_all_lock` guards it
        self._open: tuple[Reception, _Stop] | None = None
        self._lock = threading.Lock()  # held while one joins or leaves, which may take seconds

    @classmethod
    def to(cls, source: Connector) -> "_SharedConnection":
        """Return the connection of the equal inputs that run, or else a new one. The caller must `join` it."""
        claims = set(map(expand_variables, source.claims))  # a variable may have changed between two starts
        with cls._all_lock:
            rivals = [other for other in cls._all if other._claims & claims]
            shared = next((rival for rival in rivals if rival._source.has_source_of(source)), None)
            if shared is None:
                if rivals and source.clash:
                    raise Error(source.clash)
                cls._all.append(shared := cls(source, claims))
            shared._users += 1
        return shared

    def join(self, source: Connector, context: SourceContext) -> _Stop:
        try:
            with self._lock:
                if self._open:
                    self._open[0].add(context)
                else:
                    self._open = _connect(source, context)
        except BaseException:
            self._leave(context)
            raise
        return partial(self._leave, context)

    def _leave(self, context: SourceContext) -> None:
        with self._lock:
            if self._open and self._open[0].contexts == (context,):
                self._open[1]()
                self._open = None
            elif self._open:
                self._open[0].remove(context)
        with self._all_lock:
            self._users -= 1
            if not self._users:
                self._all.remove(self)
