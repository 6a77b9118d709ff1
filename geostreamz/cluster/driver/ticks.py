"""The ticks of a pipeline: those that wait, which are cut or joined to a good size, and those that may be replayed."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from geostreamz.cluster.driver.remote_step import StepState
from geostreamz.events.batch import CLOCK, Batch
from geostreamz.runtime.sources.remote import ChunkStamps, RemoteChunk
from geostreamz.runtime.ticks import GivenPorts, Signal


@dataclass(eq=False)
class PipelineSnapshot:
    """The state of a pipeline after one tick, while it is gathered."""

    on_whole: Callable[[], None] = lambda: None
    steps: dict[str, StepState] = field(default_factory=dict)
    """Each is whole once all workers have given their parts."""
    counts: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """The meters of the outputs whose writes can be undone."""
    is_whole: bool = False


@dataclass(eq=False)
class PipelineTick:
    """A tick of a group of inputs."""

    signal: Signal
    inputs: Mapping[str, GivenPorts]
    chunks: Mapping[str, Sequence[tuple[RemoteChunk, ChunkStamps]]] = field(default_factory=dict)
    snapshot: PipelineSnapshot | None = None
    number: int = -1
    """Set once it has been sent."""

    def __post_init__(self) -> None:
        self.rows_here = sum(len(batch) for ports in self.inputs.values() for batch in ports.values())
        self.end = min(ports.end for ports in self.inputs.values())
        self.rows = self.rows_here + sum(chunk.rows for own in self.chunks.values() for chunk, _ in own)

    @property
    def oldest(self) -> int | None:
        """When its first row was received."""
        here = [int(batch.received[0]) for ports in self.inputs.values() for batch in ports.values() if len(batch)]
        return min([*here, *(own[0][1].received or 0 for own in self.chunks.values())], default=None)

    def without_rows(self) -> "PipelineTick":
        """Return a tick that can follow it, and brings nothing."""
        inputs = {name: GivenPorts(ports.definitions, ports.end) for name, ports in self.inputs.items()}
        return PipelineTick(Signal(ended=self.signal.ended), inputs)


class TickQueue:
    """The ticks that wait to be sent to the workers."""

    def __init__(self) -> None:
        self.ticks: deque[PipelineTick] = deque()
        self.rows = 0

    @property
    def is_plain(self) -> bool:
        """Whether they bring nothing but rows and the clock."""
        return all(tick.signal.is_plain and not (tick.snapshot or tick.signal.ended) for tick in self.ticks)

    def put(self, tick: PipelineTick) -> None:
        """Add a tick. A quiet flow takes no room, however long the wait."""
        self.rows += tick.rows
        if self.ticks and not tick.rows and not tick.snapshot and _can_join(self.ticks[-1], tick):
            tick = _joined([self.ticks.pop(), tick])
        self.ticks.append(tick)

    def take(self, most: int) -> PipelineTick:
        """Remove the oldest rows, about so many, as one tick."""
        taken = [self.ticks.popleft()]
        if (rows := taken[0].rows) > 2 * most and taken[0].signal.is_plain and not taken[0].chunks:
            taken[0], rest = _cut(taken[0], most)
            self.ticks.appendleft(rest)
        while self.ticks and _can_join(taken[-1], self.ticks[0]) and (rows := rows + self.ticks[0].rows) <= most:
            taken.append(self.ticks.popleft())
        tick = taken[0] if len(taken) == 1 else _joined(taken)
        self.rows -= tick.rows
        return tick


def _can_join(tick: PipelineTick, following: PipelineTick) -> bool:
    return tick.signal.is_plain and not tick.snapshot and following.signal == tick.signal


def _joined(ticks: Sequence[PipelineTick]) -> PipelineTick:
    last, inputs, chunks = ticks[-1], {}, {}
    for name, ports in last.inputs.items():
        inputs[name] = joined = GivenPorts(ports.definitions, ports.end)
        for port in {port for tick in ticks for port in tick.inputs[name]}:
            joined[port] = Batch.concat([tick.inputs[name][port] for tick in ticks])
        if own := [chunk for tick in ticks for chunk in tick.chunks.get(name, ())]:
            chunks[name] = own
    return PipelineTick(last.signal, inputs, chunks, last.snapshot)


def _cut(tick: PipelineTick, rows: int) -> tuple[PipelineTick, PipelineTick]:
    """Return the first so many rows in their one order, and the rest."""
    filled = [(name, port, batch) for name, ports in tick.inputs.items() for port, batch in ports.items() if len(batch)]
    heads = [batch.stamps[CLOCK:, :rows] for *_, batch in filled]
    places = np.concatenate(heads, axis=1)
    first = np.lexsort(places[::-1])[:rows]
    origins = np.repeat(np.arange(len(filled)), [head.shape[1] for head in heads])[first]
    clock = int(places[0, first[-1]])
    before = {name: GivenPorts(ports.definitions, min(ports.end, clock)) for name, ports in tick.inputs.items()}
    after = {name: GivenPorts(ports.definitions, ports.end) for name, ports in tick.inputs.items()}
    for (name, port, batch), count in zip(filled, np.bincount(origins, minlength=len(filled)).tolist(), strict=True):
        before[name][port] = batch.slice(0, count, before[name].end)
        after[name][port] = batch.slice(count, len(batch), batch.end)
    return PipelineTick(tick.signal, before), PipelineTick(tick.signal, after, snapshot=tick.snapshot)


class TickLog:
    """The ticks that have been sent since the last whole snapshot, which are sent again if a worker is lost."""

    def __init__(self) -> None:
        self.first = 0
        """The number of the oldest."""
        self.snapshots: deque[PipelineTick] = deque()
        """Those of them that have one."""
        self.rows_here = 0
        """The rows that they hold in this process."""
        self._ticks: list[PipelineTick] = []
        self._rows_before = [0]

    def __len__(self) -> int:
        return len(self._ticks)

    def __iter__(self) -> Iterator[PipelineTick]:
        return iter(self._ticks)

    def __getitem__(self, number: int) -> PipelineTick:
        return self._ticks[number - self.first]

    @property
    def end(self) -> int:
        """The number that the next will have."""
        return self.first + len(self._ticks)

    def add(self, tick: PipelineTick) -> None:
        """Number a tick, and keep it."""
        tick.number, self.rows_here = self.end, self.rows_here + tick.rows_here
        self._ticks.append(tick)
        self._rows_before.append(self._rows_before[-1] + tick.rows)
        if tick.snapshot:
            self.snapshots.append(tick)

    def rows_between(self, start: int, stop: int) -> int:
        """Return the rows of the ticks from one number up to another."""
        return self._rows_before[stop - self.first] - self._rows_before[start - self.first]

    def trim(self) -> None:
        """Drop the ticks up to the oldest that has a snapshot, and that one."""
        count = self.snapshots.popleft().number + 1 - self.first
        self.first, self.rows_here = (
            self.first + count,
            self.rows_here - sum(tick.rows_here for tick in self._ticks[:count]),
        )
        del self._ticks[:count], self._rows_before[:count]
