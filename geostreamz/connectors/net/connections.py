"""The connections that listeners accept. One limit on their number holds for the whole process."""

import asyncio
import contextlib
import math
import socket
import ssl
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, cast

from geostreamz.connectors.net.budget import BUDGET, SMALL_MESSAGE, BudgetClaim

SECONDS_TO_SPEAK = 1.0
"""For so long a new connection, or one that has just been answered, is not idle."""
_SECONDS_BETWEEN_MESSAGES = 60.0
SECONDS_FOR_A_PLACE = 5.0
_SECONDS_FOR_A_HANDSHAKE = 10.0
SECONDS_FOR_A_LARGE_MESSAGE = 30.0
_LONGEST_READ = 256 << 10
MOST_IN_A_PROCESS = 4_000
_MOST_ON_WINDOWS = 500  # select takes 512 sockets there, and Jupyter has every loop use it
_ALWAYS_ALLOWED = 8  # on each listener, so that one that is full cannot shut the others
_SLIGHTLY_BEHIND, _FAR_BEHIND, MOST_UNSENT_IN_ALL = 2 << 20, 32 << 20, 256 << 20

_open: set["Connection"] = set()
_lock = threading.Lock()


def most_connections() -> int:
    """Return the limit. It leaves a quarter of the files that the process may open to journals and outputs."""
    if sys.platform == "win32":
        return _MOST_ON_WINDOWS
    import resource

    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MOST_IN_A_PROCESS if files == resource.RLIM_INFINITY else min(files * 3 // 4, MOST_IN_A_PROCESS)


def raise_file_limit() -> None:
    """Let the process open enough files for the most connections, as far as its hard limit allows."""
    if sys.platform != "win32":
        import resource

        (soft, hard), wanted = resource.getrlimit(resource.RLIMIT_NOFILE), 2 * MOST_IN_A_PROCESS
        if 0 <= soft < wanted:
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard))


class Connection(asyncio.Protocol):
    """One accepted connection. It stands between the transport and the protocol that serves it.

    It belongs to its listener's loop. Other listeners only read its numbers, and may `evict` it.
    """

    def __init__(self, served: asyncio.Protocol, notify: Callable[[str], None]) -> None:
        self.idle_from = time.monotonic() + SECONDS_TO_SPEAK
        """From when it may be closed to make way for another."""
        self.opening_task: asyncio.Task[None] | None = None
        self._served, self._notify, self.loop = served, notify, asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._behind = 0
        self._unfinished: int | None = None
        self._claim = BudgetClaim()
        self._deadline: asyncio.TimerHandle | None = None
        self._is_held = self._is_paused = False

    @classmethod
    def of(cls, transport: asyncio.BaseTransport | None) -> "Connection":
        """Return the connection of a transport. One that has closed gives a stand-in, on which nothing has effect."""
        found = transport.get_protocol() if transport and not transport.is_closing() else None
        return found if isinstance(found, Connection) else cls(asyncio.Protocol(), lambda _: None)

    def keep(self, seconds: float = math.inf) -> None:
        """Have it count as in use for so long."""
        self.idle_from = time.monotonic() + seconds

    def evict(self) -> None:
        """Have it closed, from any thread."""
        with _lock:
            _open.discard(self)
        with contextlib.suppress(RuntimeError):  # its listener has stopped
            self.loop.call_soon_threadsafe(self.close)

    def is_too_far_behind(self, unsent: int) -> bool:
        """Note how many bytes a subscriber has yet to take, and tell whether it must be dropped for that."""
        self._behind = unsent
        if unsent <= _SLIGHTLY_BEHIND:
            return False
        with _lock:
            is_dropped = unsent > _FAR_BEHIND or sum(other._behind for other in _open) > MOST_UNSENT_IN_ALL
        self._behind = 0 if is_dropped else unsent
        return is_dropped

    def next_message(self) -> None:
        """Say that the last message of a stream has been dealt with. Past a small start, the next needs the budget."""
        self._unfinished = 0
        if self._claim.wanted:
            self._release()
            self._set_reading()

    def read_by(self, size: int) -> None:
        """Take about so many bytes from the socket at a time, since what a read gives is held before it is counted."""
        if hasattr(self._transport, "max_size"):  # as asyncio's plain sockets have, but for those of Windows
            cast(Any, self._transport).max_size = min(max(size, SMALL_MESSAGE), _LONGEST_READ)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Read nothing in this block, as while the service is behind."""
        self._is_held = True
        self._set_reading()
        try:
            yield
        finally:
            self._is_held = False
            self._set_reading()

    def close(self) -> None:
        """Close it at once, and give back what it holds."""
        with _lock:
            _open.discard(self)
        self._release()
        if self._transport:
            self._transport.abort()
        elif self.opening_task:
            self.opening_task.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.read_by(0)
        self._served.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._unfinished is not None:
            self._unfinished += len(data)
            self.keep(_SECONDS_BETWEEN_MESSAGES)
            self.read_by(2 * len(data))
            if self._unfinished > SMALL_MESSAGE:
                self._hold(self._unfinished)
        self._served.data_received(data)

    def eof_received(self) -> bool | None:
        return self._served.eof_received()

    def pause_writing(self) -> None:
        self._served.pause_writing()

    def resume_writing(self) -> None:
        self._served.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = self.opening_task = None
        self.close()
        self._served.connection_lost(error)

    def _set_reading(self) -> None:
        pauses = self._is_held or self._claim.granted is not None
        if self._transport and not self._transport.is_closing() and (pauses or self._is_paused):
            self._is_paused = pauses
            self.keep(math.inf if pauses else _SECONDS_BETWEEN_MESSAGES)  # our wait is no idleness of the sender's
            self._transport.pause_reading() if pauses else self._transport.resume_reading()

    def _hold(self, size: int) -> None:
        if granted := BUDGET.grow(self._claim, size):
            asyncio.wrap_future(granted).add_done_callback(lambda _: self._on_granted())
            self._set_reading()
        if self._deadline is None:
            self._set_deadline()

    def _on_granted(self) -> None:
        self._set_reading()
        if self._deadline:
            self._set_deadline()

    def _set_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(SECONDS_FOR_A_LARGE_MESSAGE, self._on_overdue)

    def _on_overdue(self) -> None:
        """A sender that stops in the middle of a large message must not keep all the others waiting."""
        if BUDGET.is_wanted and not self._is_paused:
            self._notify("a sender was disconnected in the middle of a large message, since others waited for it.")
            self.close()
        else:
            self._set_deadline()

    def _release(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
        BUDGET.release(self._claim)


class Acceptor:
    """The task that accepts connections on one socket. At the limit, a new one takes the place of the longest idle."""

    def __init__(
        self,
        listener: socket.socket,
        protocol: Callable[[], asyncio.Protocol],
        context: ssl.SSLContext | None,
        notify: Callable[[str], None],
    ) -> None:
        self._listener, self._protocol, self._context, self._notify = listener, protocol, context, notify
        self._loop = asyncio.get_running_loop()
        self._full_since = math.inf
        self._has_told = False
        listener.setblocking(False)
        self._accepting = asyncio.create_task(self._accept())

    async def close(self, goodbye: Callable[[], Awaitable[None]] | None = None) -> None:
        """Close the socket, let `goodbye` end the connections in good order, and close those that are left."""
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._listener.close()
        try:
            await (goodbye() if goodbye else asyncio.sleep(0))
        finally:
            for connection in self._own():
                connection.close()
            await asyncio.sleep(0)  # for the transports to let go of their sockets

    async def _accept(self) -> None:
        while True:
            try:
                accepted, _ = await self._loop.sock_accept(self._listener)
            except ConnectionError:  # it gave up before it was accepted
                continue
            except OSError:  # something else has taken the files that are left
                _evict_idlest()
                await asyncio.sleep(0.05)
                continue
            with contextlib.ExitStack() as refusing:
                refusing.enter_context(accepted)
                if await self._finds_place():
                    refusing.pop_all()
                    connection = Connection(self._protocol(), self._notify)
                    with _lock:
                        _open.add(connection)
                    connection.opening_task = asyncio.create_task(self._open(accepted, connection))

    async def _finds_place(self) -> bool:
        """While none is idle, wait a little, and from then on refuse at once."""
        while len(_open) >= (most := most_connections()) and len(self._own()) >= _ALWAYS_ALLOWED:
            if not self._has_told:
                self._has_told = True
                self._notify(
                    f"{most:,} connections are open, which is the most for this process. "
                    "The longest idle is closed for each new one, and while none is idle, new ones are turned away."
                )
            self._full_since = min(self._full_since, time.monotonic())
            has_evicted = _evict_idlest()
            is_hopeless = not has_evicted and time.monotonic() - self._full_since > SECONDS_FOR_A_PLACE
            await asyncio.sleep(0 if has_evicted or is_hopeless else 0.05)
            if is_hopeless:
                return False
        self._full_since = math.inf
        return True

    def _own(self) -> list[Connection]:
        """Return its connections. Each listener has a loop of its own."""
        with _lock:
            return [connection for connection in _open if connection.loop is self._loop]

    async def _open(self, accepted: socket.socket, connection: Connection) -> None:
        seconds = _SECONDS_FOR_A_HANDSHAKE if self._context else None
        try:
            await self._loop.connect_accepted_socket(
                lambda: connection, accepted, ssl=self._context, ssl_handshake_timeout=seconds
            )
        except (OSError, asyncio.CancelledError):  # the handshake failed, or was ended
            connection.opening_task = None
            connection.close()


def _evict_idlest() -> bool:
    with _lock:
        idlest = min(_open, key=lambda connection: connection.idle_from, default=None)
    if idlest is None or idlest.idle_from > time.monotonic():
        return False
    idlest.evict()
    return True
