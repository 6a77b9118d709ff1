"""What passes between the nodes of the graph.

The inputs of a group advance together, in ticks. Each node gives exactly one message for each tick,
so a merge knows that it has all the rows up to a point when each of its sources has given one.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from geostreamz.contracts.step import InputStatus
from geostreamz.events.batch import Batch, Integers
from geostreamz.events.definition import UNKNOWN, Definition
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.versions import Version

Ports = Mapping[str, Batch]
Tap = tuple[str, Callable[[Batch], None]]
"""A port, and what to call with each batch that leaves it."""
Taps = Mapping[str, Sequence[Tap]]


class GivenPorts(dict[str, Batch]):
    """The batches with rows that an element gives for one tick. An empty one is made only for a port that is read."""

    __slots__ = ("definitions", "end")

    def __init__(self, definitions: Mapping[str, Definition | None], end: int) -> None:
        self.definitions, self.end = definitions, end

    def __missing__(self, port: str) -> Batch:
        return Batch.empty(self.definitions[port] or UNKNOWN, self.end)


class CheckpointBarrier:
    """A checkpoint in the making. It travels with one tick, and each element adds its part as it passes."""

    def __init__(self, names: Iterable[str]) -> None:
        self.parts: dict[str, dict[str, Any]] = {}
        self.before_commit: list[Callable[[], object]] = []
        self.after_commit: list[Callable[[], object]] = []
        self.is_valid = True
        """Whether it may be committed. It may not once a step has failed, or a restart would lose its state."""
        self.counts: dict[str, Mapping[str, Any]] = {}
        """What `Meter.save` gave at this tick, for elements whose meters may have gone on by their turn."""
        self.whole: Future[None] = Future()
        """Done once every element has given its part."""
        self.whole.set_running_or_notify_cancel()
        self._missing: set[object] = set(names)
        self._lock = threading.Lock()

    def give(self, meter: Meter, **part: Any) -> None:
        """Add an element's part, with its counts and rejects. Any thread may call this."""
        name = meter.logical.name
        self.parts[name] = {**(self.counts.get(name) or meter.save()), **part}
        self._arrive(name)

    def hold(self) -> Callable[[], None]:
        """Keep it from being whole, until the function that this returns is called."""
        with self._lock:
            self._missing.add(token := object())
        return partial(self._arrive, token)

    def _arrive(self, awaited: object) -> None:
        with self._lock:
            self._missing.discard(awaited)
            if not self._missing and not self.whole.done():
                self.whole.set_result(None)

    def fail(self, error: Exception) -> None:
        """Say that no checkpoint can be made of it."""
        with self._lock:
            if not self.whole.done():
                self.whole.set_exception(error)


class Update(NamedTuple):
    """A version of one of a step's resources."""

    step: str
    resource: str
    version: Version


class Resent(NamedTuple):
    """A batch of rows that an element rejected, for it to try again."""

    element: str
    data: pa.RecordBatch
    port: str | None = None
    """Its first unless set."""
    stamps: Integers | None = None
    """Those that the rows had, if they are known."""


@dataclass(frozen=True)
class Signal:
    """The part of a tick that is not rows. It reaches every node."""

    statuses: Sequence[InputStatus] = ()
    """Of the inputs that went down or came back before this tick's rows. Each has all the time that it lost."""
    update: Update | None = None
    resets: frozenset[str] = frozenset()
    """The steps whose state is about to be discarded."""
    stopping: bool = False
    """The run is about to stop, and steps must give the rows that they hold back. They may yet go on in another."""
    closing: bool = False
    """Steps must close what is open as if the inputs had ended, though rows may yet follow."""
    ended: frozenset[str] = frozenset()
    """The inputs that have ended."""
    barrier: CheckpointBarrier | None = None
    resent: Resent | None = None

    @property
    def is_plain(self) -> bool:
        """Whether its tick brings nothing but rows and the clock."""
        return self == Signal(ended=self.ended)


class Message(NamedTuple):
    """The signal and the batches that one element gives for one tick."""

    signal: Signal
    ports: Ports
