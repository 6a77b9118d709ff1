"""What lives in a worker's memory, and the functions that tasks call there."""

import pickle
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from geostreamz.contracts.step import OutageError, Snapshot
from geostreamz.events.batch import NO_TIME, Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.geo.fences import packing
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.ticks import Message, Ports, Signal
from geostreamz.runtime.versions import Version

_ABANDONED_SECONDS = 3_600  # what a service that was killed leaves on a shared cluster is removed after this

Sent = Mapping[str, tuple[pa.Buffer | None, Integers | None, int]]
"""Ports without their definitions, which both sides have."""


class MissingStateError(Exception):
    """An error which says that a worker lacks what a task builds on. It never begins from nothing instead."""


class PartSetup(NamedTuple):
    """The makings of a step's part on a worker."""

    step: bytes
    versions: Mapping[str, str]
    """The token of each resource's version."""
    state: Snapshot | None = None
    clock: int = NO_TIME
    settled: bool = False
    """Whether the state is of those versions. If not, the first ticks bring them."""


class PartResult(NamedTuple):
    """The result of a part's work on some ticks."""

    ticks: list[tuple[Sent, Mapping[str, int]]]
    """Those from an outage on are missing."""
    error: str | None
    state: Snapshot | None
    notices: Sequence[str]


@dataclass
class StoredValue:
    """A value that a worker keeps between tasks, with when and how often it was used."""

    value: Any
    used: float
    rounds: int = 0


stored: dict[str, StoredValue] = {}
_removed_for_good: deque[str] = deque(maxlen=1_000)


def as_sent(ports: Ports) -> Sent:
    """Return ports for sending. Pickling a slice would take the whole of what it is a slice of."""
    return {
        port: (batch.data.serialize(), batch.stamps, batch.end) if len(batch) else (None, None, batch.end)
        for port, batch in ports.items()
    }


def from_sent(sent: Sent, definitions: Mapping[str, Definition | None]) -> Ports:
    """Undo `as_sent`."""
    ports = {}
    for port, (data, stamps, end) in sent.items():
        definition = definitions[port]
        assert definition is not None
        if stamps is None:
            ports[port] = Batch.empty(definition, end)
        else:
            ports[port] = Batch(definition, pa.ipc.read_record_batch(data, definition.arrow_schema), stamps, end)
    return ports


def keep(name: str, value: Any) -> None:
    """Keep something for later tasks. Its name begins with that of the pool."""
    now = time.monotonic()
    newest: dict[str, float] = {}
    for stored_name, entry in stored.copy().items():
        pool = stored_name.partition("-")[0]
        newest[pool] = max(newest.get(pool, 0.0), entry.used)
    for pool in (pool for pool, used in newest.items() if now - used > _ABANDONED_SECONDS):
        remove(pool)
    stored[name] = StoredValue(value, now)
    if name.startswith(tuple(_removed_for_good.copy())):
        remove(name)


def find(name: str, rounds: int | None = None) -> Any:
    """Return what was kept. With `rounds`, it must have been found exactly that often before."""
    entry = stored.get(name)
    if entry is None or rounds not in (None, entry.rounds):
        raise MissingStateError(name)
    entry.used, entry.rounds = time.monotonic(), entry.rounds + 1
    return entry.value


def remove(prefix: str) -> None:
    """Let go of all whose name begins so."""
    for name in [name for name in stored.copy() if name.startswith(prefix)]:
        if (entry := stored.pop(name, None)) and hasattr(entry.value, "release"):
            if isinstance(entry.value, StepTask):
                entry.value.operator.given_up = True  # a round may be under way
            entry.value.release()


def remove_for_good(prefix: str) -> None:
    """Do as `remove`, for good: a task that was under way, or was overtaken, cannot leave anything behind."""
    _removed_for_good.append(prefix)
    remove(prefix)


def keep_version(token: str, data: bytes, base: str | None) -> None:
    """Keep a version of a resource: whole, or as a change to the fences called `base`."""
    keep(token, packing.unpack(pickle.loads(data), find(base)) if base else pickle.loads(data))


def work(
    name: str, rounds: int, setup: PartSetup | None, ticks: Sequence[tuple[Signal, Sent]], snapshot: bool
) -> PartResult:
    """Take a part through some ticks. An update in a signal holds a token."""
    if setup:
        keep(name, _task(setup))
    task: StepTask = find(name, rounds)
    results = []
    for signal, sent in ticks:
        if signal.update:
            signal = replace(
                signal, update=signal.update._replace(version=Version(find(signal.update.version.value), 0))
            )
        try:
            ports, counts = task.work(Message(signal, from_sent(sent, task.node.incoming)))
        except OutageError:
            break
        results.append((as_sent({port: ports[port] for port in task.node.outgoing}), counts))
    error = task.meter.error
    state = dict(task.operator.snapshot()) if snapshot and not error else None
    return PartResult(results, error, state, list(task.meter.notices))


def _task(setup: PartSetup) -> StepTask:
    node: PhysicalNode = pickle.loads(setup.step)
    versions = {name: find(token) for name, token in setup.versions.items()}
    task = StepTask.restored(node, versions, setup.state, setup.clock, settled=setup.settled)
    task.raises_outages = True
    return task
