"""One connection for all the equal inputs of a process that could not each have their own."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from geostreamz.contracts.input import LiveInput, SourceContext
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import Records
from geostreamz.locations import expand_variables
from geostreamz.messages import Error

Stop = Callable[[], None]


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
