"""What a worker has to tell the driver: counts, state and results."""

import asyncio
import contextlib
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence

import pyarrow as pa

from geostreamz.cluster.messages import MeterChanges, Report, StepPart, StepStatus, seen_definitions
from geostreamz.cluster.partitions import PackedPorts, packed
from geostreamz.contracts.element import REJECTS
from geostreamz.events.batch import NO_TIME, Batch, Integers
from geostreamz.runtime.metrics.kept_rejects import NOTE
from geostreamz.runtime.metrics.meter import LatestRows, Meter
from geostreamz.runtime.plan import PhysicalNode

_SECONDS_BETWEEN_REPORTS = 1.0  # at most, so that the driver can tell a quiet worker from one that is cut off
_SECONDS_BETWEEN_SAMPLES = 1.0


class WorkerMeter(Meter):
    """The meter of an element on a worker, which hands what it gathers on to the driver's."""

    def __init__(self, node: PhysicalNode) -> None:
        super().__init__(node.logical, lambda text: None)
        self._definitions = seen_definitions(node)
        self._rejects: deque[tuple[pa.RecordBatch, Integers]] = deque()
        self._newest_rejects: Batch | None = None
        self._told_counts, self._told_ports, self._told_notices = Counter[str](), Counter[str](), set[str]()
        self._told_seconds, self._told_error, self._sampled_at = 0.0, self.error, 0.0

    @property
    def counts(self) -> Counter[str]:
        """All that it has counted."""
        with self._lock:
            return self._counts.copy()

    def see(self, came: Collection[Batch], left: Mapping[str, Batch], values: Sequence[str | None] = ()) -> None:
        self._newest_rejects = left.get(REJECTS)
        super().see(came, left, values)

    def keep_rejects(self, rejects: pa.RecordBatch, notes: Sequence[str | None]) -> None:
        assert self._newest_rejects is not None
        self._rejects.append((rejects.append_column(NOTE, pa.array(notes, pa.string())), self._newest_rejects.stamps))

    def rejecting(self) -> None:
        """Only the driver's meter sees all the rows."""

    def changes(self, *, with_rows: bool) -> MeterChanges | None:
        """Return what is new since the last call, if anything. Its newest rows go now and then, or `with_rows`."""
        counts, seconds, ports, error = self.counts, self._seconds, Counter(dict(self.port_rows)), self.error
        notices, rejects, latest = self.notices.copy(), [self._rejects.popleft() for _ in range(len(self._rejects))], {}
        if self.latest and (with_rows or time.monotonic() - self._sampled_at > _SECONDS_BETWEEN_SAMPLES):
            kept, self.latest, self._sampled_at = self.latest, defaultdict(LatestRows), time.monotonic()
            tails = {port: rows.read() for port, rows in kept.copy().items()}
            latest = {port: rows for port, rows in tails.items() if rows and rows.definition == self._definitions[port]}
        if not (latest or rejects or self.latencies) and (counts, ports, notices, error) == (
            self._told_counts,
            self._told_ports,
            self._told_notices,
            self._told_error,
        ):
            return None
        changes = MeterChanges(
            _less(counts, self._told_counts),
            seconds - self._told_seconds,
            _less(ports, self._told_ports),
            rejects,
            packed(latest, NO_TIME),
            [self.latencies.popleft() for _ in range(len(self.latencies))],
            sorted(notices - self._told_notices),
            error,
        )
        self._told_counts, self._told_ports, self._told_notices = counts, ports, notices
        self._told_seconds, self._told_error = seconds, error
        return changes


def _less(now: Counter[str], before: Counter[str]) -> Counter[str]:
    """Unlike a `Counter`'s own subtraction, this keeps a name whose count is zero, or has fallen."""
    return Counter({name: count - before[name] for name, count in now.items()})


class Reporter:
    """The news that waits for the driver. Any thread may add to it, and Dask's loop hands it over."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.meters: dict[str, WorkerMeter] = {}
        """Those of the steps."""
        self.statuses: Callable[[], Mapping[str, StepStatus]] = dict
        self.notices: deque[tuple[str, str]] = deque()
        self._loop, self._lock, self._has_news = loop, threading.Lock(), asyncio.Event()
        self._changes: list[tuple[str, MeterChanges | None, StepPart | None]] = []
        self._results: list[tuple[str, PackedPorts, MeterChanges | None]] = []
        self._error: Exception | None = None

    def add_part(self, name: str, part: StepPart) -> None:
        """Add a step's state at a barrier, behind its counts up to there."""
        with self._lock:
            self._changes.append((name, self.meters[name].changes(with_rows=True), part))

    def add_result(self, name: str, rows: PackedPorts, changes: MeterChanges | None = None) -> None:
        """Add an element's next result. It goes at the next `wake`."""
        with self._lock:
            self._results.append((name, rows, changes))

    def fail(self, error: Exception) -> None:
        """Say why the pipeline cannot go on."""
        self._error = self._error or error
        self.wake()

    def wake(self) -> None:
        """Have the news go now."""
        with contextlib.suppress(RuntimeError):  # the worker is closing
            self._loop.call_soon_threadsafe(self._has_news.set)

    async def next_report(self) -> Report:
        """Wait a little for news, and return it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0 if self._error else _SECONDS_BETWEEN_REPORTS):
                await self._has_news.wait()
        self._has_news.clear()
        if self._error:
            raise self._error
        with self._lock:
            changes, results, self._changes, self._results = self._changes, self._results, [], []
            news = ((name, meter.changes(with_rows=False)) for name, meter in self.meters.items())
            changes += [(name, own, None) for name, own in news if own]
        return Report(changes, self.statuses(), [self.notices.popleft() for _ in range(len(self.notices))], results)
