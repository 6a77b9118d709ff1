"""Makes the sources and tasks of a plan: from those that are at work, from a checkpoint, or anew."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from geostreamz.connectors.recording import Recording
from geostreamz.contracts.durations import microseconds
from geostreamz.contracts.input import GeneratedInput
from geostreamz.contracts.output import Output
from geostreamz.messages import Error, about, describe
from geostreamz.runtime.checkpoint.backend import StateBackend
from geostreamz.runtime.checkpoint.recovery import Recovery
from geostreamz.runtime.dataflow import Dataflow, Tasks
from geostreamz.runtime.identity import position_digest
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.deferred import DeferredRows
from geostreamz.runtime.reconfigure.pending_connections import PendingConnections
from geostreamz.runtime.reconfigure.reused_tasks import ReusedTasks
from geostreamz.runtime.scheduler import Source
from geostreamz.runtime.sources.arrivals import ArrivalClock
from geostreamz.runtime.sources.generated import GeneratedSource
from geostreamz.runtime.sources.live.journals import Journal
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.sources.recorded import RecordedSource
from geostreamz.runtime.sources.recorder import Recorder
from geostreamz.runtime.sources.stored import StoredSource
from geostreamz.runtime.tasks.first_positions import FirstPosition
from geostreamz.runtime.tasks.output import OutputSetup, OutputTask
from geostreamz.runtime.tasks.sender import SenderTask
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.ticks import Taps
from geostreamz.runtime.workers import ClusterPipeline
from geostreamz.storage.log import LogOffset
from geostreamz.storage.recordings import RecordingHeader


class Workers(Protocol):
    """A cluster, as the maker of what runs there."""

    def step(self, node: PhysicalNode, meter: Meter) -> StepTask:
        """Return what stands for a step that runs on workers."""

    def stored_source(
        self, node: PhysicalNode, meter: Meter, saved: Mapping[str, Any] | None, signature: Any
    ) -> StoredSource:
        """Return the source of a stored input, which has workers read it if they can."""

    def pipeline(self, context: "RunContext", inputs: Sequence[str], taps: Taps) -> ClusterPipeline | None:
        """Return what has workers run the dataflow's present plan for a group of inputs, if they have work in it."""

    def remote_reader(self, source: LiveSource) -> Any:
        """Return what has workers read a live input, if they can read its kind."""

    def close(self) -> None:
        """Let go of the cluster."""


@dataclass(frozen=True)
class RunContext:
    """The things that all the plans of one run share."""

    service: str
    batch_rows: int
    arrivals: ArrivalClock
    dataflow: Dataflow
    backend: StateBackend
    notify: Callable[[str], None]
    crash: Callable[[BaseException], None]
    workers: Workers | None


class TaskBuilder:
    """The maker of the sources and tasks of a new plan. Nothing that runs is touched before `build`."""

    def __init__(self, context: RunContext, reused: ReusedTasks, recovery: Recovery) -> None:
        self._context, self._old, self._plan = context, context.dataflow.tasks, reused.plan
        self._reused, self.recovery = reused, recovery

    def live_source(self, node: PhysicalNode) -> LiveSource:
        """Return the source of a new live input, which does not listen yet."""
        context, reopened, saved = self._context, self._reused.reopened.get(node.name), self._saved(node)
        meter, folder, journal = self._meter(node, reopened.meter if reopened else None), context.backend.folder, None
        if folder and node.name in self.recovery.plan:
            journal = self.recovery.journals.get(node.name) or Journal.new(folder.path)
        source = LiveSource(node, meter, context.arrivals, context.batch_rows, folder, journal)
        if saved and "journal" not in saved:  # it was left in memory
            source.clock, source.seq, (digest, position) = saved["clock"], saved["seq"], saved["position"]
            source.record_downtime(saved["stopped_at"], self._listening_from)
            source.put_all([], position if digest == position_digest(source.element) else None)
        elif journal and journal.stopped_at:
            source.record_downtime(journal.stopped_at, self._listening_from)
        source.remote_reader = context.workers and context.workers.remote_reader(source)
        return source

    @cached_property
    def _listening_from(self) -> int:
        """The end of the downtime, which is one stamp for all the inputs. The outputs have connected by then."""
        return self._context.arrivals.stamp()

    def sender(self, node: PhysicalNode) -> SenderTask | None:
        """Return a new output to another system, unless an earlier run has finished it."""
        saved = self._saved(node)
        if saved and saved["finished"]:
            return None
        return self._sender(node, midway=bool(self._old.plan or self.recovery.parts.keys() & node.inputs))

    def build(self, new: PendingConnections, resets: Container[str]) -> Tasks:
        """Return all the sources and tasks."""
        tasks = Tasks(self._plan)
        for name, node in self._plan.items():
            with about(f"{node.logical.kind} {name}"):
                if node.logical.kind == "input":
                    tasks.sources[name] = self._source(node, self._reused.sources.get(name), new.sources.get(name))
                elif node.operator:
                    tasks.steps[name] = self._step(node, tasks, resets)
                else:
                    tasks.outputs[name] = self._output(node, tasks, new.senders.get(name))
        for name, source in tasks.sources.items():
            self._record(self._plan[name], source)
            if isinstance(source, RecordedSource):
                source.supply_versions(
                    step for step in tasks.steps.values() if name in step.node.inputs and not step.finished
                )
        for member in tasks.all.values():
            member.meter.inputs = [tasks.sources[name].meter for name in member.node.inputs]
        for name, task in tasks.steps.items():
            self._recover(name, task)
        for name, deferring in tasks.deferring.items():
            self._take_deferred(name, deferring)
        return tasks

    def _take_deferred(self, name: str, task: StepTask | SenderTask) -> None:
        before, saved = self._reused.before(name), self.recovery.diff.previous.get(name, {})
        if isinstance(before, StepTask | SenderTask):
            if self._reused.diff.continues_stream(name, self._reused.sources):
                before.deferred, task.deferred = None, before.deferred
        elif saved.get("deferred") and self.recovery.diff.continues_stream(name, self.recovery.resumed_inputs):
            task.deferred = DeferredRows(task.meter.save(), saved["deferred"])

    def _saved(self, node: PhysicalNode) -> Mapping[str, Any] | None:
        return self.recovery.parts.get(node.name)

    def _meter(self, node: PhysicalNode, old: Meter | None = None) -> Meter:
        if old:
            old.logical = node.logical
            return old
        meter = Meter(node.logical, self._context.notify)
        if saved := self._saved(node):
            meter.restore(saved)
        before = self._old.meters.get(node.name) if node.logical.named and node.upstream.live else None
        if before and before.logical.named and before.logical.kind == node.logical.kind:
            meter.rejects = before.rejects  # the change may be what mends them
        return meter

    def _source(self, node: PhysicalNode, kept: Source | None, listening: Source | None) -> Source:
        if kept:
            if self._old.plan.get(node.name) is not node:
                kept.reconfigure(node)
            self._meter(node, kept.meter)
            return kept
        if listening:
            return listening
        if any(not source.ended for source in self._old.sources.values()):
            self._context.notify(f"{node.name}: it is new to this run, so it begins at its first row.")
        element = node.logical.element
        given = node, self._meter(node), self._saved(node), self.recovery.signatures.get(node.name)
        source: Source
        if isinstance(element, GeneratedInput | Recording):
            source = GeneratedSource(*given) if isinstance(element, GeneratedInput) else RecordedSource(*given)
        else:
            source = (self._context.workers.stored_source if self._context.workers else StoredSource)(*given)
        if source.ended:
            source.meter.end()
        return source

    def _record(self, node: PhysicalNode, source: Source) -> None:
        place, saved = source.element.record, (self._saved(node) or {}).get("recorder")
        if source.recorder and not (place and place.path == source.recorder.folder):
            source.recorder.close()
            source.recorder = None
        if place and not source.recorder and not source.ended:
            resume = LogOffset(*saved["place"]) if saved and saved["place"] and saved["folder"] == str(place) else None
            try:
                source.recorder = Recorder(
                    place.path, source.meter, RecordingHeader(source.definition, node.upstream.live), resume
                )
            except (Error, OSError) as error:
                source.meter.fail(describe(error))
        if source.recorder:
            source.recorder.keep_for = microseconds(kept) if (kept := source.element.record_for) else None

    def _step(self, node: PhysicalNode, tasks: Tasks, resets: Container[str]) -> StepTask:
        old = self._reused.step_before(node.name)
        if old and old.node is node:
            return old
        make = self._context.workers.step if self._context.workers else StepTask
        task = make(node, self._meter(node, old.meter if old and not old.meter.error else None))
        task.finished = all(tasks.sources[name].ended for name in node.inputs)
        if task.finished:
            task.meter.end()
        task.join_run(durable=bool(self._context.backend.folder))
        if old and old.has_state and old.node.name not in resets:
            task.restore(old.snapshot())
        for name, held in task.versions.items():
            if old and name in old.versions and old.versions[name].newest.value is held.newest.value:
                held.loaded = old.versions[name].loaded
        return task

    def _recover(self, name: str, task: StepTask) -> None:
        if saved := self.recovery.parts.get(name):
            with about(f"step {name}"):
                task.recover(saved, self._context.backend.logged_versions, reset=self.recovery.is_reset(name))

    def _setup(self, node: PhysicalNode, midway: bool) -> OutputSetup:
        context, saved = self._context, self._saved(node)
        same_place = saved and self.recovery.has_same_destination(node.name)
        resume = saved["position"] if saved and same_place else None
        output = node.logical.element
        assert isinstance(output, Output)
        first = FirstPosition(folder.path, output.destination) if (folder := context.backend.folder) else None
        if first and same_place and resume is None:
            resume = first.read()
        return OutputSetup(context.service, midway, context.dataflow.has_failed_upstream, bool(folder), resume, first)

    def _sender(self, node: PhysicalNode, *, midway: bool) -> SenderTask:
        task = SenderTask(node, self._meter(node), self._setup(node, midway), self._context.backend.disk)
        task.meter.queued = task.queue.restore(self.recovery.queues.get(node.name, []))
        return task

    def _output(self, node: PhysicalNode, tasks: Tasks, connected: SenderTask | None) -> OutputTask:
        if old := self._reused.outputs.get(node.name):
            if connected and isinstance(old, SenderTask):
                old.hand_over(connected)
            old.node = node
            self._meter(node, old.meter)
            return old
        sources = [tasks.sources[name] for name in node.inputs]
        midway = any(source.seq for source in sources)
        task = connected or (
            self._sender(node, midway=midway)
            if node.sends
            else OutputTask(node, self._meter(node), self._setup(node, midway))
        )
        saved = self._saved(node)
        if all(source.ended for source in sources) and (not saved or saved["finished"]):
            task.finished = True
            if saved:
                task.meter.end()
            else:
                task.meter.notify("its input has ended, so it is left as it is. Call run() to begin again.")
        return task
