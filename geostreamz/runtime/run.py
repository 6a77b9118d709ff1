"""One run of a service, from its start to its end, through any number of edits."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from geostreamz.loop_thread import EndedError, LoopThread, wait_until
from geostreamz.messages import Error, about, describe
from geostreamz.runtime import garbage
from geostreamz.runtime.checkpoint.backend import StateBackend
from geostreamz.runtime.checkpoint.coordinator import CheckpointCoordinator
from geostreamz.runtime.checkpoint.recovery import Recovery
from geostreamz.runtime.dataflow import Dataflow
from geostreamz.runtime.identity import Identity
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import EarlierPlan, Plan
from geostreamz.runtime.reconfigure.reconfiguration import Reconfiguration
from geostreamz.runtime.reconfigure.reused_tasks import ReusedTasks
from geostreamz.runtime.reconfigure.task_builder import RunContext, Workers
from geostreamz.runtime.sources.arrivals import ArrivalClock
from geostreamz.runtime.ticks import Taps

Status = Literal["new", "running", "paused", "failing", "finished", "stopped", "failed", "scheduled"]

_Result = TypeVar("_Result")
_log = logging.getLogger(__name__)


class StatePlace(NamedTuple):
    """The place where a run keeps its state."""

    folder: Path | None
    is_chosen: bool = False
    """Whether the user named the folder. Only then do stored inputs go on, and steps keep rows back at a stop."""


class Run:
    """One run of a service. It starts, reconfigures and stops a `Dataflow`, on a loop thread that owns all of it.

    Its public methods are for other threads, and raise `EndedError` once it is over.
    """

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
        self.crashed: BaseException | None = None
        """What ended the run, if that was no one element's failure."""
        self._earlier_plan, self._log = earlier_plan, logging.LoggerAdapter(_log, {"service": name})
        self._thread = LoopThread(f"geostreamz loop: {name}", closes_at_exit=False)  # at exit, it is stopped in order
        arrivals = ArrivalClock(self._thread.loop)
        self.dataflow = dataflow = Dataflow(arrivals, notify, self._drive)
        backend = StateBackend(stopped, notify)
        self._context = RunContext(name, batch_rows, arrivals, dataflow, backend, notify, self._crash, workers)
        self._outcome: Status | None = None
        self._over, self._changing = threading.Event(), asyncio.Lock()
        self._endings: set[asyncio.Task[None]] = set()
        try:
            self._use_folder(state.folder)
        except BaseException:
            self._thread.close()
            raise

    @property
    def plan(self) -> Plan:
        """What is running, or was when the run ended."""
        return self.dataflow.tasks.plan

    @property
    def meters(self) -> Mapping[str, Meter]:
        """The meter of each element of the plan."""
        return self.dataflow.tasks.meters

    @property
    def status(self) -> Status:
        """Whether it is running or paused, or else how it ended."""
        return self._outcome or ("paused" if self.dataflow.paused_at else "running")

    @property
    def is_over(self) -> bool:
        """Whether the run has ended."""
        return self._over.is_set()

    @property
    def failed_steps(self) -> list[str]:
        """The steps of live flows that have failed, and reject all rows until the next run."""
        return [
            name for name, step in self.dataflow.tasks.steps.items() if step.meter.error and step.node.upstream.live
        ]

    @property
    def backend(self) -> StateBackend:
        """The keeper of its state."""
        return self._context.backend

    def swap(self, plan: Plan, taps: Taps, state: StatePlace | None = None, *, restart_ended: bool) -> None:
        """Run `plan` from the next batch on. With `restart_ended`, inputs that have ended begin again.

        A run with no state folder can be given a new one as `state`.
        """
        if self.dataflow.graph:
            self.call(self._edit, plan, taps, restart_ended, state or self.state)
        else:
            self.call(self._start, plan, taps)
        if self._context.workers or any(node.upstream.endless for node in plan.values()):
            garbage.spare(self)
            if self.is_over:
                garbage.release(self)

    def tap(self, taps: Taps) -> bool:
        """Change who watches the plan that is running. Return False if that takes a `swap`, to get other rows here."""
        can_tap = all(pipeline.serves(taps) for pipeline in self.dataflow.pipelines)
        if can_tap and self.dataflow.graph:
            self.dataflow.graph.taps = taps
        return can_tap

    def call(self, work: Callable[..., Awaitable[_Result]], *arguments: object, exclusive: bool = True) -> _Result:
        """Run a method of the `dataflow` on the loop, and wait for it. If `exclusive`, no other change is under way."""
        if self._thread.is_inside():
            raise Error("a service cannot be waited for by one of its own steps, outputs or watchers.")
        work = partial(work, *arguments)
        return self._thread.run(partial(self._exclusively, work) if exclusive else work)

    def stop(self, *, drain: bool) -> None:
        """End the run. With `drain`, rows that have been received are first passed through."""
        if self._thread.is_inside():  # a sink that stops its own service cannot wait for itself
            threading.Thread(target=partial(self.stop, drain=drain), daemon=True).start()
            return
        self.backend.stop_waiting(self.dataflow.tasks)
        try:
            with contextlib.suppress(EndedError):
                self.call(self._stop if drain else partial(self._end, "stopped", abandon=True), exclusive=drain)
        except KeyboardInterrupt:
            self.stop(drain=False)  # its inputs are closed by now, so it cannot go on
            raise
        self.wait(None)

    def wait(self, timeout: float | None) -> bool:
        """Wait for the run to end, and tell whether it has."""
        if timeout is None:
            wait_until(self._over.wait)
        if self._over.wait(timeout):
            self._thread.close()
        return self.is_over

    async def _exclusively(self, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """Let one change at a time happen, and none after the end."""
        async with self._changing:
            if self.is_over:
                raise asyncio.CancelledError
            return await work()

    def _use_folder(self, folder: Path | None) -> None:
        if folder:
            context = self._context
            with about(""):
                backend = CheckpointCoordinator(
                    folder, context.service, context.arrivals, self.backend.left_in_memory, context.notify
                )
            self._context = replace(context, backend=backend)

    async def _start(self, plan: Plan, taps: Taps) -> None:
        context, started_at = self._context, self._context.arrivals.stamp()
        recovery = context.backend.recovery(plan, plan.keys(), files=self.state.is_chosen)
        try:
            earlier = self._earlier_plan(recovery)
        except Error as error:
            earlier = None
            context.notify(f"what the steps held open before the edit cannot be closed: {error}")
        if earlier:
            recovery.note_resumed(earlier.parts)
            reused = ReusedTasks(self.dataflow.tasks, earlier.plan, restart_ended=False)
            await Reconfiguration(context, reused, recovery, earlier).carry_out({}, started_at=started_at)
            recovery.forget(earlier.plan)
        unopened, reused = (
            self.dataflow.tasks.live.values(),
            ReusedTasks(self.dataflow.tasks, plan, restart_ended=False),
        )
        await Reconfiguration(context, reused, recovery).carry_out(taps, started_at=started_at)
        for name, source in self.dataflow.tasks.live.items():
            if source in unopened:
                with about(f"input {name}"):
                    await asyncio.to_thread(source.listen)
        self._log.info(
            "started, with %s.", f"its state in {self.state.folder}" if self.state.folder else "no state folder"
        )

    async def _edit(self, plan: Plan, taps: Taps, restart_ended: bool, state: StatePlace) -> None:
        before, context, tasks = self.state, self._context, self.dataflow.tasks
        new_folder = None if before.folder else state.folder
        self._use_folder(new_folder)
        self.state = state
        try:
            reused = ReusedTasks(tasks, plan, restart_ended=restart_ended, journals_begin=bool(new_folder))
            recovery = self.backend.recovery(plan, reused.new_names(), files=state.is_chosen)
            await Reconfiguration(self._context, reused, recovery).carry_out(taps)
        finally:
            if new_folder and self.dataflow.tasks is tasks:
                self.backend.close()
                self.state, self._context = before, context
            elif new_folder:
                context.backend.close()

    async def _drive(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                drives = [group.create_task(scheduler.drive()) for scheduler in self.dataflow.schedulers]
                saving = group.create_task(self.backend.keep_saving())
                await asyncio.wait(drives)
                await self.dataflow.drain()
                saving.cancel()
                await self.backend.save()
        except ExceptionGroup as faults:
            self._crash(faults.exceptions[0])
        else:
            await self._exclusively(partial(self._end, "finished", abandon=False))

    async def _stop(self) -> None:
        dataflow = self.dataflow
        for source in dataflow.tasks.live.values():
            source.close()
        try:
            at_rest = await self.backend.stop(dataflow, steps_too=not self.state.is_chosen)
        except Error as error:
            self._note_crash(error)
            at_rest = False
        done = at_rest and bool(dataflow.schedulers) and all(scheduler.ended for scheduler in dataflow.schedulers)
        await self._end("finished" if done else "stopped", abandon=not at_rest)

    def _crash(self, error: BaseException) -> None:
        self._note_crash(error)
        self._endings.add(asyncio.ensure_future(self._end("failed", abandon=True)))

    def _note_crash(self, error: BaseException) -> None:
        self.crashed = error
        if isinstance(error, Error | OSError):
            self._context.notify(f"the service has stopped: {describe(error)}")
        else:
            self._log.error("The service stopped on a fault in geostreamz.", exc_info=error)

    async def _end(self, status: Status, *, abandon: bool) -> None:
        """Close everything. With `abandon`, an output that is stuck is not waited for long."""
        context = self._context
        try:
            self.dataflow.close_sources()
            await self.dataflow.close_pipelines()
            context.backend.leave(self.dataflow.tasks, context.arrivals.stamp())
            await self.dataflow.close_tasks(abandon=abandon)
            await context.backend.finish()
            if context.workers:
                context.workers.close()
        finally:
            context.backend.close()
            for meter in self.meters.values():
                meter.end()
            if not self._outcome:
                self._outcome = (
                    "failed" if self.crashed or any(meter.failed for meter in self.meters.values()) else status
                )
                if self.plan:
                    self._log.info("%s.", self._outcome)
            self._thread.close()
            self._over.set()
            garbage.release(self)
