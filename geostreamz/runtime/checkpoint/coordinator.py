"""Takes the checkpoints of a run with a state folder, and gives each start what the last one holds."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from geostreamz.loop_thread import Worker
from geostreamz.messages import describe
from geostreamz.runtime.checkpoint.backend import StateBackend
from geostreamz.runtime.checkpoint.recovery import Recovery
from geostreamz.runtime.dataflow import Dataflow, Tasks
from geostreamz.runtime.identity import Identity, identity_of
from geostreamz.runtime.scheduler import SourceScheduler
from geostreamz.runtime.sources.arrivals import ArrivalClock
from geostreamz.runtime.sources.live.journals import Journal, find_journals, one_for_each_input
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.ticks import CheckpointBarrier
from geostreamz.storage.folder import StateFolder, check_service
from geostreamz.storage.log import Log, read_log

SHORTEST_SECONDS, LONGEST_SECONDS = 0.2, 10.0
"""The bounds of the time between two checkpoints of a busy run."""
STOP_SECONDS = 5.0
"""How long a stop waits for queued rows, and then for its checkpoint."""
_IDLE_SECONDS = 60.0
_SHARE = 0.1  # of its time, at most, that a run spends on checkpoints; and of its age, at most, that a crash repeats
_log = logging.getLogger(__name__)


class CheckpointCoordinator(StateBackend):
    """The backend of a run with a state folder. Making one locks the folder, and checks all that is in it."""

    folder: StateFolder
    versions: Log
    journals: list[Journal]

    def __init__(
        self,
        path: Path,
        service: str,
        arrivals: ArrivalClock,
        left_in_memory: Sequence[Identity],
        notify: Callable[[str], None],
    ) -> None:
        super().__init__(left_in_memory, notify)
        self.folder = folder = StateFolder(path)
        self._service, self.disk = service, folder.blobs
        try:
            check_service(path, folder.saved, service)
            journals = find_journals(path, folder.saved)
            self.logged_versions = [entry for entry, _, _ in read_log(path / "versions")]
            self.versions = Log(path / "versions")
            self.journals = one_for_each_input(journals)
        except BaseException:
            folder.close()
            raise
        self.saved, folder.saved = folder.saved.get("elements", []), {}
        stamps = [folder.last_alive, *(journal.last_stamp for journal in self.journals)]
        stopped_at = max([*stamps, *(version.metadata["stamp"] for version in self.logged_versions)]) + 1
        arrivals.stamp(after=stopped_at)
        for journal in self.journals:
            journal.stopped_at = stopped_at
        if self.saved:
            waiting = sum(journal.rows for journal in self.journals)
            text = "recovering from its checkpoint, with %s to replay from its journals."
            _log.info(text, f"{waiting:,} event{'s' * (waiting != 1)}", extra={"service": service})
        self._tasks = Tasks()
        self._schedulers: Sequence[SourceScheduler] = ()
        self._identities: dict[str, dict[str, Any]] = {}
        self._retired: list[Journal] = []
        self._worker: Worker | None = None
        self._began = self._last = time.monotonic()
        self._cost, self._activity, self._failing = 0.0, -1, False

    def take_back(self, sources: Iterable[LiveSource]) -> None:
        for journal in _journals_of(sources):
            journal.survey(None)
            journal.stopped_at = 0
            if all(journal is not known for known in self.journals):
                self.journals.append(journal)
            if journal.rows and self._tasks.plan:
                self._notify(f"{journal.input}: {journal.rows:,} events wait for the next try, or the next start.")

    async def adopt(self, dataflow: Dataflow, recovery: Recovery) -> None:
        """Events that no element has taken over are kept for a later one."""
        tasks, self.left_in_memory = dataflow.tasks, ()
        before, after = _journals_of(self._tasks.live.values()), _journals_of(tasks.live.values())
        self._retired += [journal for journal in before if all(journal is not other for other in after)]
        self._retired += [journal for journal in recovery.journals_left if not journal.rows]
        self.journals = [journal for journal in recovery.journals_left if journal.rows]
        aside = [*recovery.queues_left, *(journal.saved for journal in self.journals if "journal" in journal.saved)]
        self.saved = [*({"set_aside": 0, **part} for part in aside), *recovery.set_aside()]
        left = [(journal.input, journal.rows) for journal in self.journals]
        left += [(output["name"], sum(part["rows"] for part in output["outbox"])) for output in recovery.queues_left]
        for name, rows in left if not self._tasks.plan else ():
            self._notify(f"{name}: it is no longer part of the service. Its {rows:,} waiting events are kept for it.")
        self._tasks, self._schedulers, self.logged_versions = tasks, dataflow.schedulers, ()
        self._identities = {name: identity_of(node) for name, node in tasks.plan.items()}
        await self.save()

    async def keep_saving(self) -> None:
        """Take checkpoints often while the run is young, and seldom if they are costly."""
        interval = SHORTEST_SECONDS
        while True:
            await asyncio.sleep(min(interval / 4, SHORTEST_SECONDS))
            now = time.monotonic()
            interval = min(max((now - self._began) * _SHARE, SHORTEST_SECONDS), LONGEST_SECONDS)
            if any(source.needs_checkpoint for source in self._tasks.live.values()) or self._failing:
                interval = SHORTEST_SECONDS
            elif self._activity == self._activity_now():
                interval = _IDLE_SECONDS
            if now - self._last >= max(interval, self._cost / _SHARE):
                await self.save()

    async def save(self) -> None:
        """Send a barrier through the graph, and commit what it gathers."""
        if not self._tasks.plan:
            return
        began, barrier = time.perf_counter(), CheckpointBarrier(self._tasks.plan)
        identities, retired, activity, aside = self._identities, self._retired, self._activity_now(), self.saved
        if not any(scheduler.resources.updates for scheduler in self._schedulers):
            barrier.after_commit.append(partial(self.versions.trim, self.versions.end))
        for scheduler in self._schedulers:
            scheduler.send_barrier(barrier)
        cost = time.perf_counter() - began
        await asyncio.wrap_future(barrier.whole)
        if any(scheduler.pipeline for scheduler in self._schedulers):  # whose workers have done the work meanwhile
            cost = min(time.perf_counter() - began, LONGEST_SECONDS * _SHARE)
        if not barrier.is_valid:
            self._last = time.monotonic()
            return
        elements = [identity | barrier.parts[name] for name, identity in identities.items()]
        content = {
            "service": self._service,
            "elements": [*elements, *aside],
            "retired": [journal.name for journal in retired],
        }
        barrier.after_commit += [journal.remove for journal in retired]
        self._worker = self._worker or Worker("checkpoints")
        began = time.perf_counter()
        try:
            await self._worker.do(partial(self._commit, barrier, content))
        except OSError as error:
            if not self._failing:
                trouble = f"no checkpoint can be written, so a restart would repeat more work: {describe(error)}"
                gone = f"the state folder {self.folder.path} has been removed, so the next start begins afresh."
                self._notify(trouble if self.folder.path.exists() else gone)
            self._failing = True
        else:
            self._failing, self._activity, self._retired = False, activity, []
        self._last, self._cost = time.monotonic(), cost + time.perf_counter() - began
        barrier.parts.clear()

    def stop_waiting(self, tasks: Tasks) -> None:
        for step in tasks.steps.values():  # a sender's queue goes into the checkpoint
            step.stop_waiting()

    async def stop(self, dataflow: Dataflow, *, steps_too: bool) -> bool:
        """Give rows a while to pass, and leave the rest for the next start."""
        senders, at_rest = dataflow.tasks.senders, False
        down = [dataflow.queues[name] for name, sender in senders.items() if sender.outage and sender.meter.queued]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await dataflow.drain_for_stop(steps_too=steps_too, but=down)
            at_rest = not down
        try:
            await asyncio.wait_for(self.save(), None if at_rest else STOP_SECONDS)
        except TimeoutError:
            self._notify("a slow branch kept it from a last checkpoint, so the next start goes back to the one before.")
        for name, task in dataflow.tasks.deferring.items():
            if rows := task.meter.queued + (task.deferred.rows if task.deferred else 0):
                self._notify(f"{name}: {rows:,} row{'s wait' if rows > 1 else ' waits'} for the next start.")
        return at_rest

    def leave(self, tasks: Tasks, now: int) -> None:
        """The last checkpoint has all that is needed."""

    def close(self) -> None:
        self.folder.close()

    async def finish(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            await worker.do(worker.close)

    def _activity_now(self) -> int:
        return sum(meter.activity for meter in self._tasks.meters.values())

    def _commit(self, barrier: CheckpointBarrier, content: dict[str, Any]) -> None:
        for call in barrier.before_commit:
            call()
        self.folder.commit(content)
        for call in barrier.after_commit:
            call()


def _journals_of(sources: Iterable[LiveSource]) -> list[Journal]:
    return [source.journal for source in sources if source.journal]
