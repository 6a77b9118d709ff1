"""What passes between the nodes of the graph.

The inputs of a group advance together, in ticks. Each node gives exactly one message for each tick,
so a merge knows that it has all the rows up to a point when each of its sources has given one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from geostreamz.contracts.step import InputStatus
from geostreamz.events.batch import Batch, Integers
from geostreamz.runtime.barrier import CheckpointBarrier
from geostreamz.runtime.versions import Version

Ports = Mapping[str, Batch]
Tap = tuple[str, Callable[[Batch], None]]
"""A port, and what to call with each batch that leaves it."""
Taps = Mapping[str, Sequence[Tap]]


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
    ended: frozenset[str] = frozenset()
    """The inputs that have ended."""
    barrier: CheckpointBarrier | None = None
    resent: Resent | None = None


class Message(NamedTuple):
    """The signal and the batches that one element gives for one tick."""

    signal: Signal
    ports: Ports
