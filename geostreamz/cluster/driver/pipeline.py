"""A pipeline, as the driver runs it: the ticks of one group of inputs, and the workers that hold its partitions.

The driver sends each tick to every worker, and a few are on their way at a time. Now and then one carries a barrier, at
which the workers give their state. From that snapshot and the ticks since, the pipeline can be made again on any
workers, with the same results. That one mechanism serves a worker that is lost, one that joins, and one that leaves.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Protocol

from geostreamz.cluster.calls import RowsPartedError, UnsharedOutputError, WorkerError, WorkerLostError
from geostreamz.cluster.driver.assignment import Assignment
from geostreamz.cluster.driver.dealing import Dealer
from geostreamz.cluster.driver.load import RowCost
from geostreamz.cluster.driver.receivers import OutputReceiver, Receiver, SenderReceiver, UndoingReceiver
from geostreamz.cluster.driver.remote_step import RemoteStep
from geostreamz.cluster.driver.ticks import PipelineSnapshot, Tick, TickLog, TickQueue
from geostreamz.cluster.messages import PipelineSetup, Report
from geostreamz.cluster.placement import place
from geostreamz.cluster.serialization import outline
from geostreamz.cluster.worker_pool import WorkerPool
from geostreamz.contracts.description import Link, upstream_of
from geostreamz.contracts.element import IN
from geostreamz.messages import Error
from geostreamz.runtime.dataflow import PATIENCE_SECONDS
from geostreamz.runtime.plan import Plan, described
from geostreamz.runtime.queues.spill_queue import Waits
from geostreamz.runtime.reconfigure.task_builder import RunContext
from geostreamz.runtime.sources.remote import RemotePorts
from geostreamz.runtime.sources.stamping import no_records
from geostreamz.runtime.sources.stored import StoredSource
from geostreamz.runtime.ticks import GivenPorts, Message, Ports, Signal, Taps

MOST_LOSSES = 5
"""How often in a row a pipeline may lose a worker over the same rows before those are taken to be the cause."""
SNAPSHOT_SECONDS, _SNAPSHOT_ROWS, _SNAPSHOT_TICKS = 5.0, 1_000_000, 1_000
_TICKS_ON_THEIR_WAY, _FULL_TICKS_ON_THEIR_WAY = 8, 4
_MOST_HELD_ROWS, _MOST_HELD_TICKS = 2_000_000, 200_000  # behind a step that waits out an outage
_QUIET_SECONDS = 0.3  # between two ticks that bring only the clock
_LOOK_SECONDS = 0.1


class ChunkReader(Protocol):
    """A driver's part in an input that workers read."""

    @property
    def unread(self) -> int:
        """The records that are known to wait in the other system."""

    async def read_on(self, assignment: Assignment, rows_of_a_tick: Callable[[], int]) -> None:
        """Have these workers read it, until this is cancelled."""


class RemotePipeline:
    """The `Pipeline` of one group of inputs. The run's loop owns it."""

    def __init__(
        self,
        pool: WorkerPool,
        context: RunContext,
        plan: Plan,
        readers: Mapping[str, ChunkReader],
        at_driver: Collection[str],
        taps: Taps,
    ) -> None:
        """The inputs and the outputs `at_driver` are not for workers to read or to write."""
        self._pool, self._context, self._plan, self._readers = pool, context, plan, readers
        self._dataflow, self._at_driver, self._on_one = context.dataflow, at_driver, set[str]()
        self._placements, tasks = place(plan, at_driver), context.dataflow.tasks
        self._sources = {name: source for name, source in tasks.sources.items() if name in plan}
        self._steps = {
            name: task for name, task in tasks.steps.items() if name in plan and isinstance(task, RemoteStep)
        }
        self._tapped = self._tapped_ports(taps)
        self._receivers = self._make_receivers()
        self._outputs = {name: own for name, own in self._receivers.items() if isinstance(own, OutputReceiver)}
        self._steps_above = {
            name: upstream_of(described(plan), [name]) & self._steps.keys() for name in self._receivers
        }
        self._queue, self._log = TickQueue(), TickLog()
        self._cost = RowCost(context.batch_rows, waits=any(task.operator.waits for task in self._steps.values()))
        inputs = {name: no_records(source.definition, source.clock) for name, source in self._sources.items()}
        self._last = Tick(Signal(ended=frozenset(name for name, own in self._sources.items() if own.ended)), inputs)
        self._is_over = self._has_ended(self._last)
        self._assignment: Assignment | None = None
        self._sent = self._done = (
            0  # the numbers of the first ticks that the present workers have yet to get, and to work
        )
        self._waits: Waits = []
        self._room: asyncio.Future[None] | None = None
        self._supervisor: asyncio.Task[None] | None = None
        self._loop, self._changed, self._snapshot_at = asyncio.get_running_loop(), asyncio.Event(), time.monotonic()
        self._sent_at, self._overdue = 0.0, 0  # the second is the records that inputs with a rate are behind by
        self._replayed_until, self._losses, self._is_held = 0, 0, False

    def _tapped_ports(self, taps: Taps) -> set[tuple[str, str]]:
        return {(name, port) for name, own in taps.items() for port, _ in own if self._is_on_workers(name)}

    def _is_on_workers(self, name: str) -> bool:
        return name in self._plan and self._placements[name].place != "driver"

    def _make_receivers(self) -> dict[str, Receiver]:
        wanted, receivers = set(self._tapped), dict[str, Receiver]()
        for name, node in self._plan.items():
            if node.logical.kind == "output" and self._is_on_workers(name):
                receivers[name] = (SenderReceiver if node.sends else UndoingReceiver)(self._dataflow, node)
            elif node.logical.kind == "output":
                wanted |= {(link.name, self._plan[link.name].port_of(link)) for link in node.logical.links}
        for name in {name for name, _ in wanted if self._is_on_workers(name)}:
            receivers[name] = Receiver(
                self._dataflow, self._plan[name], sorted(port for own, port in wanted if own == name)
            )
        return receivers

    # What the run calls. `Pipeline` describes it.

    def driver_plan(self, plan: Plan) -> Plan:
        own = {}
        for name, node in plan.items():
            if receiver := self._receivers.get(name):
                own[receiver.stand_in.name] = receiver.stand_in
            if receiver and name in self._outputs:
                own[name] = replace(node, logical=replace(node.logical, sources={IN: (Link(receiver.stand_in.name),)}))
            elif not self._is_on_workers(name):
                own[name] = node
        return own

    def serves(self, taps: Taps) -> bool:
        return self._tapped_ports(taps) == self._tapped

    def start(self) -> None:
        for task in self._steps.values():
            task.holder = self
        if not self._is_over:
            self._supervisor = asyncio.create_task(self._supervise())

    def send(self, signal: Signal, inputs: Mapping[str, Ports]) -> Waits:
        given = {name: ports for name, ports in inputs.items() if isinstance(ports, GivenPorts)}
        tick = Tick(signal, given, {name: own.chunks for name, own in given.items() if isinstance(own, RemotePorts)})
        if self._is_over:
            return self._pass_here(tick)
        if signal.barrier:
            tick.snapshot = PipelineSnapshot(signal.barrier.hold())
        for chunk, _ in (pair for own in tick.chunks.values() for pair in own):
            self._add_work(chunk.seconds, is_shared=True)
        if tick.rows:
            self._overdue = sum(own.quota() or 0 for own in self._sources.values() if isinstance(own, StoredSource))
        self._queue.put(tick)
        self._show_queues()
        self._wake()
        if self._queue.rows < self._rows_of_a_tick():
            return []
        self._room = self._room or self._loop.create_future()
        return [asyncio.shield(self._room)]

    async def drain(self) -> None:
        if not self._is_over and (self._queue.ticks or len(self._log)):
            snapshot = self._ask_for_snapshot()
            await self._until(lambda: snapshot.is_whole or self._is_over)

    async def close(self) -> None:
        supervisor, keeps_state = self._supervisor, not self._context.backend.folder and self._assignment
        if (
            supervisor
            and not supervisor.done()
            and keeps_state
            and any(own.upstream.live for own in self._plan.values())
        ):
            self._queue = TickQueue()  # the state that is left in memory must be that of the rows that have gone out
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.drain(), PATIENCE_SECONDS)
        self._is_over, self._supervisor = True, None
        if supervisor:
            supervisor.cancel()
            await asyncio.wait([supervisor])
            for output in self._outputs.values():
                output.close()
        self._wake()

    # What its steps and the pool call.

    @property
    def workers(self) -> Sequence[str]:
        """Those that must not be released yet."""
        return assignment.workers if (assignment := self._assignment) else ()

    @property
    def backlog(self) -> float:
        """The seconds of one worker's time that wait, and that several could share."""
        if self._is_held or self._dataflow.paused_at or any(task.outage for task in self._steps.values()):
            return 0.0
        waiting = sum(source.meter.queued for source in self._sources.values()) + self._queue.rows + self._overdue
        return self._cost.seconds_of(waiting + sum(reader.unread for reader in self._readers.values()))

    def post_to_all(self, method: str, *arguments: Any) -> None:
        """Do as `StepHolder.post_to_all`."""
        if assignment := self._assignment:
            with contextlib.suppress(RuntimeError):  # the run has ended
                self._loop.call_soon_threadsafe(assignment.post_to_all, method, *arguments)

    async def states_of(self, name: str) -> Sequence[tuple[bytes | None, int]] | None:
        """Do as `StepHolder.states_of`."""
        end, deadline = self._log.end + bool(self._queue.ticks), time.monotonic() + PATIENCE_SECONDS / 3
        while True:
            await self._until(lambda: self._is_over or self._done >= end or time.monotonic() > deadline)
            await self._until(lambda: self._is_over or self._has_caught_up)
            if self._is_over or not (assignment := self._assignment):
                return None
            asked = (assignment.call(own, "state_of", name) for own in range(len(assignment)))
            calls = asyncio.gather(*asked, return_exceptions=True)
            try:
                while not calls.done() and self._assignment is assignment:
                    await asyncio.wait([calls], timeout=_LOOK_SECONDS)
                if calls.done() and not any(isinstance(found, WorkerLostError) for found in calls.result()):
                    return list(map(_unless_raised, calls.result()))
            finally:
                calls.cancel()
            await asyncio.sleep(_LOOK_SECONDS)

    # Assigning the partitions.

    async def _supervise(self) -> None:
        self._pool.users.add(self)
        try:
            while not self._is_over:
                await self._until(self._pool.usable)
                await self._assign(Assignment(self._pool, self._pool.usable()))
        except Exception as error:  # noqa: BLE001 - unreported, it would leave the run hanging
            self._context.crash(error)
        finally:
            self._pool.users.discard(self)

    async def _assign(self, assignment: Assignment) -> None:
        """Run on some workers for as long as they are the right ones, and can."""
        lost = None
        try:
            if assignment.workers:
                await assignment.run(
                    await self._setups(assignment), self._take_report, partial(self._run_on, assignment)
                )
        except RowsPartedError as parted:
            self._on_one.add(name := parted.args[0])
            self._placements = place(self._plan, self._at_driver, self._on_one)
            self._steps[name].meter.notify("it runs on one worker, because rows of one event have different keys.")
        except UnsharedOutputError as refusal:
            name, reason = refusal.args
            self._outputs[name].is_refused = True
            self._dataflow.tasks.meters[name].notify(f"the driver writes it, because a worker cannot: {reason}")
        except (WorkerLostError, WorkerError) as error:
            if isinstance(error, WorkerLostError):
                self._pool.doubt(lost := error.args[0])
            self._losses += 1
            if self._losses >= MOST_LOSSES:
                raise Error(
                    "each worker that was given its rows died." if lost else f"a worker failed: {error}"
                ) from None
        finally:
            self._assignment = None
            await assignment.close(but=lost)

    async def _setups(self, assignment: Assignment) -> list[PipelineSetup]:
        count, log, placements = len(assignment), self._log, self._placements
        self._sent = self._done = log.first
        self._replayed_until = log.end
        for name, receiver in self._receivers.items():
            receiver.begin_assignment(count, log, placements[name].tie_key)
        for state in (state for tick in log.snapshots if tick.snapshot for state in tick.snapshot.steps.values()):
            state.parts = ()
        writers = {name: writer for name, own in self._outputs.items() if (writer := await own.share(assignment, log))}
        steps = {}
        for name, task in self._steps.items():
            task.begin_assignment(count, replays=bool(len(log)))
            is_split = placements[name].place == "by key"
            steps[name] = await asyncio.to_thread(task.setups, count, assignment.versions, is_split=is_split)
        plan = {name: outline(node) for name, node in self._plan.items()}
        results = {name: receiver.ports for name, receiver in self._receivers.items()}
        common = self._context.service, bool(self._context.backend.folder), assignment.workers
        return [
            PipelineSetup(
                *common,
                number,
                plan,
                placements,
                {name: own[number] for name, own in steps.items()},
                writers,
                assignment.versions.first,
                results,
            )
            for number in range(count)
        ]

    async def _run_on(self, assignment: Assignment) -> None:
        self._assignment, self._losses = assignment, self._losses * bool(len(self._log))
        for task in self._steps.values():
            task.resume_assignment()
        ports = {name: {port for own, port in self._tapped if own == name} for name in self._sources}
        for name, node in self._plan.items():
            for link in (link for link in node.logical.links if link.name in ports):
                if self._is_on_workers(name) or self._is_on_workers(link.name):
                    ports[link.name].add(self._plan[link.name].port_of(link))
        async with asyncio.TaskGroup() as group:
            reading = [
                group.create_task(own.read_on(assignment, self._rows_of_a_tick)) for own in self._readers.values()
            ]
            await self._keep_dealing(assignment, Dealer(assignment, self._plan, self._placements, ports))
            for reader in reading:
                reader.cancel()

    async def _keep_dealing(self, assignment: Assignment, dealer: Dealer) -> None:
        """Send ticks until the inputs end, or until other workers are wanted and a snapshot has all the state."""
        log = self._log
        while True:
            await self._until(lambda: self._can_send(assignment) or (not len(log) and self._must_end(assignment)))
            if self._sent < log.end:
                tick = log[self._sent]
            elif not len(log) and self._must_end(assignment):
                self._is_over = self._has_ended(self._last) and not self._queue.ticks
                return
            else:
                await self._wait_for_outputs()
                tick = self._next_tick(is_last=self._must_move(assignment))
            self._sent += 1
            await dealer.deal(tick)

    def _must_end(self, assignment: Assignment) -> bool:
        return (self._has_ended(self._last) and not self._queue.ticks) or self._must_move(assignment)

    def _must_move(self, assignment: Assignment) -> bool:
        """A barrier cannot pass a step that waits out an outage."""
        workers = self._pool.usable()
        differs = bool(workers) and set(workers) != set(assignment.workers) and not self._pool.is_growing
        is_wanted = differs or any(output.wants_new_workers for output in self._outputs.values())
        return is_wanted and not any(task.outage for task in self._steps.values())

    def _can_send(self, assignment: Assignment) -> bool:
        log, sent = self._log, self._sent
        if sent == log.end:
            if self._must_move(assignment):
                return bool(len(log)) and not log[sent - 1].snapshot
            if not self._queue.ticks or (self._queue.is_quiet and time.monotonic() - self._sent_at < _QUIET_SECONDS):
                return False
        waiting = {name for name, task in self._steps.items() if task.outage}
        done = min(
            (own.gathered for name, own in self._receivers.items() if not waiting & self._steps_above[name]),
            default=self._done,
        )
        is_held_up = sent - self._done > _MOST_HELD_TICKS or log.rows_between(self._done, sent) > _MOST_HELD_ROWS
        is_full = log.rows_between(done, sent) >= _FULL_TICKS_ON_THEIR_WAY * self._rows_of_a_tick()
        return not (is_full or sent - done >= _TICKS_ON_THEIR_WAY or (waiting and is_held_up))

    # Sending ticks.

    def _rows_of_a_tick(self) -> int:
        return self._cost.rows_of_a_tick(len(self.workers) or 1)

    def _has_ended(self, tick: Tick) -> bool:
        return len(tick.signal.ended) == len(self._sources)

    @property
    def _has_caught_up(self) -> bool:
        """Whether there are workers, and they have worked all that earlier ones had."""
        return self._assignment is not None and (
            self._done >= self._replayed_until or any(task.outage for task in self._steps.values())
        )

    def _ask_for_snapshot(self) -> PipelineSnapshot:
        if not self._queue.ticks:
            self._queue.put(self._last.without_rows())
        tick = self._queue.ticks[-1]
        tick.snapshot = tick.snapshot or PipelineSnapshot()
        self._wake()
        return tick.snapshot

    def _next_tick(self, *, is_last: bool) -> Tick:
        """Take a tick that has never been sent, and log it. The last for some workers brings only a barrier."""
        log, is_empty = self._log, is_last or not self._queue.ticks
        tick = self._last.without_rows() if is_empty else self._queue.take(self._rows_of_a_tick())
        is_old = time.monotonic() - self._snapshot_at > SNAPSHOT_SECONDS and log.rows_between(log.first, log.end)
        is_due = not log.snapshots and (is_old or log.rows_here > _SNAPSHOT_ROWS or len(log) > _SNAPSHOT_TICKS)
        if is_due or is_last or tick.signal.ended != self._last.signal.ended or self._has_ended(tick):
            tick.snapshot = tick.snapshot or PipelineSnapshot()
        if update := tick.signal.update:
            self._steps[update.step].note_update(update)
        if tick.snapshot:
            tick.snapshot.steps = {name: task.new_state() for name, task in self._steps.items()}
            self._snapshot_at = time.monotonic()
        log.add(tick)
        self._sent_at = time.monotonic()
        self._last = tick.without_rows()
        self._waits += self._send_inputs(tick)
        if self._room and self._queue.rows < self._rows_of_a_tick():
            self._room.set_result(None)
            self._room = None
        return tick

    def _send_inputs(self, tick: Tick) -> Waits:
        """Give the driver's graph the rows of the inputs that the driver reads."""
        graph, here = self._dataflow.graph, (name for name in tick.inputs if not self._is_on_workers(name))
        assert graph is not None
        return [wait for name in here for wait in graph.sends[name](Message(tick.signal, tick.inputs[name]))]

    async def _wait_for_outputs(self) -> None:
        self._is_held = True
        try:
            while self._waits:
                await self._waits.pop()
        finally:
            self._is_held = False

    def _pass_here(self, tick: Tick) -> Waits:
        """Pass on a tick that follows the end of the inputs, such as the last checkpoint's."""
        waits, end = self._send_inputs(tick), max(ports.end for ports in tick.inputs.values())
        for receiver in self._receivers.values():
            waits += receiver.send(Message(tick.signal, GivenPorts(receiver.stand_in.outgoing, end)))
        if barrier := tick.signal.barrier:
            for task in self._steps.values():
                task.give(barrier)
        return waits

    # Taking results.

    def _take_report(self, worker: int, report: Report) -> None:
        log = self._log
        for name, notice in report.notices:
            self._sources[name].meter.notify(notice)
        for name, status in report.statuses.items():
            self._steps[name].take_status(worker, status)
        for name, changes, part in report.changes:
            task = self._steps[name]
            task.take_changes(worker, changes, part)
            self._add_work(changes.seconds if changes else 0.0, is_shared=self._placements[name].place != "one worker")
            while parts := task.whole_parts():
                states = (tick.snapshot.steps[name] for tick in log.snapshots if tick.snapshot)
                state = next(state for state in states if not state.parts)
                state.parts, state.counts, state.error = parts, task.meter.save(), task.meter.error
        for name, rows, changes in report.results:
            self._add_work(changes.seconds if changes else 0.0, is_shared=self._placements[name].place != "one worker")
            receiver = self._receivers[name]
            self._waits += receiver.take(worker, (rows, changes), log)
            for step in self._steps_above[name] if receiver.gathered > log.first else ():
                self._steps[step].rejects.pass_to(self._steps[step].meter, log[receiver.gathered - 1].end)
        if (done := min(receiver.gathered for receiver in self._receivers.values())) > self._done:
            self._cost.add_rows(log.rows_between(self._done, done))
            self._done, self._losses = done, self._losses * (done < self._replayed_until)
        while log.snapshots and log.snapshots[0].number < done and self._adopt(log.snapshots[0]):
            log.trim()
        self._show_queues()
        self._wake()

    def _adopt(self, tick: Tick) -> bool:
        """Go on from a tick's snapshot, if it is whole."""
        snapshot = tick.snapshot
        if not snapshot or not all(state.parts for state in snapshot.steps.values()):
            return False
        for name, task in self._steps.items():
            task.adopt(snapshot.steps[name])
            if tick.signal.barrier:
                task.give(tick.signal.barrier)
        for name, output in self._outputs.items():
            if isinstance(output, UndoingReceiver) and name in snapshot.counts:
                output.saved_counts = snapshot.counts[name]
        snapshot.is_whole = True
        snapshot.on_whole()
        return True

    def _add_work(self, seconds: float, *, is_shared: bool) -> None:
        self._cost.add_work(seconds, is_shared=is_shared)
        self._pool.busy_seconds += seconds

    def _show_queues(self) -> None:
        """Have the rows that no step's queue has, here or on their way, count for the steps that read the inputs."""
        statuses, log = {name: task.status for name, task in self._steps.items()}, self._log
        first = log.end if any(status.queued for status in statuses.values()) else self._done
        rows = log.rows_between(first, log.end) + self._queue.rows
        ticks = chain(map(log.__getitem__, range(first, log.end)), self._queue.ticks)
        since = next((tick.oldest for tick in ticks if tick.rows), None) if rows else None
        for name, task in self._steps.items():
            queued, oldest, _ = statuses[name]
            if any(link.name in self._sources for link in task.node.logical.links):
                queued, oldest = queued + rows, oldest or since
            task.meter.queued, task.meter.oldest = queued, oldest if task.node.upstream.live else None

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], object]) -> None:
        """It also looks now and then, since the pool's workers change in another thread."""
        while not condition():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS):
                    await self._changed.wait()


def _unless_raised(result: Any) -> Any:
    if isinstance(result, BaseException):
        raise result
    return result
