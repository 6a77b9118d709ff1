"""The base of inputs that talk to another system: starting, health, stalls, reconnecting and sharing."""

import asyncio
import logging
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar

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
Stop = Callable[[], None]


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


class SharedConnection:
    """An `SourceContext` that hands the same lots to each of its members, so their bytes are split once."""

    sampling = False
    remote_reader: Any = None

    def __init__(self, source: LiveInput) -> None:
        self.source, self.claims = source, _claims_of(source)
        self.position: Any = None
        self.users = 0
        """Its members, and those that wait to join. The lock of all audiences guards this."""
        self._members: tuple[SourceContext, ...] = ()
        self._outage: tuple[str, bool] | None = None
        self._stop: Stop = lambda: None
        self._door = threading.Lock()  # held while one joins or leaves, which may take seconds
        self._lock = threading.Lock()

    @property
    def definition(self) -> Definition | None:
        """What to split records for. A member with another definition splits them again."""
        return next((each.definition for each in self._members if each.definition), None)

    @property
    def durable(self) -> bool:
        """Whether any member has a journal."""
        return any(each.durable for each in self._members)

    def join(self, member: SourceContext, connect: Callable[[SourceContext], Stop]) -> None:
        """Add a member. The first one connects, from its own position."""
        with self._door:
            if self._members:
                with self._lock:
                    self._members += (member,)
                    member.down(self._outage[0], stalled=self._outage[1]) if self._outage else member.up()
                return
            self._members, self.position, self._outage = (member,), member.position, None
            try:
                self._stop = connect(self)
            except BaseException:
                self._members = ()
                raise

    def leave(self, member: SourceContext) -> None:
        """Remove a member. The last one disconnects, and is given what the connection had in hand."""
        with self._door:
            if self._members == (member,):
                self._stop()
            with self._lock:
                self._members = tuple(each for each in self._members if each is not member)

    def put(self, records: Records, *, wait: bool = True) -> None:
        """Hand records to every member."""
        while wait and not self.has_room():
            time.sleep(0.01)
        self._tell(lambda member: member.put(records, wait=False))

    def put_all(self, chunks: Sequence[Records], position: Any) -> None:
        """Hand records and a position to every member."""
        self.position = position
        self._tell(lambda member: member.put_all(chunks, position))

    def kept(self) -> "Future[None]":
        """Return what is done once every member has kept its records, or has failed for good while another has not."""
        with self._lock:
            promises = [member.kept() for member in self._members]
        if len(promises) == 1:
            return promises[0]
        together, left = Future[None](), iter(range(len(promises) - 1))
        together.set_running_or_notify_cancel()

        def note(_: object) -> None:
            if next(left, None) is None:
                if any(each.exception() is None for each in promises):
                    together.set_result(None)
                else:
                    together.set_exception(OSError("no service could store the records."))

        for promise in promises:
            promise.add_done_callback(note)
        if not promises:
            note(None)
        return together

    def has_room(self) -> bool:
        """Tell whether every member has room."""
        return all(member.has_room() for member in self._members)

    def notify(self, text: str) -> None:
        """Tell every member's user."""
        for member in self._members:
            member.notify(text)

    def down(self, reason: str, *, stalled: bool = False) -> None:
        """Tell every member, and those that join later."""
        self._outage = reason, stalled
        self._tell(lambda member: member.down(reason, stalled=stalled))

    def up(self) -> None:
        """Tell every member."""
        self._outage = None
        self._tell(lambda member: member.up())

    def _tell(self, news: Callable[[SourceContext], None]) -> None:
        with self._lock:
            for member in self._members:
                news(member)


_audiences: list[SharedConnection] = []
_audiences_lock = threading.Lock()


def share(
    source: LiveInput, context: SourceContext, connect: Callable[[SourceContext], Stop], clash: str | None
) -> Stop:
    """Join the equal input that runs, or else `connect`. `clash` is the error if an unequal one has its claims."""
    claims = _claims_of(source)
    with _audiences_lock:
        rivals = [each for each in _audiences if each.claims & claims]
        audience = next((each for each in rivals if each.source.has_source_of(source)), None)
        if audience is None:
            if rivals and clash:
                raise Error(clash)
            _audiences.append(audience := SharedConnection(source))
        audience.users += 1
    stop = partial(_let_go, audience, context)
    try:
        audience.join(context, connect)
    except BaseException:
        stop()
        raise
    return stop


def _let_go(audience: SharedConnection, context: SourceContext) -> None:
    audience.leave(context)
    with _audiences_lock:
        audience.users -= 1
        if not audience.users:
            _audiences.remove(audience)


def _claims_of(source: LiveInput) -> set[str]:
    """A variable may have changed between two starts."""
    return set(map(expand_variables, source.claims))
