"""One run of a service, from its start to its end, through any number of edits."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import AsyncIterator, Callable, Collection, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import pyarrow as pa

from geostreamz.contracts.description import upstream_of
from geostreamz.events.batch import Batch
from geostreamz.messages import Error, about, describe, suggest
from geostreamz.runtime.checkpoint.backend import stopped_state
from geostreamz.runtime.checkpoint.coordinator import CheckpointCoordinator
from geostreamz.runtime.checkpoint.recovery import Recovery
from geostreamz.runtime.identity import Identity
from geostreamz.runtime.loop_thread import EndedError, LoopThread
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import EarlierPlan, Plan, described, input_groups
from geostreamz.runtime.reconfigure.closing_rows import closing_rows
from geostreamz.runtime.reconfigure.pending_connections import PendingConnections
from geostreamz.runtime.reconfigure.reused_tasks import Succession, Tasks
from geostreamz.runtime.reconfigure.task_builder import RunContext, TaskBuilder, Workers
from geostreamz.runtime.resource_updates import ResourceUpdates
from geostreamz.runtime.scheduler import SourceScheduler
from geostreamz.runtime.sources.arrivals import Arrivals
from geostreamz.runtime.sources.generated import GeneratedSource
from geostreamz.runtime.sources.live.in_memory import MemoryFeed, resume_all
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.tasks.sender import SenderTask
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.tasks.task_queue import TaskQueue
from geostreamz.runtime.ticks import Resent, Taps
from geostreamz.storage.blobs import BlobStore

if TYPE_CHECKING:
    from geostreamz.runtime.graph import Graph

Status = Literal["new", "running", "paused", "failing", "finished", "stopped", "failed", "scheduled"]

_PATIENCE_SECONDS = 3.0
_STOP_SECONDS = 5.0
_TICK_SECONDS_ON_A_CLUSTER = 0.025  # about as long as a task's journey
_log = logging.getLogger(__name__)

_BEFORE_ALL_RECORDS = 1  # a stamp


class StatePlace(NamedTuple):
    """Where a run keeps its state."""

    folder: Path | None
    is_chosen: bool = False
    """Whether the user named the folder. Only then do stored inputs go on, and steps keep rows back at a stop."""


class Run:
    """Its public methods are for other threads, and raise `EndedError` once it is over."""

    def __init__(
        self,
        name: str,
        batch_rows: int,
        notify: Callable[[str], None],
        state: StatePlace,
        workers: Workers | None,
        stopped: Sequence[Identity],
        earlier_plan: Callable[[Recovery], EarlierPlan | None],
    ) -> None:
        """It goes on from its folder's checkpoint, or else from the `left_in_memory` of a run that has `stopped`.

        If its first plan is an edit of the one that was saved, the `earlier_plan` is run before it.
        """
        self.state = state
        self.left_in_memory = stopped
        """With no state folder: the state that no element has taken over and, once the run is over, all of it."""
        self.status: Status = "running"
        self.meters: Mapping[str, Meter] = {}
        self.crashed: BaseException | None = None
        """What ended the run, if that was no one element's failure."""
        self._notify, self._earlier_plan = notify, earlier_plan
        self._log = logging.LoggerAdapter(_log, {"service": name})
        self._thread = LoopThread(name)
        self._arrivals = Arrivals(self._thread.loop)
        try:
            with about(""):
                self._checkpoints = (
                    CheckpointCoordinator(state.folder, name, self._arrivals, notify) if state.folder else None
                )
        except BaseException:
            self._thread.loop.call_soon_threadsafe(self._thread.end)
            raise
        disk = self._checkpoints.folder.blobs if self._checkpoints else BlobStore()
        self._stage = RunContext(
            name, batch_rows, self._arrivals, disk, self._checkpoints, notify, self._spoilt, workers
        )
        self._over = threading.Event()
        self._changing = asyncio.Lock()
        self._cast = Tasks()
        self._graph: Graph | None = None
        self._groups: list[SourceScheduler] = []
        self._drivers: list[asyncio.Task[None]] = []
        self._endings: set[asyncio.Task[None]] = set()
        self._paused_at: int | None = None
        self._started_at: int | None = self._arrivals.stamp()  # until its first plan runs

    @property
    def plan(self) -> Plan:
        """What is running, or was when the run ended."""
        return self._cast.plan

    @property
    def is_over(self) -> bool:
        """Whether the run has ended."""
        return self._over.is_set()

    @property
    def failed_steps(self) -> list[str]:
        """The steps of live flows that have failed, and reject all rows until the next run."""
        return [name for name, each in self._cast.steps.items() if each.meter.error and each.node.upstream.live]

    def swap(self, plan: Plan, taps: Taps, state: StatePlace | None = None, *, again: bool) -> None:
        """Run `plan` from the next batch on. With `again`, inputs that have ended begin again.

        A run with no state folder can be given a new one as `state`.
        """
        if self._graph:
            self._thread.call(partial(self._edit, plan, taps, again, state or self.state))
        else:
            self._thread.call(partial(self._begin, plan, taps))

    def tap(self, taps: Taps) -> None:
        """Change who watches the plan that is running."""
        if self._graph:
            self._graph.taps = taps

    def pause(self, paused: bool) -> None:
        """Hold the inputs, or let them go on."""
        self._thread.call(partial(self._pause, paused))

    def set_speed(self, speed: float | None) -> None:
        """Change the pace of stored inputs."""

        async def change() -> None:
            for group in self._groups:
                group.set_speed(speed)
            self._arrivals.wake()

        self._thread.call(change)

    def live_feed(self, name: str) -> LiveSource:
        """Return the feed of a live input."""
        feeds = {each: feed for each, feed in self._cast.feeds.items() if isinstance(feed, LiveSource)}
        if name not in feeds:
            raise Error(f"no live input {name!r} is running. {suggest(name, feeds)}")
        return feeds[name]

    def set_rate(self, name: str, rate: float | None, blocksize: int | None) -> None:
        """Change the pace of an input that makes its records."""

        async def change() -> None:
            if isinstance(feed := self._cast.feeds.get(name), GeneratedSource):
                feed.set_rate(rate, blocksize)
            self._arrivals.wake()

        self._thread.call(change)

    def resend(self, name: str, rows: Callable[[], pa.RecordBatch]) -> None:
        """Give a step or an output what `rows` returns. No checkpoint falls between the two."""

        async def send() -> None:
            async with self._alone():
                inputs = self.plan[name].inputs
                if all(self._cast.feeds[each].ended for each in inputs):
                    raise Error(f"the input of {name} has ended. Run the service again instead.")
                self._group_of(name).resend(Resent(name, rows()))

        self._thread.call(send)

    def flush(self) -> None:
        """Wait until all that live inputs have received, and all edits, have reached the outputs."""
        self._thread.call(self._flush)

    def current(self, step: str) -> Batch:
        """Return what a step holds open, or did when the run ended."""

        async def between_ticks() -> Batch:
            runner = self._cast.steps[step]
            if self._graph and runner.apart and runner.has_state:
                return await self._graph.lanes[step].worker.do(runner.current)
            return runner.current()

        with contextlib.suppress(EndedError):
            return self._thread.call(between_ticks)
        return self._cast.steps[step].current()

    def stop(self, *, drain: bool) -> None:
        """End the run. With `drain`, rows that have been received are first passed through."""
        if self._thread.is_inside():  # a sink that stops its own service cannot wait for itself
            threading.Thread(target=partial(self.stop, drain=drain), daemon=True).start()
            return
        for runner in (self._cast.steps if self._checkpoints else self._cast.deferring).values():
            runner.hurry()
        try:
            self._thread.call(self._stop if drain else partial(self._end, "stopped", abandon=True))
        except EndedError:
            pass
        except KeyboardInterrupt:
            self.stop(drain=False)  # its inputs are closed by now, so it cannot go on
            raise
        self.wait(None)

    def wait(self, timeout: float | None) -> bool:
        """Wait for the run to end, and tell whether it has."""
        if self._over.wait(timeout):
            self._thread.join()
        return self.is_over

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """Let one change at a time happen, and none after the end."""
        async with self._changing:
            if self.is_over:
                raise asyncio.CancelledError
            yield

    async def _begin(self, plan: Plan, taps: Taps) -> None:
        async with self._alone():
            recovery = self._recovery(plan, plan.keys())
            try:
                before = self._earlier_plan(recovery)
            except Error as error:
                before = None
                self._notify(f"what the steps held open before the edit cannot be closed: {error}")
            if before:
                recovery.note_resumed(before.parts)
                await self._swap(before.plan, {}, Succession(self._cast, before.plan, again=False), recovery, before)
                recovery.forget(before.plan)
            unopened = [each for each in self._cast.feeds.values() if isinstance(each, LiveSource)]
            await self._swap(plan, taps, Succession(self._cast, plan, again=False), recovery)
            for name, feed in self._cast.feeds.items():
                if isinstance(feed, LiveSource) and feed in unopened:
                    with about(f"input {name}"):
                        await asyncio.to_thread(feed.listen)
            self._started_at = None
            place = f"its state in {self.state.folder}" if self.state.folder else "no state folder"
            self._log.info("started, with %s.", place)

    async def _edit(self, plan: Plan, taps: Taps, again: bool, state: StatePlace) -> None:
        async with self._alone():
            before, stage, folder = self.state, self._stage, None if self._checkpoints else state.folder
            if folder:
                with about(""):
                    self._checkpoints = CheckpointCoordinator(folder, stage.service, self._arrivals, self._notify)
                self._stage = replace(stage, checkpoints=self._checkpoints, disk=self._checkpoints.folder.blobs)
            self.state, cast = state, self._cast
            try:
                heirs = Succession(cast, plan, again=again, journals_begin=bool(folder))
                new = [
                    name
                    for name in plan
                    if not (name in heirs.feeds or name in heirs.writers or heirs.step_before(name))
                ]
                await self._swap(plan, taps, heirs, self._recovery(plan, new))
            finally:
                if folder and self._checkpoints and self._cast is cast:
                    self._checkpoints.folder.close()
                    self.state, self._stage, self._checkpoints = before, stage, None
                elif folder:
                    stage.disk.close()

    def _recovery(self, plan: Plan, new: Collection[str]) -> Recovery:
        saved, journals = (self._checkpoints.saved, self._checkpoints.journals) if self._checkpoints else ((), ())
        return Recovery(plan, new, saved or self.left_in_memory, journals, files=self.state.is_chosen)

    async def _swap(
        self, plan: Plan, taps: Taps, heirs: Succession, recovery: Recovery, earlier: EarlierPlan | None = None
    ) -> None:
        new, kept = PendingConnections(self._cast, plan, heirs), self._lanes_kept(heirs)
        casting = TaskBuilder(self._stage, self._cast, plan, heirs, recovery)
        leaving = [each for each in self._cast.deferring.values() if each not in heirs.writers.values()]
        try:
            await new.connect(casting.live_feed, casting.sender, listen=not earlier)
            for runner in leaving:
                runner.hurry()
            await self._come_to_rest(kept.values())
            await self._recall_states()
        except BaseException:
            for runner in leaving:
                runner.hurry(False)
            self._send_deferred(self._cast.deferring)
            self._drive()
            await new.abandon()
            if self._checkpoints:
                self._checkpoints.take_back(new.feeds.values())
            raise
        finally:
            new.close()
        # From here on it must finish, even if the caller is interrupted.
        change = asyncio.ensure_future(self._change(casting, taps, heirs, new, kept, earlier))
        try:
            await asyncio.shield(change)
        except asyncio.CancelledError:
            await change
            raise
        except Exception as error:
            for feed in new.feeds.values():
                feed.close()
            self._crash(error)
            raise

    def _send_deferred(self, runners: Mapping[str, StepTask | SenderTask]) -> None:
        """Give these elements the rows that they, or those before them, have put off."""
        for name, runner in runners.items():
            if runner.deferred and not (isinstance(runner, StepTask) and runner.broken):
                deferred, runner.deferred = runner.deferred, None
                runner.meter.restore(deferred.counts_before)
                for rows in deferred.fitted_to(runner.node, runner.meter):
                    self._group_of(name).resend(rows)

    def _group_of(self, name: str) -> SourceScheduler:
        return next(each for each in self._groups if self.plan[name].inputs[0] in each.feeds)

    def _lanes_kept(self, heirs: Succession) -> dict[str, TaskQueue]:
        """Return the queues that an edit need not wait for, since their destinations may be down."""
        lanes = self._graph.lanes if self._graph else {}
        return {name: lanes[each.node.name] for name, each in heirs.writers.items() if each.node.sends}

    async def _come_to_rest(self, kept: Container[TaskQueue] = ()) -> None:
        """Stop making ticks, and let all that has been received pass through."""
        for driver in self._drivers:
            driver.cancel()
        await asyncio.gather(*self._drivers, return_exceptions=True)
        self._drivers = []
        warning = "waiting for queued rows to pass a slow branch."
        impatience = self._thread.loop.call_later(_PATIENCE_SECONDS, self._notify, warning)
        try:
            await self._pass_through(kept)
        finally:
            impatience.cancel()

    async def _recall_states(self) -> None:
        """Have steps fetch their state in their own threads, since a cluster may have no workers for a while."""
        for name, runner in self._cast.steps.items():
            if self._graph and runner.apart and runner.has_state:
                await self._graph.lanes[name].worker.do(runner.recall)
                if runner.operator.given_up:  # the run is ending, which cancels this
                    await asyncio.Event().wait()

    async def _pass_through(self, kept: Container[TaskQueue] = ()) -> None:
        self._discount_pause()
        for group in self._groups:
            await group.flush()
        if self._graph:
            await self._graph.drain(kept)

    async def _change(
        self,
        casting: TaskBuilder,
        taps: Taps,
        heirs: Succession,
        new: PendingConnections,
        kept: Mapping[str, TaskQueue],
        earlier: EarlierPlan | None,
    ) -> None:
        from geostreamz.runtime.graph import Graph, Threading

        old = self._cast
        # 1. The old graph lets go: of inputs that are gone, and of state that cannot be carried over.
        gone = [feed for feed in old.feeds.values() if feed not in heirs.feeds.values()]
        for feed in gone:
            feed.close()
        self._discount_pause()  # or what they took since it was last discounted would go with them
        for group in self._groups:
            group.follower.close()
            if any(feed in gone for feed in group.feeds.values()):
                await group.flush()
        resets = heirs.resets()
        for notice in resets.values():
            self._notify(notice)
        for output, steps in heirs.partings(resets).items():
            for rows in await asyncio.to_thread(list, closing_rows(old, output, steps)):
                self._notify(
                    f"{output}: it no longer reads {', '.join(sorted(steps))}, so what was open there is ended."
                )
                self._group_of(output).resend(rows)
        for group in self._groups if resets else ():
            await group.reset(resets)
        # 2. Outputs that are replaced close before any opens, since two may share a destination.
        if self._graph:
            await self._graph.drain(kept.values())
            for name, runner in old.outputs.items():
                if runner not in heirs.writers.values():
                    await self._graph.lanes[name].worker.do(runner.retire)
            self._graph.close(kept.values())
        # 3. The new graph takes over.
        for feed in gone:
            if feed.recorder:
                feed.recorder.close()
        cast = casting.cast(new, resets)
        for step in set(old.steps.values()) - set(cast.steps.values()):
            step.release()
        for step in cast.steps.values():
            step.hurry(False)
        for name, each in old.deferring.items():
            if each.deferred and each not in cast.deferring.values():
                self._notify(f"{name}: {each.deferred.rows:,} events that waited for it are given up: {each.outage}")
        self._cast, self.meters = cast, cast.meters
        threads = Threading(self._crash, kept, self._stage.disk, bool(self._checkpoints))
        self._graph = graph = Graph(cast.plan, cast.runners, threads)
        graph.taps = taps
        self._groups = [self._group(names, graph, earlier) for names in input_groups(cast.plan)]
        for name, runner in cast.outputs.items():
            if name not in heirs.writers and name not in new.senders and not runner.finished:
                await graph.lanes[name].worker.do(runner.open)
        # 4. No row flows before a checkpoint knows where each output stands. That of an earlier plan does already.
        self._send_deferred(cast.senders)
        if not earlier:
            await self._take_over(casting.recovery)
        self._send_deferred(cast.steps)
        if not earlier:
            self._drive()

    async def _take_over(self, recovery: Recovery) -> None:
        for notice in (*recovery.notices, *recovery.reset_notices()):
            self._notify(notice)
        self.left_in_memory = () if self._checkpoints else recovery.set_aside()
        if self._checkpoints:
            self._checkpoints.adopt(self._cast, self._groups, recovery)
            await self._checkpoints.take()

    def _group(self, names: Sequence[str], graph: "Graph", earlier: EarlierPlan | None) -> SourceScheduler:
        feeds, durable = {name: self._cast.feeds[name] for name in names}, self._checkpoints
        follower = ResourceUpdates(self._arrivals, durable.versions if durable else None)
        alive = durable.folder.note_alive if durable else None
        group = SourceScheduler(feeds, graph, self._arrivals, self._stage.batch_rows, follower, alive)
        group.paused_at = _BEFORE_ALL_RECORDS if earlier and not earlier.replays else self._paused_at
        if self._stage.workers:
            group.least_tick = _TICK_SECONDS_ON_A_CLUSTER
        for runner in self._cast.steps.values():
            if runner.node.inputs[0] in names and not runner.finished:
                follower.follow(runner, sources=not earlier, started_at=self._started_at)
        return group

    def _spoilt(self, name: str) -> bool:
        upstream = upstream_of(described(self.plan), [name])
        return any(self.meters[each].failed for each in upstream)

    def _drive(self) -> None:
        self._drivers = [each for each in self._drivers if not each.done() and not each.cancelling()]
        if not self._drivers:
            self._drivers = [asyncio.create_task(self._drive_all())]

    async def _drive_all(self) -> None:
        if not self._groups or not self._graph:
            return
        try:
            async with asyncio.TaskGroup() as tasks:
                drives = [tasks.create_task(group.drive()) for group in self._groups]
                taking = self._checkpoints and tasks.create_task(self._checkpoints.keep_taking())
                await asyncio.wait(drives)
                await self._graph.drain()
                if self._checkpoints and taking:
                    taking.cancel()
                    await self._checkpoints.take()
        except ExceptionGroup as faults:
            self._crash(faults.exceptions[0])
            return
        async with self._alone():
            await self._end("finished", abandon=False)

    async def _pause(self, paused: bool) -> None:
        async with self._alone():
            self._discount_pause()
            self._paused_at = self._arrivals.stamp() if paused else None
            self.status = "paused" if paused else "running"
            for group in self._groups:
                group.paused_at = self._paused_at
            for meter in self.meters.values():
                meter.paused = paused
            self._arrivals.wake()

    def _discount_pause(self) -> None:
        """Have the pause so far not count as silence, and what arrived in it count as heard now."""
        if self._paused_at is not None:
            live = [feed for feed in self._cast.feeds.values() if isinstance(feed, MemoryFeed)]
            self._paused_at = resume_all(live, self._paused_at, self._arrivals)
            for group in self._groups:
                group.paused_at = self._paused_at

    async def _flush(self) -> None:
        async with self._alone():
            await self._pass_through()
            for name, runner in self._cast.outputs.items():
                if self._graph and runner.has_gathered:
                    await self._graph.lanes[name].worker.do(runner.write_gathered)

    async def _stop(self) -> None:
        async with self._alone():
            for feed in self._cast.feeds.values():
                if isinstance(feed, LiveSource):
                    feed.close()
            if self._checkpoints:
                at_rest = await self._stop_at_checkpoint(self._checkpoints)
            else:
                await self._pass_all()
                at_rest = True
            done = at_rest and bool(self._groups) and all(group.ended for group in self._groups)
            await self._end("finished" if done else "stopped", abandon=not at_rest)

    async def _pass_all(self, but: Container[TaskQueue] = ()) -> None:
        """Let queued rows pass and then, unless the user has named a state folder, those that steps hold back."""
        await self._come_to_rest(but)
        if not self.state.is_chosen:
            for group in self._groups:
                await group.stop()
            await self._come_to_rest(but)

    async def _stop_at_checkpoint(self, checkpoints: CheckpointCoordinator) -> bool:
        """Give rows a while to pass, and leave the rest for the next start. Tell whether they all passed."""
        lanes = self._graph.lanes if self._graph else {}
        down = [lanes[name] for name, each in self._cast.senders.items() if each.outage and each.meter.queued]
        at_rest = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                await self._pass_all(down)
            at_rest = not down
        try:
            await asyncio.wait_for(checkpoints.take(), None if at_rest else _STOP_SECONDS)
        except TimeoutError:
            self._notify("a slow branch kept it from a last checkpoint, so the next start goes back to the one before.")
        except Error as error:
            self._note_crash(error)
        for name, runner in self._cast.deferring.items():
            if rows := runner.meter.queued + (runner.deferred.rows if runner.deferred else 0):
                self._notify(f"{name}: {rows:,} row{'s wait' if rows > 1 else ' waits'} for the next start.")
        return at_rest

    def _crash(self, error: BaseException) -> None:
        self._note_crash(error)
        self._endings.add(asyncio.ensure_future(self._end("failed", abandon=True)))

    def _note_crash(self, error: BaseException) -> None:
        self.crashed = error
        if isinstance(error, Error | OSError):
            self._notify(f"the service has stopped: {describe(error)}")
        else:
            self._log.error("The service stopped on a fault in geostreamz.", exc_info=error)

    def _leave_in_memory(self) -> None:
        try:
            self.left_in_memory = [*stopped_state(self._cast, self._arrivals.stamp()), *self.left_in_memory]
        except Exception as error:  # noqa: BLE001 - a step may raise anything
            self._notify(f"its state cannot be kept for the next start: {describe(error)}")
        for runner in self._cast.deferring.values():
            if runner.deferred:
                later = (
                    " They are lost unless it is started again before Python exits."
                    if runner.node.upstream.live
                    else ""
                )
                runner.meter.fail(f"gave up {runner.deferred.rows:,} waiting rows: {runner.outage}{later}")

    async def _end(self, status: Status, *, abandon: bool) -> None:
        """Close everything. With `abandon`, an output that is stuck is not waited for long."""
        try:
            for driver in self._drivers:
                if driver is not asyncio.current_task():
                    driver.cancel()
            for group in self._groups:
                group.follower.close()
            for feed in self._cast.feeds.values():
                feed.close()
                if feed.recorder:
                    feed.recorder.close()
            for runner in self._cast.steps.values():
                runner.operator.given_up = True
                runner.hurry()
            if not self._checkpoints:
                self._leave_in_memory()
            for runner in self._cast.steps.values():
                runner.release()
            for output in self._cast.outputs.values():
                output.abandon()
            if graph := self._graph:
                closings = [
                    graph.lanes[name].worker.do(partial(runner.close, complete=False))
                    for name, runner in self._cast.outputs.items()
                ]
                graph.close()
                if closings:
                    await asyncio.wait(closings, timeout=_PATIENCE_SECONDS if abandon else None)
            if self._checkpoints:
                await self._checkpoints.finish()
            if self._stage.workers:
                self._stage.workers.close()
        finally:
            (self._checkpoints.folder if self._checkpoints else self._stage.disk).close()
            for meter in self.meters.values():
                meter.end()
            failed = self.crashed or any(meter.failed for meter in self.meters.values())
            if not self.is_over:
                self.status = "failed" if failed else status
                if self.plan:
                    self._log.info("%s.", self.status)
            self._thread.end()
            self._over.set()
