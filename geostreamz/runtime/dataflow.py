"""The sources, tasks and graph that carry out a plan."""

import asyncio
import time
from collections.abc import Callable, Container, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from geostreamz.contracts.description import upstream_of
from geostreamz.events.batch import Batch
from geostreamz.messages import Error, suggest
from geostreamz.resources.actions import ACTIONS, Action, ActionResource
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import Plan, described
from geostreamz.runtime.scheduler import Source, SourceScheduler
from geostreamz.runtime.sources.arrivals import ArrivalClock
from geostreamz.runtime.sources.generated import GeneratedSource
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.tasks.output import OutputTask
from geostreamz.runtime.tasks.sender import SenderTask
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.tasks.task_queue import TaskQueue
from geostreamz.runtime.ticks import Resent
from geostreamz.runtime.workers import ClusterPipeline

if TYPE_CHECKING:
    from geostreamz.runtime.graph import Graph

_Result = TypeVar("_Result")
_LOOK_SECONDS = 0.002
PATIENCE_SECONDS = 3.0
"""How long a slow branch is waited for before the user is told, or before an output that is stuck is left."""


@dataclass
class Tasks:
    """The source of each input of a plan, and the task of each step and output, by name."""

    plan: Plan = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    steps: dict[str, StepTask] = field(default_factory=dict)
    outputs: dict[str, OutputTask] = field(default_factory=dict)

    @property
    def meters(self) -> Mapping[str, Meter]:
        """The meter of each element, in the plan's order."""
        return {
            name: (self.sources.get(name) or self.steps.get(name) or self.outputs[name]).meter for name in self.plan
        }

    @property
    def live(self) -> dict[str, LiveSource]:
        """The sources of live inputs."""
        return {name: source for name, source in self.sources.items() if isinstance(source, LiveSource)}

    @property
    def senders(self) -> dict[str, SenderTask]:
        """The outputs that reach another system."""
        return {name: task for name, task in self.outputs.items() if isinstance(task, SenderTask)}

    @property
    def all(self) -> Mapping[str, StepTask | OutputTask]:
        """The steps and the outputs."""
        return {**self.steps, **self.outputs}

    @property
    def deferring(self) -> dict[str, StepTask | SenderTask]:
        """The steps and the outputs that may leave rows for a later run or edit."""
        return {**self.steps, **self.senders}


class Dataflow:
    """A plan at work. The run's loop owns it, and each edit gives it new tasks, a new graph and new schedulers."""

    def __init__(
        self, arrivals: ArrivalClock, notify: Callable[[str], None], drive: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        """`drive` runs the schedulers until their inputs end, and may be cancelled."""
        self.tasks = Tasks()
        self.graph: Graph | None = None
        self.queues: Mapping[str, TaskQueue] = {}
        self.schedulers: list[SourceScheduler] = []
        self.pipelines: list[ClusterPipeline] = []
        self.paused_at: int | None = None
        self._arrivals, self._notify, self._drive = arrivals, notify, drive
        self._driver: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Make ticks, unless that is being done."""
        if self.schedulers and (not self._driver or self._driver.done() or self._driver.cancelling()):
            self._driver = asyncio.create_task(self._drive())

    async def stop_ticks_and_drain(self, but: Container[TaskQueue] = ()) -> None:
        """Stop making ticks, and let all that has been received pass through, or into the queues of some."""
        if self._driver:
            self._driver.cancel()
            await asyncio.gather(self._driver, return_exceptions=True)
        warning = "waiting for queued rows to pass a slow branch."
        impatience = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._notify, warning)
        try:
            await self._pass_through(but)
        finally:
            impatience.cancel()

    async def drain_for_stop(self, *, steps_too: bool, but: Container[TaskQueue] = ()) -> None:
        """Stop making ticks, and drain. With `steps_too`, steps also give the rows that they hold back."""
        await self.stop_ticks_and_drain(but)
        if steps_too:
            for scheduler in self.schedulers:
                await scheduler.stop()
            await self.stop_ticks_and_drain(but)

    async def drain(self, but: Container[TaskQueue] = ()) -> None:
        """Wait until what has been pushed so far has reached every output, or the queues of some."""
        for pipeline in self.pipelines:
            await pipeline.drain()
        for queue in self.queues.values():
            if queue not in but:
                await queue.catch_up()

    async def flush(self) -> None:
        """Wait until all that live inputs have received, and all edits, have reached the outputs."""
        await self._pass_through()
        for name, output in self.tasks.outputs.items():
            if output.has_gathered:
                await self.in_thread_of(name, output.write_gathered)

    def in_thread_of(self, name: str, call: Callable[[], _Result]) -> "asyncio.Future[_Result]":
        """Have a call made in the thread of a task that has one."""
        return self.queues[name].worker.do(call)

    def scheduler_of(self, name: str) -> SourceScheduler:
        """Return the scheduler of the inputs that an element reads."""
        return next(scheduler for scheduler in self.schedulers if self.tasks.plan[name].inputs[0] in scheduler.sources)

    def live_source(self, name: str) -> LiveSource:
        """Return the source of a live input. Any thread may call this."""
        if not isinstance(source := self.tasks.sources.get(name), LiveSource):
            raise Error(f"no live input {name!r} is running. {suggest(name, self.tasks.live)}")
        return source

    def has_failed_upstream(self, name: str) -> bool:
        """Tell whether an element, or one that it reads, has failed. Any thread may call this."""
        tasks = self.tasks
        return any(tasks.meters[above].failed for above in upstream_of(described(tasks.plan), [name]))

    async def pause(self, paused: bool) -> None:
        """Hold the inputs, or let them go on."""
        self.record_pause()
        self._set_paused_at(self._arrivals.stamp() if paused else None)
        for meter in self.tasks.meters.values():
            meter.paused = paused

    def record_pause(self) -> None:
        """Have the pause so far not count as silence, and what arrived in it count as heard now, in the same order."""
        if (began := self.paused_at) is None:
            return
        with self._arrivals.lock:
            held = [arrival for source in self.tasks.live.values() for arrival in source.held_since(began)]
            ended = self._arrivals.stamp()
            for source in self.tasks.live.values():
                source.record_pause(began, ended)
            for arrival in sorted(held, key=lambda arrival: arrival.last):
                span, arrival.last = arrival.last - arrival.first, self._arrivals.stamp()
                arrival.first = arrival.last - span
            self._set_paused_at(self._arrivals.stamp())

    def record_start(self) -> None:
        """Have the start so far not count as silence, for each group of inputs that has heard nothing in it."""
        with self._arrivals.lock:
            ended = self._arrivals.stamp()
            for scheduler in self.schedulers:
                resumed = {source: source.resumed_at for source in scheduler.live.values() if source.resumed_at}
                for source, began in resumed.items() if len(resumed) == len(scheduler.live) else ():
                    source.record_downtime(began + 1, ended)

    async def set_speed(self, speed: float | None) -> None:
        """Change the pace of stored inputs."""
        for scheduler in self.schedulers:
            scheduler.set_speed(speed)
        self._arrivals.wake()

    async def set_rate(self, name: str, rate: float | None, blocksize: int | None) -> None:
        """Change the pace of an input that makes its records."""
        if isinstance(source := self.tasks.sources.get(name), GeneratedSource):
            source.set_rate(rate, blocksize)
        self._arrivals.wake()

    async def resend(self, name: str, rows: Callable[[], pa.RecordBatch]) -> None:
        """Give a step or an output what `rows` returns. No checkpoint falls between the two."""
        if all(self.tasks.sources[source].ended for source in self.tasks.plan[name].inputs):
            raise Error(f"the input of {name} has ended. Run the service again instead.")
        self.scheduler_of(name).resend(Resent(name, rows()))

    def resend_deferred(self, tasks: Mapping[str, StepTask | SenderTask]) -> None:
        """Give these tasks the rows that they, or those before them, have put off."""
        for name, task in tasks.items():
            if task.deferred and not (isinstance(task, StepTask) and task.broken):
                deferred, task.deferred = task.deferred, None
                task.meter.restore(deferred.counts_before)
                for rows in deferred.fitted_to(task.node, task.meter):
                    self.scheduler_of(name).resend(rows)

    async def current(self, name: str, closed_too: bool) -> Batch:
        """Return what a step holds open, and perhaps what has closed lately."""
        return await self.tasks.steps[name].fetch_current(closed_too)

    async def act(self, name: str, action: Action) -> None:
        """Give an incident step an action, and wait a little for it to be done. It is stored first."""
        if (step := self.tasks.steps[name]).finished or step.broken:
            raise Error(f"the step {name} has {'failed' if step.broken else 'ended'}, so its incidents cannot change.")
        held, until = step.versions[ACTIONS], time.monotonic() + PATIENCE_SECONDS
        assert isinstance(held.resource, ActionResource)
        held.resource.offer(action)
        while held.in_force.value is not action and time.monotonic() < until:
            await asyncio.sleep(_LOOK_SECONDS)

    def close_sources(self) -> None:
        """Make no more ticks, and have steps stop waiting."""
        if self._driver and self._driver is not asyncio.current_task():
            self._driver.cancel()
        for scheduler in self.schedulers:
            scheduler.resources.close()
        for source in self.tasks.sources.values():
            source.close()
            if source.recorder:
                source.recorder.close()
        for step in self.tasks.steps.values():
            step.operator.given_up = True
            step.stop_waiting()

    async def close_pipelines(self) -> None:
        """Let go of a cluster's workers."""
        await asyncio.gather(*(pipeline.close() for pipeline in self.pipelines))

    async def close_tasks(self, *, abandon: bool) -> None:
        """Close the steps and the outputs. With `abandon`, an output that is stuck is not waited for long."""
        for step in self.tasks.steps.values():
            step.release()
        for output in self.tasks.outputs.values():
            output.abandon()
        outputs = {name: output for name, output in self.tasks.outputs.items() if name in self.queues}
        closings = [self.in_thread_of(name, partial(output.close, complete=False)) for name, output in outputs.items()]
        self.close_queues()
        if closings:
            await asyncio.wait(closings, timeout=PATIENCE_SECONDS if abandon else None)

    def close_queues(self, but: Container[TaskQueue] = ()) -> None:
        """End the threads of tasks, and give up what is queued for them."""
        for queue in self.queues.values():
            if queue not in but:
                queue.close()

    async def _pass_through(self, but: Container[TaskQueue] = ()) -> None:
        self.record_pause()
        for scheduler in self.schedulers:
            await scheduler.flush()
        await self.drain(but)

    def _set_paused_at(self, stamp: int | None) -> None:
        self.paused_at = stamp
        for scheduler in self.schedulers:
            scheduler.paused_at = stamp
        self._arrivals.wake()
