"""Makes the feeds, steps and outputs of a plan: from those that are at work, from a checkpoint, or anew."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from geostreamz.connectors.recording import Recording
from geostreamz.contracts.input import GeneratedInput, Scanner
from geostreamz.contracts.output import Output
from geostreamz.messages import Error, about, describe
from geostreamz.runtime.checkpoint.coordinator import CheckpointCoordinator
from geostreamz.runtime.checkpoint.recovery import Recovery
from geostreamz.runtime.identity import position_digest
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode, Plan
from geostreamz.runtime.queues.deferred import DeferredRows
from geostreamz.runtime.reconfigure.pending_connections import PendingConnections
from geostreamz.runtime.reconfigure.reused_tasks import Succession, Tasks
from geostreamz.runtime.scheduler import Source
from geostreamz.runtime.sources.arrivals import Arrivals
from geostreamz.runtime.sources.generated import GeneratedSource
from geostreamz.runtime.sources.live.in_memory import MemoryFeed
from geostreamz.runtime.sources.live.journal_writer import JournalFeed
from geostreamz.runtime.sources.live.journals import Journal
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.sources.recorded import RecordedSource
from geostreamz.runtime.sources.recorder import Recorder
from geostreamz.runtime.sources.stored import StoredSource
from geostreamz.runtime.tasks.first_positions import FirstPosition
from geostreamz.runtime.tasks.output import OutputTask, Setting
from geostreamz.runtime.tasks.sender import SenderTask
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.storage.blobs import BlobStore
from geostreamz.storage.log import LogOffset
from geostreamz.storage.recordings import RecordingHeader


class Workers(Protocol):
    """A cluster, as a run sees it."""

    @property
    def scanner(self) -> Scanner:
        """What reads the files of a set."""

    def runner(self, node: PhysicalNode, meter: Meter) -> StepTask:
        """Return what runs a step."""

    def remote_reader(self, feed: LiveSource) -> Any:
        """Return what has workers read a live input, if they can read its kind."""

    def close(self) -> None:
        """Let go of the cluster."""


@dataclass(frozen=True)
class RunContext:
    """What all the casts of one run share."""

    service: str
    batch_rows: int
    arrivals: Arrivals
    disk: BlobStore
    checkpoints: CheckpointCoordinator | None
    notify: Callable[[str], None]
    spoilt: Callable[[str], bool]
    workers: Workers | None


class TaskBuilder:
    """One change of cast. Nothing that runs is touched before `cast`."""

    def __init__(self, stage: RunContext, old: Tasks, plan: Plan, heirs: Succession, recovery: Recovery) -> None:
        self._stage, self._old, self._plan, self._heirs, self.recovery = stage, old, plan, heirs, recovery

    def live_feed(self, node: PhysicalNode) -> LiveSource:
        """Return the feed of a new live input, which does not listen yet."""
        feed = self._live_feed(node)
        feed.remote_reader = self._stage.workers and self._stage.workers.remote_reader(feed)
        return feed

    def _live_feed(self, node: PhysicalNode) -> LiveSource:
        stage, reopened, saved = self._stage, self._heirs.reopened.get(node.name), self._saved(node)
        meter = self._meter(node, reopened.meter if reopened else None)
        stopped = saved if saved and "journal" not in saved else None  # it was left in memory
        feed: LiveSource
        if stage.checkpoints and node.name in self.recovery.plan:
            folder = stage.checkpoints.folder
            journal = self.recovery.journals.get(node.name) or Journal.new(folder.path)
            if stopped:
                journal.stopped_at, journal.started_at = stopped["stopped_at"], stage.arrivals.stamp()
            feed = JournalFeed(node, meter, stage.arrivals, stage.batch_rows, folder, journal)
        else:
            feed = in_memory = MemoryFeed(node, meter, stage.arrivals, stage.batch_rows)
            if stopped:
                in_memory.discount_since(stopped["stopped_at"])
        if stopped:
            feed.clock, feed.seq = stopped["clock"], stopped["seq"]
            source, position = stopped["position"]
            feed.put_all([], position if source == position_digest(feed.source) else None)
        return feed

    def sender(self, node: PhysicalNode) -> SenderTask | None:
        """Return a new output to another system, unless an earlier run has finished it."""
        saved = self._saved(node)
        if saved and saved["finished"]:
            return None
        return self._sender(node, midway=bool(self._old.plan or self.recovery.parts.keys() & node.inputs))

    def cast(self, new: PendingConnections, resets: Container[str]) -> Tasks:
        """Return the whole cast."""
        cast = Tasks(self._plan)
        for name, node in self._plan.items():
            with about(f"{node.logical.kind} {name}"):
                if node.logical.kind == "input":
                    cast.feeds[name] = self._feed(node, self._heirs.feeds.get(name), new.feeds.get(name))
                elif node.operator:
                    cast.steps[name] = self._step(node, cast, resets)
                else:
                    cast.outputs[name] = self._output(node, cast, new.senders.get(name))
        for name, feed in cast.feeds.items():
            self._record(self._plan[name], feed)
            if isinstance(feed, RecordedSource):
                feed.direct(each for each in cast.steps.values() if name in each.node.inputs and not each.finished)
        for member in cast.runners.values():
            member.meter.inputs = [cast.feeds[name].meter for name in member.node.inputs]
        for name, runner in cast.steps.items():
            self._recover(name, runner)
        for name, each in cast.deferring.items():
            self._take_deferred(name, each)
        return cast

    def _take_deferred(self, name: str, runner: StepTask | SenderTask) -> None:
        before, saved = self._heirs.before(name), self.recovery.diff.was.get(name, {})
        if isinstance(before, StepTask | SenderTask):
            if self._heirs.diff.follows_on(name, self._heirs.feeds):
                before.deferred, runner.deferred = None, before.deferred
        elif saved.get("deferred") and self.recovery.diff.follows_on(name, self.recovery.inputs_going_on):
            runner.deferred = DeferredRows(runner.meter.save(), saved["deferred"])

    def _saved(self, node: PhysicalNode) -> Mapping[str, Any] | None:
        return self.recovery.parts.get(node.name)

    def _meter(self, node: PhysicalNode, old: Meter | None = None) -> Meter:
        if old:
            old.logical = node.logical
            return old
        meter = Meter(node.logical, self._stage.notify)
        if saved := self._saved(node):
            meter.restore(saved)
        before = self._old.meters.get(node.name) if node.logical.named and node.upstream.live else None
        if before and before.logical.named and before.logical.kind == node.logical.kind:
            meter.rejects = before.rejects  # the change may be what mends them
        return meter

    def _feed(self, node: PhysicalNode, kept: Source | None, listening: Source | None) -> Source:
        if kept:
            if self._old.plan.get(node.name) is not node:
                kept.go_on_as(node)
            self._meter(node, kept.meter)
            return kept
        if listening:
            return listening
        if any(not feed.ended for feed in self._old.feeds.values()):
            self._stage.notify(f"{node.name}: it is new to this run, so it begins at its first row.")
        element = node.logical.element
        given = node, self._meter(node), self._saved(node), self.recovery.signatures.get(node.name)
        feed: Source
        if isinstance(element, GeneratedInput | Recording):
            feed = GeneratedSource(*given) if isinstance(element, GeneratedInput) else RecordedSource(*given)
        else:
            feed = StoredSource(*given, self._stage.workers.scanner if self._stage.workers else None)
        if feed.ended:
            feed.meter.end()
        return feed

    def _record(self, node: PhysicalNode, feed: Source) -> None:
        place, saved = feed.source.record, (self._saved(node) or {}).get("recorder")
        if feed.recorder and not (place and place.path == feed.recorder.folder):
            feed.recorder.close()
            feed.recorder = None
        if place and not feed.recorder and not feed.ended:
            resume = LogOffset(*saved["place"]) if saved and saved["place"] and saved["folder"] == str(place) else None
            try:
                feed.recorder = Recorder(
                    place.path, feed.meter, RecordingHeader(feed.definition, node.upstream.live), resume
                )
            except (Error, OSError) as error:
                feed.meter.fail(describe(error))

    def _step(self, node: PhysicalNode, cast: Tasks, resets: Container[str]) -> StepTask:
        old = self._heirs.step_before(node.name)
        if old and old.node is node:
            return old
        make = self._stage.workers.runner if self._stage.workers else StepTask
        runner = make(node, self._meter(node, old.meter if old and not old.meter.error else None))
        runner.finished = all(cast.feeds[name].ended for name in node.inputs)
        if runner.finished:
            runner.meter.end()
        runner.join_run(durable=bool(self._stage.checkpoints))
        if old and old.has_state and old.node.name not in resets:
            runner.restore(old.snapshot())
        for name, held in runner.held.items():
            if old and name in old.held and old.held[name].newest.value is held.newest.value:
                held.loaded = old.held[name].loaded
        return runner

    def _recover(self, name: str, runner: StepTask) -> None:
        checkpoints = self._stage.checkpoints
        if saved := self.recovery.parts.get(name):
            with about(f"step {name}"):
                logged = checkpoints.logged_versions if checkpoints else ()
                runner.recover(saved, logged, reset=self.recovery.is_reset(name))

    def _setting(self, node: PhysicalNode, midway: bool) -> Setting:
        stage, saved = self._stage, self._saved(node)
        same_place = saved and self.recovery.has_same_destination(node.name)
        resume = saved["position"] if saved and same_place else None
        output = node.logical.element
        assert isinstance(output, Output)
        first = FirstPosition(stage.checkpoints.folder.path, output.destination) if stage.checkpoints else None
        if first and same_place and resume is None:
            resume = first.read()
        return Setting(stage.service, midway, stage.spoilt, stage.checkpoints is not None, resume, first)

    def _sender(self, node: PhysicalNode, *, midway: bool) -> SenderTask:
        runner = SenderTask(node, self._meter(node), self._setting(node, midway), self._stage.disk)
        runner.meter.queued = runner.outbox.restore(self.recovery.outboxes.get(node.name, []))
        return runner

    def _output(self, node: PhysicalNode, cast: Tasks, connected: SenderTask | None) -> OutputTask:
        if old := self._heirs.writers.get(node.name):
            if connected and isinstance(old, SenderTask):
                old.hand_over(connected)
            old.node = node
            self._meter(node, old.meter)
            return old
        feeds = [cast.feeds[name] for name in node.inputs]
        midway = any(feed.seq for feed in feeds)
        runner = connected or (
            self._sender(node, midway=midway)
            if node.sends
            else OutputTask(node, self._meter(node), self._setting(node, midway))
        )
        saved = self._saved(node)
        if all(feed.ended for feed in feeds) and (not saved or saved["finished"]):
            runner.finished = True
            if saved:
                runner.meter.end()
            else:
                runner.meter.notify("its input has ended, so it is left as it is. Call run() to begin again.")
        return runner
