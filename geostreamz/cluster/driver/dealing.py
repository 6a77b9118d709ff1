"""Makes each worker's share of a tick."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from geostreamz.cluster.driver.assignment import Assignment
from geostreamz.cluster.driver.ticks import PipelineTick
from geostreamz.cluster.messages import Reading, SentChunk, SentTick
from geostreamz.cluster.partitions import dealt_to, holders_of, packed, rows_of_each, split
from geostreamz.cluster.placement import Placement
from geostreamz.events.batch import Batch
from geostreamz.runtime.plan import Plan
from geostreamz.runtime.ticks import Resent
from geostreamz.runtime.versions import Version
from geostreamz.steps.base.partitioning import key_texts


class ChunkOrigin(NamedTuple):
    """The assignment whose workers have the rows of a chunk, and the way to read it again for another."""

    assignment: str
    reread: Callable[[Assignment], Awaitable[tuple[int, Reading]]]
    """Returns the worker that is to read it, and what to ask of it."""


class Dealer:
    """The dealer of ticks to the workers of one assignment."""

    def __init__(
        self, assignment: Assignment, plan: Plan, placements: Mapping[str, Placement], ports: Mapping[str, set[str]]
    ) -> None:
        """`ports` are those of each input whose rows the workers need."""
        self._assignment, self._plan, self._placements, self._ports = assignment, plan, placements, ports
        self._count = len(assignment)

    async def deal(self, tick: PipelineTick) -> None:
        """Send a tick to all the workers."""
        assignment, signal = self._assignment, replace(tick.signal, barrier=None, resent=None)
        readers = {
            chunk.name: await chunk.origin.reread(assignment)
            for own in tick.chunks.values()
            for chunk, _ in own
            if chunk.origin.assignment != assignment.name
        }
        if update := signal.update:
            sent = assignment.versions.next((update.step, update.resource), update.version.value)
            signal = replace(signal, update=update._replace(version=Version(sent, 0)))
        shares = {
            name: {port: self._shares(name, port, ports[port]) for port in self._ports[name] & ports.keys()}
            for name, ports in tick.inputs.items()
        }
        for worker, resent in enumerate(self._resent(tick.signal.resent)):
            rows = {
                name: packed({port: batches[worker] for port, batches in ports.items()}, tick.inputs[name].end)
                for name, ports in shares.items()
            }
            readings = {name: reading for name, (reader, reading) in readers.items() if reader == worker}
            chunks = {
                name: [SentChunk(chunk.name, stamps, readings.get(chunk.name)) for chunk, stamps in own]
                for name, own in tick.chunks.items()
            }
            sent_tick = SentTick(tick.number, replace(signal, resent=resent), bool(tick.snapshot), rows, chunks)
            assignment.post(worker, "take_tick", sent_tick)

    def _shares(self, name: str, port: str, batch: Batch) -> list[Batch]:
        if self._count == 1:
            return [batch]
        key = [str(batch.definition.track_id)] if port in self._placements[name].by_track else []
        return split(batch, dealt_to(batch.data, key, batch.seq, self._count), self._count)

    def _resent(self, resent: Resent | None) -> list[Resent | None]:
        """Return each worker's share of the rows that a step is to try again."""
        if resent is None or not (operator := (node := self._plan[resent.element]).operator):
            return [None] * self._count
        port, place = resent.port or next(iter(node.incoming)), self._placements[node.name].place
        definition = node.incoming[port]
        assert definition is not None
        if place == "by key":
            holders = holders_of(key_texts(operator, port, Batch.of_rows(definition, resent.data)), self._count)
        else:
            key, count = (
                [definition.track_id] if definition.track_id else [],
                1 if place == "one worker" else self._count,
            )
            holders = dealt_to(resent.data, key, np.arange(len(resent.data)), count)
        return [
            resent._replace(
                data=resent.data.take(rows), stamps=None if resent.stamps is None else resent.stamps[:, rows]
            )
            for rows in rows_of_each(holders, self._count)
        ]
