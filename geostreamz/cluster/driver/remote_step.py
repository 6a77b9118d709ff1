"""A step that runs on workers, as the driver has it: its meter, and the state of all its partitions."""

import asyncio
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import pyarrow as pa

from geostreamz.cluster.driver.rejects import RejectOrder
from geostreamz.cluster.messages import MeterChanges, StepPart, StepSetup, StepStatus
from geostreamz.cluster.partitions import holders_of
from geostreamz.cluster.serialization import VersionSender, pickled
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.step import Operator
from geostreamz.events.batch import Batch
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.deferred import DeferredRows
from geostreamz.runtime.tasks.step import StepTask, as_blob
from geostreamz.runtime.ticks import CheckpointBarrier, Update
from geostreamz.storage.blobs import Blob
from geostreamz.storage.entries import encode

NO_WORKERS = "it has no workers."


@dataclass
class StepState:
    """The state of a step after one tick. What the workers give is added once they all have."""

    versions: Mapping[str, Any]
    met: frozenset[str]
    """The resources whose versions the state has met."""
    resources: Mapping[str, Any]
    """The same versions, as a checkpoint holds them."""
    parts: Sequence[StepPart] = ()
    counts: Mapping[str, Any] = field(default_factory=dict)
    error: str | None = None

    @property
    def states(self) -> list[bytes]:
        """The snapshot of each worker that has keys."""
        return [part.state for part in self.parts if part.state]


class StepHolder(Protocol):
    """The pipeline that a step runs in."""

    def post_to_all(self, method: str, *arguments: Any) -> None:
        """Call a method of the pipeline on each worker, if there are any. Any thread may do so."""

    async def states_of(self, name: str) -> Sequence[tuple[bytes | None, int]] | None:
        """Return each worker's state and clock of a step, or None if the last snapshot has them."""


class RemoteStep(StepTask):
    """The stand-in for a step's task. It is given no ticks, and the run's loop owns it."""

    def __init__(self, node: PhysicalNode, meter: Meter) -> None:
        super().__init__(node, meter)
        self.holder: StepHolder | None = None
        self.saved: StepState | None = None
        """Its state at the last whole snapshot. Before there is one, `operator` has its state."""
        self.rejects = RejectOrder()
        self._met: frozenset[str] = frozenset()
        self._changes: list[deque[tuple[MeterChanges | None, StepPart | None]]] = []
        self._parts: dict[int, StepPart] = {}
        self._statuses: dict[int, StepStatus] = {}
        self._before_failure: Mapping[str, Any] | None = None
        self._deferred_counts: Counter[str] = Counter()

    @property
    def outage(self) -> LinkError | None:
        reason = next((status.outage for status in self._statuses.copy().values() if status.outage), None)
        return LinkError(reason) if reason else None

    @property
    def status(self) -> StepStatus:
        """The rows that wait for it on all the workers."""
        statuses = self._statuses.values()
        oldest = min((status.oldest for status in statuses if status.oldest), default=None)
        return StepStatus(sum(status.queued for status in statuses), oldest)

    def stop_waiting(self, stopped: bool = True) -> None:
        super().stop_waiting(stopped)
        if self.holder and self.operator.waits:
            self.holder.post_to_all("take_stop", self.node.name, stopped)

    async def fetch_current(self, closed_too: bool) -> Batch:
        found = await self.holder.states_of(self.node.name) if self.holder and self.has_state else None
        if found is None:
            return await asyncio.to_thread(self.current, closed_too)
        states, versions = [state for state, _ in found if state], self.versions_in_force
        operator = await asyncio.to_thread(self._merged, states, versions)
        return self._current_of(operator, max(clock for _, clock in found), closed_too)

    # What its pipeline calls.

    def note_update(self, update: Update) -> None:
        """Note that a version is on its way to the workers."""
        self.versions[update.resource].in_force, self._met = update.version, self._met | {update.resource}

    def new_state(self) -> StepState:
        """Begin its state after the tick that is being sent."""
        return StepState(self.versions_in_force, self._met, {name: held.save() for name, held in self.versions.items()})

    def begin_assignment(self, count: int, *, replays: bool) -> None:
        """Go back to the last snapshot, for so many workers."""
        if self.saved is None:
            snapshot = self.operator.snapshot()
            state = encode({}, snapshot) if any(table.num_rows for table in snapshot.values()) else None
            self.saved = self.new_state()
            self.saved.parts = [StepPart(state, self.clock, self.finished, (), 0, Counter())]
        if replays:
            self.meter.restore(self.saved.counts)
        self.saved.counts = self.meter.save()
        self._changes, self._parts, self._statuses = [deque() for _ in range(count)], {}, {}
        self.rejects = RejectOrder()

    def setups(self, count: int, versions: VersionSender, *, is_split: bool) -> list[StepSetup]:
        """Return its makings on each worker. This takes a while, and another thread may do it."""
        saved = self.saved
        assert saved is not None
        states: list[bytes | None] = [None] * count
        if len(saved.states) == 1 and not (is_split and count > 1):
            states[0] = saved.states[0]
        elif saved.states:
            whole, holders = self._merged(saved.states, saved.versions), count if is_split else 1
            for number in range(holders):
                states[number] = encode({}, whole.snapshot(partial(_is_held_by, number, holders)))
        digests = {name: versions.begin_with((self.node.name, name), value) for name, value in saved.versions.items()}
        element, is_finished = pickled(self.node.logical.element), any(part.is_finished for part in saved.parts)
        return [StepSetup(element, digests, saved.met, state, self.clock, is_finished, saved.error) for state in states]

    def resume_assignment(self) -> None:
        """Note that it has workers, and tell them what the old ones had been told."""
        if self.meter.trouble == NO_WORKERS:
            self._end_outage()
        if self._must_not_wait.is_set():
            self.stop_waiting()

    def take_status(self, worker: int, status: StepStatus) -> None:
        """Note what waits for it on a worker."""
        before, self._statuses[worker] = self.outage, status
        if outage := self.outage:
            self.meter.link_down(str(outage))
        elif before or self.meter.link:
            self._end_outage()

    def _end_outage(self) -> None:
        self.meter.link_up()
        self.meter.link = None

    def take_changes(self, worker: int, changes: MeterChanges | None, part: StepPart | None) -> None:
        """Take a worker's news of it. Call `whole_parts` next."""
        self._changes[worker].append((changes, part))

    def whole_parts(self) -> list[StepPart] | None:
        """Add news to the meter, up to the next barrier. Return the workers' parts there, once all have come."""
        for worker, queue in enumerate(self._changes):
            while queue and worker not in self._parts:
                changes, part = queue.popleft()
                if changes:
                    self._count(changes)
                if part:
                    self._parts[worker] = part
        if len(self._parts) < len(self._changes):
            return None
        self.rejects.pass_to(self.meter)
        parts, self._parts = [part for _, part in sorted(self._parts.items())], {}
        return parts

    def adopt(self, state: StepState) -> None:
        """Go on from its state in a snapshot that has become whole."""
        if state.error and self.saved and not state.states:  # the workers never had what is kept here
            kept = [part._replace(deferred=(), deferred_rows=0, deferred_counts=Counter()) for part in self.saved.parts]
            state.parts = [*state.parts, *(part for part in kept if part.state)]
        self.saved, self.clock = state, max(part.clock for part in state.parts)
        if any(part.is_finished for part in state.parts):
            self.finished = True
            self.meter.end()
        if self.deferred or any(part.deferred for part in state.parts):
            self._add_deferred(state)

    def give(self, barrier: CheckpointBarrier) -> None:
        """Give a checkpoint its part, which is the last snapshot."""
        barrier.is_valid &= not self.broken
        saved = self.saved
        if saved is None:
            barrier.give(self.meter, **self.save())
            return
        states = [Blob.of(state) for state in saved.states if self.has_state]
        state, more = next(iter(states), None), states[1:]
        deferred = {**self.deferred.counts_before, "deferred": self.deferred.pages()} if self.deferred else {}
        barrier.counts[self.node.name] = saved.counts
        barrier.give(self.meter, clock=self.clock, state=state, more_states=more, resources=saved.resources, **deferred)

    def _count(self, changes: MeterChanges) -> None:
        if changes.error and not self.broken:
            self._before_failure, self.broken = self.meter.save(), True
        if changes.error and self.holder:
            self.holder.post_to_all("take_failure", self.node.name, changes.error)
        changes.add_to(self.meter, self.node)
        self.rejects.add(changes)

    def _add_deferred(self, state: StepState) -> None:
        before = self.deferred
        self._deferred_counts = sum(
            (part.deferred_counts for part in state.parts), self._deferred_counts if before else Counter()
        )
        counts = {
            **(self._before_failure or state.counts),
            "counts": dict(Counter(state.counts["counts"]) - self._deferred_counts),
        }
        pages = [Blob.of(page) for part in state.parts for page in part.deferred]
        self.deferred = DeferredRows(counts, [*(before.pages() if before else ()), *pages])
        self.deferred.rows = (before.rows if before else 0) + sum(part.deferred_rows for part in state.parts)

    def _last_good_state(self) -> Blob | None:
        saved = self.saved if self.broken and self._keeps_good_state else None
        return as_blob(self.snapshot()) if saved and saved.states else None

    def _local_operator(self) -> Operator:
        return self._merged(self.saved.states, self.saved.versions) if self.saved else self.operator

    def _merged(self, states: Sequence[bytes], versions: Mapping[str, Any]) -> Operator:
        operator = self.node.bind(versions)
        for state in states:
            operator.restore(Blob.of(state).read().tables)
        return operator


def _is_held_by(worker: int, count: int, keys: pa.Array) -> Any:
    return holders_of(keys, count) == worker
