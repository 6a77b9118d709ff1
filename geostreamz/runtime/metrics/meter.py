"""The counts, cost, health and rejects of one element."""

import math
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from geostreamz.contracts.description import LogicalNode
from geostreamz.contracts.element import IN, REJECTS
from geostreamz.contracts.input import StoredInput
from geostreamz.contracts.rejects import rejected_rows
from geostreamz.events.batch import AFTER_ALL, RECEIVED, REMOVAL, SEQ, Batch, Integers, wall_clock
from geostreamz.events.problems import Problems
from geostreamz.formats.decode.chunks import Records
from geostreamz.runtime.metrics.kept_rejects import KeptRejects, crs_note

KEPT_RECEIVED = _KEPT_WITHHELD = 1_000
_MOST_NOTICES = 100
_RATE_SECONDS = 3.0
SECONDS_BETWEEN_BLOCK_NOTICES = 60.0
_REJECTS_OF_A_FAILURE, _FIRST_REJECTS_OF_A_FAILURE = 20, 3  # in a row; fewer may be a few bad records
_OUTCOMES = ("filtered", "late", "rejected")
LATEST_ROWS = 50
_SAMPLES_OF_A_BATCH = 8
_LATENCY_SECONDS = 10
_PERCENTILES = (50, 95, 99)


class LatestRows(deque[Batch]):
    """The newest batches of a port, all of one definition."""

    def read(self) -> Batch | None:
        """Return their last rows, oldest first, or None if there have been none."""
        tails = [batch.slice(max(len(batch) - LATEST_ROWS, 0), len(batch), batch.end) for batch in self.copy()]
        if not tails:
            return None
        rows = Batch.concat(tails)
        return rows.slice(max(len(rows) - LATEST_ROWS, 0), len(rows), rows.end)


class Meter:
    """The counts, cost, health and rejects of one element. The element's thread writes it, and any may read it."""

    def __init__(self, logical: LogicalNode, notify: Callable[[str], None]) -> None:
        self.logical = logical
        self.error: str | None = None
        """Why the element failed. The run then counts as failed."""
        self.trouble: str | None = None
        """What is wrong for the moment, such as a table that cannot be refreshed."""
        self.link: str | None = None
        """For a connector: ``connected``, ``stalled`` or ``failed``."""
        self.next_try: float | None = None
        """When it next tries a system that is down, by `time.monotonic`."""
        self.last_error: str | None = None
        self.inputs: Sequence[Meter] = ()
        """Those of the inputs upstream of a step or an output."""
        self.progress: float | None = None
        self.clock: int | None = None
        self.loaded_at: float | None = None
        """When its table was last known to be current, by `time.monotonic`."""
        self.speed: float | None = None
        self.asked_rate: float | None = None
        self.queued = 0
        """The rows waiting in its queue."""
        self.oldest: int | None = None
        """When the oldest of them was received, if its events are live."""
        self.blocked: str | None = None
        """Why it waits for room on a disk."""
        self.rejects = KeptRejects()
        self.paused = False
        self.latest: defaultdict[str, LatestRows] = defaultdict(LatestRows)
        """The newest rows of each output port, and under ``in`` those that came."""
        self.port_rows: Counter[str] = Counter()
        self.received: deque[Records] = deque()
        """The newest records of a live input, as they came."""
        self.withheld: deque[str] = deque(maxlen=_KEPT_WITHHELD)
        self.notices: set[str] = set()
        """What `notify` has told."""
        self._notify = notify
        self._received_rows = 0
        self._block_told = False
        self._block_told_at = -math.inf
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._seconds = 0.0
        self._rejected_in_a_row = 0
        self.latencies: deque[tuple[int, int, Integers]] = deque(maxlen=256)  # when rows left, a stride, and stamps
        self._heard: float | None = None
        self._began = time.monotonic()
        self._ended: float | None = None
        self._first_mark = (self._began, 0)
        self._marks = deque([self._first_mark], maxlen=16)

    def record(self, counts: Mapping[str, int], seconds: float) -> None:
        """Add the counts of one batch: ``in``, ``out``, the outcomes, and any of the step's own."""
        now = time.monotonic()
        with self._lock:
            if now - self._marks[-1][0] >= _RATE_SECONDS / 12:
                self._marks.append((now, self._counts["in"]))
            for name, count in counts.items():  # Counter.update is slow
                self._counts[name] += count
            self._heard = now if counts.get("in") else self._heard
            self._seconds += seconds
            if rows := counts.get("in"):
                self._rejected_in_a_row = self._rejected_in_a_row + rows if counts.get("rejected") == rows else 0
        if rows and self._rejected_in_a_row and not self.trouble and (reason := self.rejecting()):
            self.notify(reason)

    def see(self, came: Collection[Batch], left: Mapping[str, Batch], values: Sequence[str | None] = ()) -> None:
        """Note the rows that came in one tick, those leaving by each port, and the values of an input's rejects."""
        for batch in came:
            self.keep_latest(IN, batch)
        for port, batch in left.items():
            if rows := len(batch):
                self.port_rows[port] += rows
                self.keep_latest(port, batch)
                if port != REJECTS:
                    stride = rows // _SAMPLES_OF_A_BATCH + 1
                    self.latencies.append((wall_clock(), stride, batch.stamps[:, ::stride].copy()))
                else:
                    self.keep_rejects(batch.data, values or [crs_note(next(iter(came)).definition)] * len(batch))

    def keep_rejects(self, rejects: pa.RecordBatch, notes: Sequence[str | None]) -> None:
        """Add to `rejects`."""
        if self.rejects.add(rejects, notes):
            self.notify("rejects() now holds only its newest rejects. To keep all, give flow.rejects an output.")

    def remember(self, records: Records) -> None:
        """Add to `received`, and drop those that are no longer among the newest."""
        self.received.append(records)
        self._received_rows += len(records)
        while self._received_rows - len(self.received[0]) >= KEPT_RECEIVED:
            self._received_rows -= len(self.received.popleft())

    def reject(self, batch: Batch, problems: Problems) -> None:
        """Count and keep the rows of a batch that could not even be given to the element."""
        self.see([batch.take(problems.rows)], {REJECTS: rejected_rows(self.logical.name, batch, problems)})
        self.record({"in": len(problems), "rejected": len(problems)}, 0.0)

    def keep_latest(self, port: str, batch: Batch) -> None:
        """Add to the newest rows of a port."""
        kept = self.latest[port]
        if 0 < (rows := len(batch)) < LATEST_ROWS and kept and kept[0].definition is batch.definition:
            kept.append(batch)
        elif rows:
            self.latest[port] = LatestRows([batch], LATEST_ROWS)

    def save(self) -> dict[str, Any]:
        """Return its part of a checkpoint."""
        with self._lock:
            counts = dict(self._counts)
        return {"counts": counts, "ports": dict(self.port_rows), "rejects": self.rejects.save(), "failed": self.failed}

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Go on counting from what `save` gave, in an earlier run or earlier in this one."""
        with self._lock:
            rows = saved["counts"].get("in", 0)
            self._first_mark = (self._began, min(self._first_mark[1], rows) if self._counts else rows)
            self._marks = deque([(time.monotonic(), rows)], maxlen=16)
            self._counts, self._rejected_in_a_row = Counter(saved["counts"]), 0
        self.port_rows, self.rejects = Counter(saved["ports"]), KeptRejects()
        self.rejects.restore(saved["rejects"])

    @property
    def activity(self) -> int:
        """A number that grows whenever a row comes or goes."""
        return self._counts["in"] + self._counts["out"]

    def notify(self, text: str) -> None:
        """Tell the user something about this element, once."""
        if text not in self.notices and len(self.notices) < _MOST_NOTICES:
            self.notices.add(text)
            self._notify(f"{self.logical.name}: {text}")

    def fail(self, reason: str) -> None:
        """Record the first reason for which the element failed."""
        if self.error is None:
            self.error = reason
            self._notify(f"{self.logical.name} failed: {reason}")

    def link_up(self) -> None:
        """Note that the other system can be reached."""
        if self.link not in (None, "connected"):
            self._notify(f"{self.logical.name}: it is connected again.")
        self.link, self.trouble, self.next_try = "connected", None, None

    def link_down(self, reason: str, *, stalled: bool = False) -> None:
        """Note that it cannot, or that it is silent. The user hears of each outage once."""
        if self.link in (None, "connected"):
            self._notify(f"{self.logical.name}: {reason} It will go on trying.")
        self.link, self.trouble, self.last_error = "stalled" if stalled else "failed", reason, reason

    def block(self, reason: str) -> None:
        """Note that it waits for room on a disk. A surge does that often, so it is told once a minute at most."""
        if not self._block_told and (now := time.monotonic()) - self._block_told_at >= SECONDS_BETWEEN_BLOCK_NOTICES:
            self._block_told, self._block_told_at = True, now
            self._notify(f"{self.logical.name}: {reason}")
        self.blocked = self.last_error = reason

    def unblock(self) -> None:
        """Note that it has room again."""
        if self._block_told:
            self._notify(f"{self.logical.name}: it has room again.")
        self.blocked, self._block_told = None, False

    def end(self) -> None:
        """Note that no more rows will come."""
        self._ended = self._ended or time.monotonic()

    @property
    def rejected_everything(self) -> bool:
        """Whether it had rows, and could use none. A rare branch with one or two bad rows does not count."""
        with self._lock:
            rows, rejected = self._counts["in"], self._counts["rejected"]
        is_rare = rows < min(_FIRST_REJECTS_OF_A_FAILURE, sum(source._counts["out"] for source in self.inputs))
        return 0 < rows == rejected and not is_rare

    @property
    def failed(self) -> bool:
        """Whether it makes its run count as failed."""
        return bool(self.error) or self.rejected_everything

    def rejecting(self) -> str | None:
        """Return a sentence if it has rejected all its newest rows, and too many for chance."""
        enough = _REJECTS_OF_A_FAILURE
        if self.rejected_everything:
            enough = 1 if self._ended else _FIRST_REJECTS_OF_A_FAILURE
        if isinstance(source := self.logical.element, StoredInput) and not (source.endless or self._ended):
            return None  # a file that has to be sorted gives all its rejects first
        is_rejecting = self._rejected_in_a_row >= enough and (self.rejected_everything or not self._ended)
        return "it rejects every row. Its rejects give the reasons." if is_rejecting and not self.error else None

    def _health(self, now: float) -> str:
        if self.error or self.rejecting():
            return "failed"
        if self._ended:
            return "ended"
        if self.blocked:
            return "blocked"
        if self.trouble or self.paused:
            return (self.link or "trouble") if self.trouble else "paused"
        if self.link:
            return self.link
        return "flowing" if self._heard and now - self._heard <= _RATE_SECONDS else "quiet"

    def _percentiles(self) -> dict[str, float | None]:
        """Return the milliseconds from receipt to leaving, over the last ten seconds in which there were rows."""
        samples, names = list(self.latencies.copy()), [f"p{share}_ms" for share in _PERCENTILES]
        samples = [sample for sample in samples if samples[-1][0] - sample[0] <= _LATENCY_SECONDS * 1_000_000]
        if not samples:
            return dict.fromkeys(names)
        sizes = [stamps.shape[1] for *_, stamps in samples]
        left, weights = np.repeat([sample[:2] for sample in samples], sizes, axis=0).T
        stamps = np.concatenate([stamps for *_, stamps in samples], axis=1)
        received = stamps[SEQ] != AFTER_ALL  # a timer's row was never received
        if not received.any():
            return dict.fromkeys(names)
        waits = np.maximum(left - stamps[RECEIVED] % REMOVAL, 0)[received] / 1000
        found = np.percentile(waits, _PERCENTILES, weights=weights[received], method="inverted_cdf")
        return dict(zip(names, found.tolist(), strict=True))

    def read(self) -> dict[str, Any]:
        """Return the figures of one moment."""
        now = self._ended or time.monotonic()
        with self._lock:
            counts, seconds = self._counts.copy(), self._seconds
            recent = [mark for mark in self._marks if now - mark[0] <= _RATE_SECONDS]
        since, before = self._first_mark if self._ended else recent[0] if recent else (now, counts["in"])
        total = counts.pop("in", 0)
        outcomes = {outcome: counts.pop(outcome, 0) for outcome in _OUTCOMES}
        return {
            "kind": self.logical.kind,
            "type": self.logical.element.type,
            "in": total,
            "accepted": total - sum(outcomes.values()),
            **outcomes,
            "out": counts.pop("out", 0),
            # A first batch is not a rate: it would be divided by next to nothing.
            "rate": (total - before) / max(now - since, 1e-6 if self._ended else 1.0),
            "seconds": seconds,
            **counts,
            **self._percentiles(),
            "queued": self.queued,
            "health": self._health(now),
            "quiet_seconds": None if self._heard is None else now - self._heard,
            "retry_seconds": max(self.next_try - now, 0)
            if self.next_try and self.trouble and not self._ended
            else None,
            "speed": self.speed,
            "asked_rate": self.asked_rate,
            "progress": self.progress,
            "clock": self.clock,
            "table_age": None if self.loaded_at is None else now - self.loaded_at,
            "error": self.error or self.blocked or self.trouble or self.rejecting(),
            "last_error": self.error or self.blocked or self.trouble or self.last_error,
        }
