"""The task of a step, which takes its operator through each tick: rows, timers, updates, errors and counts."""

import contextlib
import logging
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from geostreamz.contracts.element import IN, LATE, REJECTS
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.rejects import rejected_rows
from geostreamz.contracts.step import Emitter, InputStatus, Operator, OutageError, Snapshot
from geostreamz.events.batch import NO_TIME, Batch, wall_clock
from geostreamz.events.problems import Problems
from geostreamz.messages import Error, describe
from geostreamz.runtime.merging import in_order, interleave
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.deferred import DeferredRows
from geostreamz.runtime.queues.spill_queue import is_empty
from geostreamz.runtime.tasks.outage import PATIENCE_OF_A_FINITE_RUN, Outage, after_failure
from geostreamz.runtime.ticks import GivenPorts, Message, Ports
from geostreamz.runtime.versions import ResourceVersions
from geostreamz.storage.blobs import Blob
from geostreamz.storage.entries import Entry, encode

_log = logging.getLogger(__name__)
LEAST_LOGGED_ROWS, _ROWS_LIKE_A_TICK = 200_000, 200

Worked = tuple[Ports, Mapping[str, int]]


def holds_nothing(name: str) -> Error:
    """Return the error for asking an element with no visits or incidents what is open."""
    return Error(f"{name} holds nothing open. Ask a step such as geofence or incident.")


@dataclass
class GoodState:
    """A snapshot and the ticks since, from which the state before a failure can be made again."""

    snapshot: Blob
    versions: Mapping[str, Any]
    clock: int
    room: int
    """The rows that may yet be logged before a new snapshot is the cheaper."""
    ticks: list[Message] = field(default_factory=list)


class StepTask:
    """The task of a step. It outlives the edits that leave the step alone.

    The run's loop owns it, unless it has a `TaskQueue`, whose thread then does.
    """

    joins_ticks = True
    """Whether its queue may give it several ticks as one."""

    def __init__(self, node: PhysicalNode, meter: Meter) -> None:
        assert node.operator is not None
        self.node, self.meter = node, meter
        self.operator: Operator = node.operator
        self.finished = False
        self._combines = type(self.operator).combine is not Operator.combine
        self.needs_rows = not self.operator.key and type(self.operator).advance is Operator.advance
        """Whether it has nothing to do in a tick that brings only the clock."""
        self.versions = {
            name: ResourceVersions.first(
                resource, resource.load() if resource.editable else node.versions[name], wall_clock()
            )
            for name, resource in node.resources.items()
        }
        self.broken = False
        self.clock = NO_TIME
        self.raises_outages = False
        """Whether `work` lets an `OutageError` through. If not, the rows are rejected."""
        self.newest_queued: Message | None = None
        """The last tick with rows that was put in its queue."""
        self.deferred: DeferredRows | None = None
        self._outage: Outage | None = None
        self._must_not_wait = threading.Event()
        self._keeps_good_state = False
        self._good: GoodState | None = None

    @staticmethod
    def restored(node: PhysicalNode, versions: Mapping[str, Any], state: Snapshot, clock: int) -> "StepTask":
        """Return a task that tells nobody anything, with this state, which is of these versions."""
        operator = node.bind(versions)
        operator.open()
        task = StepTask(replace(node, operator=operator, resources={}), Meter(node.logical, lambda text: None))
        task.resume(state, clock, versions)
        return task

    def resume(self, state: Snapshot, clock: int, versions: Mapping[str, Any]) -> None:
        """Take over the state at a clock, which has met these versions already."""
        self.restore(state)
        self.clock = clock
        for resource, version in versions.items():
            self.operator.update(resource, version, clock, Emitter())

    def join_run(self, *, durable: bool) -> None:
        """Have it wait out outages and, if it is live and has no checkpoint to go back to, keep its last good state."""
        self.raises_outages = True
        self._keeps_good_state = self.node.upstream.live and not durable

    @property
    def outage(self) -> LinkError | None:
        """Why its rows wait, if they do."""
        return (current := self._outage) and current.error

    def stop_waiting(self, stopped: bool = True) -> None:
        """Defer the rows that an outage holds up. Any thread may call this."""
        self._must_not_wait.set() if stopped else self._must_not_wait.clear()

    @property
    def has_state(self) -> bool:
        """Whether an edit has anything to carry over or to reset."""
        return bool(self.operator.key) and not self.finished and not self.broken

    @property
    def versions_in_force(self) -> dict[str, Any]:
        """The version of each resource that its rows now meet."""
        return {name: held.in_force.value for name, held in self.versions.items()}

    def current(self, closed_too: bool = False) -> Batch:
        """Return what the step holds open, and perhaps what has closed lately. Call it between two ticks."""
        return self._current_of(self._local_operator(), self.clock, closed_too)

    def _current_of(self, operator: Operator, clock: int, closed_too: bool) -> Batch:
        if (rows := operator.current(clock)) is None:
            raise holds_nothing(self.node.name)
        return Batch.concat([closed, rows]) if closed_too and (closed := operator.lately_closed()) else rows

    async def fetch_current(self, closed_too: bool) -> Batch:
        """Do as `current`, on the loop of a run that goes on."""
        return self.current(closed_too)

    def recover(self, saved: Mapping[str, Any], logged: Sequence[Entry], *, reset: bool) -> None:
        """Go on from a checkpoint. With `reset`, take only the versions of its resources."""
        self.clock = saved["clock"]
        for name, held in self.versions.items():
            own = [
                entry
                for entry in logged
                if (entry.metadata["step"], entry.metadata["resource"]) == (saved["name"], name)
            ]
            if held.resource.storable and not held.replayed and (part := saved["resources"].get(name)):
                if held.restore(part, own):
                    self.meter.notify(
                        f"{held.resource.label} changed at the source, which replaces the edits made here."
                    )
                self.operator.update(name, held.in_force.value, NO_TIME, Emitter())
        for state in [saved["state"], *saved.get("more_states", ())] if saved["state"] and not reset else ():
            self.operator.restore(state.read().tables)

    def save(self) -> dict[str, Any]:
        """Return its part of a checkpoint, or of what a run leaves in memory. Call it between two ticks."""
        state = as_blob(self.snapshot()) if self.has_state else self._last_good_state()
        part = {
            "clock": self.clock,
            "state": state,
            "resources": {name: held.save() for name, held in self.versions.items()},
        }
        return part | ({**self.deferred.counts_before, "deferred": self.deferred.pages()} if self.deferred else {})

    def _last_good_state(self) -> Blob | None:
        return self._replayed(self._good) if self.broken and self._good else None

    def _replayed(self, good: GoodState) -> Blob:
        task = self.restored(self.node, good.versions, good.snapshot.read().tables, good.clock)
        for message in good.ticks:
            task.work(message)
        task.release()
        return good.snapshot if task.broken else as_blob(task.snapshot())

    def snapshot(self) -> Snapshot:
        """Return its state. Call it between two ticks."""
        return self._local_operator().snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        """Take over state, before the first tick."""
        self.operator.restore(snapshot)

    def release(self) -> None:
        """Let go of what it has taken."""
        self.operator.release()

    def handle(self, message: Message) -> Ports:
        """Return what the step gives for one tick. What the step raises, this does not."""
        if self.needs_rows and not self._outage and is_empty(message):
            return self.pass_time(max(batch.end for batch in message.ports.values()))
        while not (self._outage and self._must_not_wait.is_set()):
            began = time.perf_counter()
            try:
                ports, counts = self.work(message)
            except OutageError as error:
                if not self._wait_out(error) or self.operator.given_up:
                    break
                self._try_newest(message)
            else:
                if counts["in"] and not self.broken and (self._outage or self.meter.link):
                    self.meter.link_up()
                    self._outage = self.meter.link = None
                return self.account(message, ports, counts, time.perf_counter() - began)
        if self.node.upstream.endless:
            self._defer(message)
            message = Message(
                message.signal, {port: batch.slice(0, 0, batch.end) for port, batch in message.ports.items()}
            )
        else:
            self.fail(f"gave up, and rejected the rows that were waiting: {self.outage}")
        return self.account(message, *self.work(message), 0.0)

    def pass_time(self, clock: int) -> GivenPorts:
        """Do as `handle` for a tick that brings only the clock, if the step `needs_rows`."""
        self.clock = max(self.clock, clock)
        return GivenPorts(self.node.outgoing, self.clock)

    def _wait_out(self, error: OutageError) -> bool:
        """Wait until the next try is due, and tell whether to make it."""
        self._outage = current = after_failure(None if error.made_progress else self._outage, error)
        self.meter.link_down(str(error))
        self.meter.next_try = current.next_try
        seconds, patience = current.next_try - time.monotonic(), PATIENCE_OF_A_FINITE_RUN
        if not self.node.upstream.endless:
            if (left := current.since + patience - time.monotonic()) <= 0:
                return False
            seconds = min(seconds, max(left, min(error.wait or 0, 2 * patience)))
        return not self._must_not_wait.wait(seconds)

    def _try_newest(self, waiting: Message) -> None:
        """Try a later row, for nothing but to let the step tell an outage from rows that always fail."""
        newest = self.newest_queued or waiting
        for port, batch in newest.ports.items():
            if len(batch) and batch.stamps is not waiting.ports[port].stamps:
                with contextlib.suppress(Exception):
                    self.operator.process(port, batch.slice(len(batch) - 1, len(batch), batch.end), Emitter())

    def _defer(self, message: Message) -> None:
        for port, batch in interleave(message.ports):
            self.deferred = self.deferred or DeferredRows(self.meter.save())
            self.deferred.add(port, batch)

    def work(self, message: Message) -> Worked:
        """Do as `handle`, and return the counts instead of keeping them."""
        before = self.clock
        self.clock = max(self.clock, *[batch.end for batch in message.ports.values()])
        if not self.broken:
            try:
                good = self._good_state(before) if self._keeps_good_state and self.operator.key else None
                out = self._work(message, before)
                ports = self._gather(out)
                if good:
                    good.ticks.append(message)
                    good.room -= _rows(message.ports) + _ROWS_LIKE_A_TICK
            except (Exception, SystemExit) as error:
                if isinstance(error, OutageError) and not self.operator.key:
                    raise
                _log.debug("%s raised", self.node.name, exc_info=True)
                self.fail(describe(error))
        if self.broken:
            if self._keeps_good_state:
                self._defer(message)
            out, reason = Emitter(), f"the step failed: {self.meter.error or 'the service was stopped.'}"
            for batch in _visible(message.ports).values():
                out.reject(batch, Problems.every(len(batch), reason))
            ports = self._gather(out)
        out.counts["in"] = _rows(message.ports)
        passed = sum([len(batch) for port, batch in ports.items() if port != REJECTS]) if ports else 0
        out.counts["out"] = passed - sum(map(len, out.late_rows))
        for notice in out.notices:
            self.meter.notify(notice)
        return ports, out.counts

    def _good_state(self, clock: int) -> GoodState:
        if self._good is None or self._good.room < 0:
            snapshot = self.operator.snapshot()
            room = max(LEAST_LOGGED_ROWS, *(table.num_rows for table in snapshot.values()), 0)
            self._good = GoodState(as_blob(snapshot), self.versions_in_force, clock, room)
        return self._good

    def account(self, message: Message, ports: Ports, counts: Mapping[str, int], seconds: float) -> Ports:
        """Count a tick that has been worked, and give a checkpoint its part."""
        taken, given = _visible(message.ports), _visible(ports)
        if taken is not message.ports or given is not ports:
            unseen = {"in": _rows(message.ports) - _rows(taken), "out": _rows(ports) - _rows(given)}
            counts = {name: count - unseen.get(name, 0) for name, count in counts.items()}
        self.meter.see(taken.values(), given)
        self.meter.record(counts, seconds)
        if (barrier := message.signal.barrier) and not self.operator.given_up:
            barrier.is_valid &= not self.broken
            try:
                barrier.give(self.meter, **self.save())
            except Exception as error:  # noqa: BLE001 - a step may raise anything
                barrier.fail(Error(f"the state of {self.node.name} cannot be saved: {describe(error)}"))
        return ports

    def fail(self, reason: str | None) -> None:
        """Reject all rows from here on. Its state may be half changed, and so would give wrong ones."""
        self.broken = True
        if reason:
            self.meter.fail(reason)

    def _local_operator(self) -> Operator:
        """Return an operator of this process that has all of its state."""
        return self.operator

    def _work(self, message: Message, before: int) -> Emitter:
        operator, signal, out = self.operator, message.signal, Emitter()
        if self.finished:
            return out
        if signal.statuses:
            self._report_statuses(signal.statuses, before, out)
        ports = message.ports if operator.ends_tracks else _visible(message.ports)
        combined = operator.combine(ports, out) if self._combines and any(map(len, ports.values())) else None
        for port, batch in interleave(ports if combined is None else {IN: combined}):
            if operator.key:
                self._between_timers(port, batch, out)
            else:
                self._isolating_faults(port, batch, out)
        if not operator.key and IN in message.ports and message.ports[IN].has_removals:
            operator.carry(message.ports[IN].hidden_removals(), out)
        operator.advance(self.clock, out)
        if self.node.upstream.live and self.clock != NO_TIME:
            operator.pass_time(self.clock, out)
        if signal.update and signal.update.step == self.node.name:
            _, name, version = signal.update
            operator.update(name, version.value, self.clock, out)
            if name in self.versions:
                self.versions[name].in_force = version
        if self.node.name in signal.resets:
            operator.reset(self.clock, out)
        has_ended = signal.ended.issuperset(self.node.inputs)
        if signal.closing or has_ended:
            operator.end(self.clock, out)
        if signal.stopping or has_ended:
            operator.finish(self.clock, out)
        if has_ended:
            operator.release()
            self.finished = True
            self.meter.end()
        return out

    def _report_statuses(self, all_news: Sequence[InputStatus], before: int, out: Emitter) -> None:
        """Discount the time that all of the step's inputs lost, and tell it of each."""
        own = [news for news in all_news if news.input in self.node.inputs]
        if outage := min(news.lost for news in own) if len(own) == len(self.node.inputs) else 0:
            self.operator.postpone(outage)
        for news in own:
            clock = min(max(news.clock, before), self.clock)
            self.operator.hear(news._replace(clock=clock, lost=news.lost - outage), out)

    def _between_timers(self, port: str, batch: Batch, out: Emitter) -> None:
        """Cut the batch wherever a timer is due, or could come to be, and fire it there."""
        operator, clocks, start = self.operator, batch.clock, 0
        while start < len(batch):
            now = clocks.item(start)
            operator.advance(now, out)
            if now == clocks.item(-1):  # no timer can fall between these rows
                operator.process(port, batch.slice(start, len(batch), now), out)
                return
            limits = [
                operator.next_timer(),
                None if operator.shortest_timer is None else now + operator.shortest_timer,
            ]
            limit = min((limit for limit in limits if limit is not None), default=None)
            stop = len(batch) if limit is None else int(np.searchsorted(clocks, max(limit, now), "right"))
            operator.process(port, batch.slice(start, stop, int(clocks[stop - 1])), out)
            start = stop

    def _isolating_faults(self, port: str, batch: Batch, out: Emitter) -> None:
        """Halve a batch that raises until the rows at fault stand alone."""
        attempt = Emitter()
        try:
            self.operator.process(port, batch, attempt)
        except (Exception, SystemExit) as error:
            reason, is_outage = describe(error), isinstance(error, OutageError)
            if is_outage and self.raises_outages and self.operator.waits:
                raise
        else:
            out.include(attempt)
            return
        if self.operator.given_up:
            return
        if len(batch) == 1 or is_outage:
            out.reject(batch, Problems.every(len(batch), reason))
            return
        middle = len(batch) // 2
        self._isolating_faults(port, batch.slice(0, middle, batch.end), out)
        self._isolating_faults(port, batch.slice(middle, len(batch), batch.end), out)

    def _gather(self, out: Emitter) -> Ports:
        if not (out.batches or out.rejected or out.late_rows):
            return GivenPorts(self.node.outgoing, self.clock)
        if unknown := out.batches.keys() - self.operator.outputs.keys():
            raise Error(f"it emitted on the port {min(unknown)!r}, which it does not declare.")
        emitted, ports = dict(out.batches), GivenPorts(self.node.outgoing, self.clock)
        if out.rejected:
            emitted[REJECTS] = [rejected_rows(self.node.name, *rejected) for rejected in out.rejected]
        if out.late_rows:
            emitted[LATE] = [*emitted.get(LATE, ()), *out.late_rows]
        for port, batches in emitted.items():
            if batches and (definition := self.node.outgoing.get(port)):
                batch = in_order(batches)
                if not batch.data.schema.equals(definition.arrow_schema):
                    raise Error(f"its rows on the port {port!r} do not have the definition that it declares.")
                ports[port] = Batch(definition, batch.data, batch.stamps, self.clock)
        return ports


def as_blob(snapshot: Snapshot) -> Blob:
    """Return a snapshot that is encoded at once, since it may share memory with the state."""
    return Blob.of(encode({}, snapshot))


def _visible(ports: Ports) -> Ports:
    for batch in ports.values():
        if batch.has_removals:
            return {port: own.visible() for port, own in ports.items()}
    return ports


def _rows(ports: Ports) -> int:
    return sum(map(len, ports.values()))
