"""A pipeline, as the driver runs it: the ticks of one group of inputs, and the workers that hold its partitions.

The driver sends each tick to every worker, and a few are on their way at a time. Now and then one carries a barrier, at
which the workers give their state. From that snapshot and the ticks since, the pipeline can be made again on any
workers, with the same results. That one mechanism serves a worker that is lost, one that joins, and one that leaves.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from geostreamz.cluster.calls import RowsPartedError, UnsharedOutputError, WorkerError, WorkerLostError
from geostreamz.cluster.driver.assignment import Assignment
from geostreamz.cluster.driver.dealing import Dealer
from geostreamz.cluster.driver.remote_step import NO_WORKERS
from geostreamz.cluster.driver.results import PipelineResults
from geostreamz.cluster.driver.ticks import PipelineSnapshot, PipelineTick, TickLog, TickQueue
from geostreamz.cluster.messages import PipelineSetup, Report
from geostreamz.cluster.placement import place
from geostreamz.cluster.serialization import outline
from geostreamz.cluster.worker_pool import WorkerPool
from geostreamz.messages import Error
from geostreamz.runtime.dataflow import PATIENCE_SECONDS
from geostreamz.runtime.plan import Plan
from geostreamz.runtime.queues.spill_queue import Waits
from geostreamz.runtime.reconfigure.task_builder import RunContext
from geostreamz.runtime.sources.remote import RemotePorts
from geostreamz.runtime.sources.stamping import no_records
from geostreamz.runtime.sources.stored import StoredSource
from geostreamz.runtime.ticks import GivenPorts, Ports, Signal, Taps

MOST_LOSSES = 5
"""How often in a row a pipeline may lose a worker over the same rows before those are taken to be the cause."""
_LOSSES_LIKE_ONE = 10
_KEEPS_LOSING = "it keeps losing workers. See whether an event kills them, and whether they can reach each other."
SNAPSHOT_SECONDS, _SNAPSHOT_ROWS, _SNAPSHOT_TICKS = 5.0, 1_000_000, 1_000
_TICKS_ON_THEIR_WAY, _FULL_TICKS_ON_THEIR_WAY = 8, 3
_MOST_HELD_ROWS, _MOST_HELD_TICKS = 2_000_000, 200_000  # behind a step that waits out an outage
_QUIET_SECONDS = 0.5  # between two ticks that bring only the clock
_GATHER_SECONDS = 1.0  # between two that are not full, while an input is behind
_LOOK_SECONDS = 0.2


class ChunkReader(Protocol):
    """A driver's part in an input that workers read."""

    @property
    def unread(self) -> int:
        """The records that are known to wait in the other system."""

    @property
    def is_behind(self) -> bool:
        """Whether many more records wait than those that it has handed on."""

    async def read_on(self, assignment: Assignment, rows_of_a_tick: Callable[[], int]) -> None:
        """Have these workers read it, until this is cancelled."""


class RemotePipeline:
    """The `ClusterPipeline` of one group of inputs. The run's loop owns it."""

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
        self._sources = {name: source for name, source in context.dataflow.tasks.sources.items() if name in plan}
        self._queue, self._log = TickQueue(), TickLog()
        self._results = PipelineResults(pool, context, plan, place(plan, at_driver), self._log, taps)
        self._steps = self._results.steps
        inputs = {name: no_records(source.definition, source.clock) for name, source in self._sources.items()}
        self._last = PipelineTick(
            Signal(ended=frozenset(name for name, own in self._sources.items() if own.ended)), inputs
        )
        self._is_over = self._has_ended(self._last)
        self._assignment: Assignment | None = None
        self._sent = 0  # the number of the first tick that the present workers have yet to get
        self._room: asyncio.Future[None] | None = None
        self._supervisor: asyncio.Task[None] | None = None
        self._loop, self._changed, self._snapshot_at = asyncio.get_running_loop(), asyncio.Event(), time.monotonic()
        self._sent_at, self._overdue = 0.0, 0  # the second is the records that inputs with a rate are behind by
        self._replayed_until, self._losses, self._is_held, self._rows_in_flight = 0, 0.0, False, 0

    # What the run calls. `ClusterPipeline` describes it.

    def driver_plan(self, plan: Plan) -> Plan:
        return self._results.driver_plan(plan)

    def serves(self, taps: Taps) -> bool:
        return self._results.tapped_ports(taps) == self._results.tapped

    def start(self) -> None:
        for task in self._steps.values():
            task.holder = self
        if not self._is_over:
            self._supervisor = asyncio.create_task(self._supervise())

    def send(self, signal: Signal, inputs: Mapping[str, Ports]) -> Waits:
        given = {name: ports for name, ports in inputs.items() if isinstance(ports, GivenPorts)}
        tick = PipelineTick(
            signal, given, {name: own.chunks for name, own in given.items() if isinstance(own, RemotePorts)}
        )
        if self._is_over:
            return self._results.pass_here(tick)
        if signal.barrier:
            tick.snapshot = PipelineSnapshot(signal.barrier.hold())
        for chunk, _ in (pair for own in tick.chunks.values() for pair in own):
            self._results.add_work(chunk.seconds, is_shared=True)
        if tick.rows:
            self._overdue = sum(own.quota() or 0 for own in self._sources.values() if isinstance(own, StoredSource))
        self._queue.put(tick)
        self._results.show_queues(self._queue)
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
        supervisor, is_live = self._supervisor, any(node.upstream.live for node in self._plan.values())
        if self._assignment and is_live and not self._context.backend.folder:
            self._queue = TickQueue()  # the state that is left in memory must be that of the rows that have gone out
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.drain(), PATIENCE_SECONDS)
        if supervisor and not self._is_over:  # or else it is letting go of the workers already
            supervisor.cancel()
        self._is_over, self._supervisor = True, None
        if supervisor:
            await asyncio.wait([supervisor])
            for output in self._results.outputs.values():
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
        if self._is_held or self._dataflow.paused_at or self._results.has_outage:
            return 0.0
        waiting = sum(source.meter.queued for source in self._sources.values()) + self._queue.rows + self._overdue
        return self._results.cost.seconds_of(waiting + sum(reader.unread for reader in self._readers.values()))

    @property
    def in_flight(self) -> float:
        """Do as `PoolUser.in_flight`."""
        return 0.0 if self._results.has_outage else self._results.cost.seconds_of(self._rows_in_flight)

    @property
    def is_warming_up(self) -> bool:
        """Do as `PoolUser.is_warming_up`."""
        return bool(self._rows_in_flight) and not self._results.has_worked_rows

    def post_to_all(self, method: str, *arguments: Any) -> None:
        """Do as `StepHolder.post_to_all`."""
        if assignment := self._assignment:
            with contextlib.suppress(RuntimeError):  # the run has ended
                self._loop.call_soon_threadsafe(assignment.post_to_all, method, *arguments)

    async def states_of(self, name: str) -> Sequence[tuple[bytes | None, int]] | None:
        """Do as `StepHolder.states_of`."""
        end, deadline = self._log.end + bool(self._queue.ticks), time.monotonic() + PATIENCE_SECONDS / 3
        while True:
            await self._until(lambda: self._is_over or self._results.done >= end or time.monotonic() > deadline)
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
                await self._until(lambda: self._pool.usable() or not self._pool.workers)
                for task in () if self._pool.workers else self._steps.values():
                    task.meter.link_down(NO_WORKERS)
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
            self._results.placements = place(self._plan, self._at_driver, self._on_one)
            self._steps[name].meter.notify("it runs on one worker, because rows of one event have different keys.")
        except UnsharedOutputError as refusal:
            name, reason = refusal.args
            self._results.outputs[name].is_refused = True
            self._dataflow.tasks.meters[name].notify(f"the driver writes it, because a worker cannot: {reason}")
        except (WorkerLostError, WorkerError) as error:
            if isinstance(error, WorkerLostError):
                self._pool.doubt(lost := error.args[0])
            # Several workers may be lost together, and then each shows only as the next assignment begins.
            self._losses += 1 if self._assignment or not lost else 1 / _LOSSES_LIKE_ONE
            if self._losses >= MOST_LOSSES:
                raise Error(_KEEPS_LOSING if lost else f"a worker failed: {error}") from None
        finally:
            self._assignment = None
            await assignment.close(but=lost)

    async def _setups(self, assignment: Assignment) -> list[PipelineSetup]:
        count, log, placements = len(assignment), self._log, self._results.placements
        self._sent, self._replayed_until, self._rows_in_flight = log.first, log.end, 0
        self._results.begin_assignment(count)
        writers = {
            name: writer for name, own in self._results.outputs.items() if (writer := await own.share(assignment, log))
        }
        steps = {}
        for name, task in self._steps.items():
            is_split = placements[name].place == "by key"
            steps[name] = await asyncio.to_thread(task.setups, count, assignment.versions, is_split=is_split)
        plan = {name: outline(node) for name, node in self._plan.items()}
        results = {name: receiver.ports for name, receiver in self._results.receivers.items()}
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
        async with asyncio.TaskGroup() as group:
            reading = [
                group.create_task(own.read_on(assignment, self._rows_of_a_tick)) for own in self._readers.values()
            ]
            await self._keep_dealing(
                assignment, Dealer(assignment, self._plan, self._results.placements, self._results.dealt_ports())
            )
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
            self._sent, self._rows_in_flight = self._sent + 1, self._rows_in_flight + tick.rows
            await dealer.deal(tick)

    def _must_end(self, assignment: Assignment) -> bool:
        return (self._has_ended(self._last) and not self._queue.ticks) or self._must_move(assignment)

    def _must_move(self, assignment: Assignment) -> bool:
        """A barrier cannot pass a step that waits out an outage."""
        workers = self._pool.usable()
        differs = bool(workers) and set(workers) != set(assignment.workers) and not self._pool.is_growing
        is_wanted = differs or any(output.wants_new_workers for output in self._results.outputs.values())
        return is_wanted and not self._results.has_outage

    def _can_send(self, assignment: Assignment) -> bool:
        log, sent = self._log, self._sent
        if sent == log.end:
            if self._must_move(assignment):
                return bool(len(log)) and not log[sent - 1].snapshot
            if not self._queue.ticks or self._is_gathering:
                return False
        results, done = self._results, self._results.done_past_outages
        is_held_up = sent - results.done > _MOST_HELD_TICKS or log.rows_between(results.done, sent) > _MOST_HELD_ROWS
        is_full = log.rows_between(done, sent) >= _FULL_TICKS_ON_THEIR_WAY * self._rows_of_a_tick()
        return not (is_full or sent - done >= _TICKS_ON_THEIR_WAY or (results.has_outage and is_held_up))

    @property
    def _is_gathering(self) -> bool:
        """Whether the ticks that wait are to be joined by more. Each chunk of a backlog would cost every worker one."""
        queue, waited = self._queue, time.monotonic() - self._sent_at
        if any(reader.is_behind for reader in self._readers.values()):
            return waited < _GATHER_SECONDS and 2 * queue.rows <= self._rows_of_a_tick() and queue.is_plain
        return waited < _QUIET_SECONDS and not queue.rows and queue.is_plain

    def _take_report(self, worker: int, report: Report) -> None:
        before = self._results.done
        self._results.take_report(worker, report)
        self._rows_in_flight = self._log.rows_between(self._results.done, self._sent)
        if self._results.done > max(before, self._replayed_until - 1):
            self._losses = 0
        self._results.show_queues(self._queue)
        self._wake()

    # Sending ticks.

    def _rows_of_a_tick(self) -> int:
        return self._results.cost.rows_of_a_tick(len(self.workers) or 1)

    def _has_ended(self, tick: PipelineTick) -> bool:
        return len(tick.signal.ended) == len(self._sources)

    @property
    def _has_caught_up(self) -> bool:
        """Whether there are workers, and they have worked all that earlier ones had."""
        return self._assignment is not None and (self._results.done >= self._replayed_until or self._results.has_outage)

    def _ask_for_snapshot(self) -> PipelineSnapshot:
        if not self._queue.ticks:
            self._queue.put(self._last.without_rows())
        tick = self._queue.ticks[-1]
        tick.snapshot = tick.snapshot or PipelineSnapshot()
        self._wake()
        return tick.snapshot

    def _next_tick(self, *, is_last: bool) -> PipelineTick:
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
        self._results.waits += self._results.send_inputs(tick)
        if self._room and self._queue.rows < self._rows_of_a_tick():
            self._room.set_result(None)
            self._room = None
        return tick

    async def _wait_for_outputs(self) -> None:
        self._is_held = True
        try:
            while self._results.waits:
                await self._results.waits.pop()
        finally:
            self._is_held = False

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
