"""A run's state folder at work: what it gives each start, and the checkpoints that it takes."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from geostreamz.messages import describe
from geostreamz.runtime.barrier import CheckpointBarrier
from geostreamz.runtime.checkpoint.recovery import Recovery
from geostreamz.runtime.identity import Identity, identity_of
from geostreamz.runtime.reconfigure.reused_tasks import Tasks
from geostreamz.runtime.scheduler import SourceScheduler
from geostreamz.runtime.sources.arrivals import Arrivals
from geostreamz.runtime.sources.live.journal_writer import JournalFeed
from geostreamz.runtime.sources.live.journals import Journal, find_journals, one_for_each_input
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.worker import Worker
from geostreamz.storage.entries import Entry
from geostreamz.storage.folder import StateFolder, check_service
from geostreamz.storage.log import Log, read_log

_SHORTEST_SECONDS, _LONGEST_SECONDS, _IDLE_SECONDS = 0.2, 10.0, 60.0
_SHARE = 0.1  # of its time, at most, that a run spends on checkpoints; and of its age, at most, that a crash repeats
_log = logging.getLogger(__name__)


class CheckpointCoordinator:
    """Making one locks the folder and checks all that is in it. Its other methods are for the loop."""

    def __init__(self, path: Path, service: str, arrivals: Arrivals, notify: Callable[[str], None]) -> None:
        self.folder = folder = StateFolder(path)
        self._service, self._notify = service, notify
        try:
            check_service(path, folder.saved, service)
            journals = find_journals(path, folder.saved)
            self.logged_versions: Sequence[Entry] = [entry for entry, _, _ in read_log(path / "versions")]
            self.versions = Log(path / "versions")
            self.journals = one_for_each_input(journals)
        except BaseException:
            folder.close()
            raise
        self.saved: Sequence[Identity] = folder.saved.get("elements", [])
        """The parts of the checkpoint that no element has taken over."""
        folder.saved = {}
        stamps = [folder.last_alive, *(each.last_stamp for each in self.journals)]
        stopped_at = max([*stamps, *(each.metadata["stamp"] for each in self.logged_versions)]) + 1
        started_at = arrivals.stamp(after=stopped_at)
        for journal in self.journals:
            journal.stopped_at, journal.started_at = stopped_at, started_at
        if self.saved:
            waiting = sum(each.rows for each in self.journals)
            text = "recovering from its checkpoint, with %s to replay from its journals."
            _log.info(text, f"{waiting:,} event{'s' * (waiting != 1)}", extra={"service": service})
        self._cast = Tasks()
        self._groups: Sequence[SourceScheduler] = ()
        self._identities: dict[str, dict[str, Any]] = {}
        self._retired: list[Journal] = []
        self._worker: Worker | None = None
        self._began = self._last = time.monotonic()
        self._cost, self._activity, self._failing = 0.0, -1, False

    def take_back(self, feeds: Iterable[LiveSource]) -> None:
        """Keep what the closed inputs of a failed edit have acknowledged, for the next that takes their place."""
        for journal in (feed.journal for feed in feeds if isinstance(feed, JournalFeed)):
            journal.survey(None)
            journal.stopped_at = 0
            if all(journal is not each for each in self.journals):
                self.journals.append(journal)
            if journal.rows and self._cast.plan:
                self._notify(f"{journal.input}: {journal.rows:,} events wait for the next try, or the next start.")

    def adopt(self, cast: Tasks, groups: Sequence[SourceScheduler], recovery: Recovery) -> None:
        """Take checkpoints of this cast from now on. Events that no element has taken over are kept for a later one."""
        before, after = ([each.journal for each in _journal_feeds(one)] for one in (self._cast, cast))
        self._retired += [each for each in before if all(each is not other for other in after)]
        self._retired += [each for each in recovery.journals_left if not each.rows]
        self.journals = [each for each in recovery.journals_left if each.rows]
        aside = [*recovery.outboxes_left, *(each.saved for each in self.journals if "journal" in each.saved)]
        self.saved = [*({"set_aside": 0, **each} for each in aside), *recovery.set_aside()]
        left = [(each.input, each.rows) for each in self.journals]
        left += [(each["name"], sum(part["rows"] for part in each["outbox"])) for each in recovery.outboxes_left]
        for name, rows in left if not self._cast.plan else ():
            self._notify(f"{name}: it is no longer part of the service. Its {rows:,} waiting events are kept for it.")
        self._cast, self._groups, self.logged_versions = cast, groups, ()
        self._identities = {name: identity_of(node) for name, node in cast.plan.items()}

    async def keep_taking(self) -> None:
        """Take checkpoints until cancelled: often while the run is young, and seldom if they are costly."""
        while True:
            await asyncio.sleep(_SHORTEST_SECONDS / 4)
            now = time.monotonic()
            interval = min(max((now - self._began) * _SHARE, _SHORTEST_SECONDS), _LONGEST_SECONDS)
            if any(feed.wants_room for feed in _journal_feeds(self._cast)) or self._failing:
                interval = _SHORTEST_SECONDS
            elif self._activity == self._activity_now():
                interval = _IDLE_SECONDS
            if now - self._last >= max(interval, self._cost / _SHARE):
                await self.take()

    async def take(self) -> None:
        """Send a marker through the graph, and commit what it gathers."""
        if not self._cast.plan:
            return
        began, barrier, identities, retired = (
            time.perf_counter(),
            CheckpointBarrier(self._cast.plan),
            self._identities,
            self._retired,
        )
        activity, aside = self._activity_now(), self.saved
        if not any(group.follower.updates for group in self._groups):
            barrier.after_commit.append(partial(self.versions.trim, self.versions.end))
        for group in self._groups:
            group.mark(barrier)
        cost = time.perf_counter() - began
        await asyncio.wrap_future(barrier.whole)
        if not barrier.is_sound:
            self._last = time.monotonic()
            return
        elements = [identity | barrier.parts[name] for name, identity in identities.items()]
        content = {
            "service": self._service,
            "elements": [*elements, *aside],
            "retired": [each.name for each in retired],
        }
        barrier.after_commit += [each.remove for each in retired]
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

    async def finish(self) -> None:
        """Wait until no commit is under way."""
        worker, self._worker = self._worker, None
        if worker:
            await worker.do(worker.close)

    def _activity_now(self) -> int:
        return sum(meter.activity for meter in self._cast.meters.values())

    def _commit(self, barrier: CheckpointBarrier, content: dict[str, Any]) -> None:
        for call in barrier.before_commit:
            call()
        self.folder.commit(content)
        for call in barrier.after_commit:
            call()


def _journal_feeds(cast: Tasks) -> list[JournalFeed]:
    return [feed for feed in cast.feeds.values() if isinstance(feed, JournalFeed)]
