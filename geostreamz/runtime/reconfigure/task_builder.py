"""Makes the feeds, steps and outputs of a plan: from those that are at work, from a checkpoint, or anew."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from geostreamz.connectors.recording import Recording
from geostreamz.contracts.input import MadeInput, Scanner
from geostreamz.contracts.output import Output
from geostreamz.messages import Error, about, describe
from geostreamz.runtime.checkpoint.coordinator import Checkpoints
from geostreamz.runtime.checkpoint.recovery import Recovery
from geostreamz.runtime.identity import position_digest
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import Plan, Planned
from geostreamz.runtime.reconfigure.pending_connections import Newcomers
from geostreamz.runtime.scheduler import Feed
from geostreamz.runtime.sources.arrivals import Arrivals
from geostreamz.runtime.sources.generated import MadeFeed
from geostreamz.runtime.sources.live.in_memory import MemoryFeed
from geostreamz.runtime.sources.live.journal_writer import JournalFeed
from geostreamz.runtime.sources.live.journals import Journal
from geostreamz.runtime.sources.live.live_source import LiveFeed
from geostreamz.runtime.sources.recorded import RecordedFeed
from geostreamz.runtime.sources.recorder import Recorder
from geostreamz.runtime.sources.stored import StoredFeed
from geostreamz.runtime.task_set import Cast, Succession
from geostreamz.runtime.tasks.deferred import DeferredRows
from geostreamz.runtime.tasks.first_positions import FirstPosition
from geostreamz.runtime.tasks.output import OutputRunner, Setting
from geostreamz.runtime.tasks.sender import SendingRunner
from geostreamz.runtime.tasks.step import StepRunner
from geostreamz.storage.blobs import Parcels
from geostreamz.storage.log import Place
from geostreamz.storage.recordings import Header


class Workers(Protocol):
    """A cluster, as a run sees it."""

    @property
    def scanner(self) -> Scanner:
        """What reads the files of a set."""

    def runner(self, planned: Planned, meter: Meter) -> StepRunner:
        """Return what runs a step."""

    def deputy(self, feed: LiveFeed) -> Any:
        """Return what has workers read a live input, if they can read its kind."""

    def close(self) -> None:
        """Let go of the cluster."""


@dataclass(frozen=True)
class Stage:
    """What all the casts of one run share."""

    service: str
    batch_rows: int
    arrivals: Arrivals
    disk: Parcels
    checkpoints: Checkpoints | None
    notify: Callable[[str], None]
    spoilt: Callable[[str], bool]
    workers: Workers | None


class Casting:
    """One change of cast. Nothing that runs is touched before `cast`."""

    def __init__(self, stage: Stage, old: Cast, plan: Plan, heirs: Succession, recovery: Recovery) -> None:
        self._stage, self._old, self._plan, self._heirs, self.recovery = stage, old, plan, heirs, recovery

    def live_feed(self, planned: Planned) -> LiveFeed:
        """Return the feed of a new live input, which does not listen yet."""
        feed = self._live_feed(planned)
        feed.deputy = self._stage.workers and self._stage.workers.deputy(feed)
        return feed

    def _live_feed(self, planned: Planned) -> LiveFeed:
        stage, reopened, saved = self._stage, self._heirs.reopened.get(planned.name), self._saved(planned)
        meter = self._meter(planned, reopened.meter if reopened else None)
        stopped = saved if saved and "journal" not in saved else None  # it was left in memory
        feed: LiveFeed
        if stage.checkpoints and planned.name in self.recovery.plan:
            folder = stage.checkpoints.folder
            journal = self.recovery.journals.get(planned.name) or Journal.new(folder.path)
            if stopped:
                journal.stopped_at, journal.started_at = stopped["stopped_at"], stage.arrivals.stamp()
            feed = JournalFeed(planned, meter, stage.arrivals, stage.batch_rows, folder, journal)
        else:
            feed = in_memory = MemoryFeed(planned, meter, stage.arrivals, stage.batch_rows)
            if stopped:
                in_memory.discount_since(stopped["stopped_at"])
        if stopped:
            feed.clock, feed.seq = stopped["clock"], stopped["seq"]
            source, position = stopped["position"]
            feed.put_all([], position if source == position_digest(feed.source) else None)
        return feed

    def sender(self, planned: Planned) -> SendingRunner | None:
        """Return a new output to another system, unless an earlier run has finished it."""
        saved = self._saved(planned)
        if saved and saved["finished"]:
            return None
        return self._sender(planned, midway=bool(self._old.plan or self.recovery.parts.keys() & planned.inputs))

    def cast(self, new: Newcomers, resets: Container[str]) -> Cast:
        """Return the whole cast."""
        cast = Cast(self._plan)
        for name, planned in self._plan.items():
            with about(f"{planned.placed.kind} {name}"):
                if planned.placed.kind == "input":
                    cast.feeds[name] = self._feed(planned, self._heirs.feeds.get(name), new.feeds.get(name))
                elif planned.operator:
                    cast.steps[name] = self._step(planned, cast, resets)
                else:
                    cast.outputs[name] = self._output(planned, cast, new.senders.get(name))
        for name, feed in cast.feeds.items():
            self._record(self._plan[name], feed)
            if isinstance(feed, RecordedFeed):
                feed.direct(each for each in cast.steps.values() if name in each.planned.inputs and not each.finished)
        for member in cast.runners.values():
            member.meter.inputs = [cast.feeds[name].meter for name in member.planned.inputs]
        for name, runner in cast.steps.items():
            self._recover(name, runner)
        for name, each in cast.deferring.items():
            self._take_deferred(name, each)
        return cast

    def _take_deferred(self, name: str, runner: StepRunner | SendingRunner) -> None:
        before, saved = self._heirs.before(name), self.recovery.diff.was.get(name, {})
        if isinstance(before, StepRunner | SendingRunner):
            if self._heirs.diff.follows_on(name, self._heirs.feeds):
                before.deferred, runner.deferred = None, before.deferred
        elif saved.get("deferred") and self.recovery.diff.follows_on(name, self.recovery.inputs_going_on):
            runner.deferred = DeferredRows(runner.meter.save(), saved["deferred"])

    def _saved(self, planned: Planned) -> Mapping[str, Any] | None:
        return self.recovery.parts.get(planned.name)

    def _meter(self, planned: Planned, old: Meter | None = None) -> Meter:
        if old:
            old.placed = planned.placed
            return old
        meter = Meter(planned.placed, self._stage.notify)
        if saved := self._saved(planned):
            meter.restore(saved)
        before = self._old.meters.get(planned.name) if planned.placed.named and planned.supply.live else None
        if before and before.placed.named and before.placed.kind == planned.placed.kind:
            meter.rejects = before.rejects  # the change may be what mends them
        return meter

    def _feed(self, planned: Planned, kept: Feed | None, listening: Feed | None) -> Feed:
        if kept:
            if self._old.plan.get(planned.name) is not planned:
                kept.go_on_as(planned)
            self._meter(planned, kept.meter)
            return kept
        if listening:
            return listening
        if any(not feed.ended for feed in self._old.feeds.values()):
            self._stage.notify(f"{planned.name}: it is new to this run, so it begins at its first row.")
        element = planned.placed.element
        given = planned, self._meter(planned), self._saved(planned), self.recovery.signatures.get(planned.name)
        feed: Feed
        if isinstance(element, MadeInput | Recording):
            feed = MadeFeed(*given) if isinstance(element, MadeInput) else RecordedFeed(*given)
        else:
            feed = StoredFeed(*given, self._stage.workers.scanner if self._stage.workers else None)
        if feed.ended:
            feed.meter.end()
        return feed

    def _record(self, planned: Planned, feed: Feed) -> None:
        place, saved = feed.source.record, (self._saved(planned) or {}).get("recorder")
        if feed.recorder and not (place and place.path == feed.recorder.folder):
            feed.recorder.close()
            feed.recorder = None
        if place and not feed.recorder and not feed.ended:
            resume = Place(*saved["place"]) if saved and saved["place"] and saved["folder"] == str(place) else None
            try:
                feed.recorder = Recorder(place.path, feed.meter, Header(feed.definition, planned.supply.live), resume)
            except (Error, OSError) as error:
                feed.meter.fail(describe(error))

    def _step(self, planned: Planned, cast: Cast, resets: Container[str]) -> StepRunner:
        old = self._heirs.step_before(planned.name)
        if old and old.planned is planned:
            return old
        make = self._stage.workers.runner if self._stage.workers else StepRunner
        runner = make(planned, self._meter(planned, old.meter if old and not old.meter.error else None))
        runner.finished = all(cast.feeds[name].ended for name in planned.inputs)
        if runner.finished:
            runner.meter.end()
        runner.join_run(durable=bool(self._stage.checkpoints))
        if old and old.has_state and old.planned.name not in resets:
            runner.restore(old.snapshot())
        for name, held in runner.held.items():
            if old and name in old.held and old.held[name].newest.value is held.newest.value:
                held.loaded = old.held[name].loaded
        return runner

    def _recover(self, name: str, runner: StepRunner) -> None:
        checkpoints = self._stage.checkpoints
        if saved := self.recovery.parts.get(name):
            with about(f"step {name}"):
                logged = checkpoints.logged_versions if checkpoints else ()
                runner.recover(saved, logged, reset=self.recovery.is_reset(name))

    def _setting(self, planned: Planned, midway: bool) -> Setting:
        stage, saved = self._stage, self._saved(planned)
        same_place = saved and self.recovery.has_same_destination(planned.name)
        resume = saved["position"] if saved and same_place else None
        output = planned.placed.element
        assert isinstance(output, Output)
        first = FirstPosition(stage.checkpoints.folder.path, output.destination) if stage.checkpoints else None
        if first and same_place and resume is None:
            resume = first.read()
        return Setting(stage.service, midway, stage.spoilt, stage.checkpoints is not None, resume, first)

    def _sender(self, planned: Planned, *, midway: bool) -> SendingRunner:
        runner = SendingRunner(planned, self._meter(planned), self._setting(planned, midway), self._stage.disk)
        runner.meter.queued = runner.outbox.restore(self.recovery.outboxes.get(planned.name, []))
        return runner

    def _output(self, planned: Planned, cast: Cast, connected: SendingRunner | None) -> OutputRunner:
        if old := self._heirs.writers.get(planned.name):
            if connected and isinstance(old, SendingRunner):
                old.hand_over(connected)
            old.planned = planned
            self._meter(planned, old.meter)
            return old
        feeds = [cast.feeds[name] for name in planned.inputs]
        midway = any(feed.seq for feed in feeds)
        runner = connected or (
            self._sender(planned, midway=midway)
            if planned.sends
            else OutputRunner(planned, self._meter(planned), self._setting(planned, midway))
        )
        saved = self._saved(planned)
        if all(feed.ended for feed in feeds) and (not saved or saved["finished"]):
            runner.finished = True
            if saved:
                runner.meter.end()
            else:
                runner.meter.notify("its input has ended, so it is left as it is. Call run() to begin again.")
        return runner
