"""A step with state on a cluster. Each worker holds the keys that hash to it, or one holds them all."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geostreamz.cluster.remote_task import MOST_LOSSES, RemoteTask
from geostreamz.cluster.serialization import VersionSender
from geostreamz.cluster.worker_pool import ClusterGoneError, RunEndedError, WorkerLostError, WorkerPool
from geostreamz.cluster.worker_state import PartResult, from_sent
from geostreamz.contracts.step import Operator, Snapshot
from geostreamz.events.batch import AFTER_ALL, CLOCK, SEQ, Batch, Integers
from geostreamz.events.keys import stable_hash
from geostreamz.messages import Error, describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.queues.spill_queue import weight
from geostreamz.runtime.tasks.step import GoodState, Worked, as_blob
from geostreamz.runtime.ticks import Message, Ports
from geostreamz.steps.base.partitioning import gather, key_texts
from geostreamz.storage.blobs import Blob

_LOGGED_ROWS, _LOGGED_SECONDS = 500_000, 10.0  # a snapshot is taken before more than this would have to be replayed


class _SavedState(NamedTuple):
    """The state of every part after one tick."""

    states: Sequence[Snapshot]
    versions: Mapping[str, Any]
    clock: int
    settled: bool


class KeyedRemoteTask(RemoteTask):
    """The task of a step with state. It keeps a snapshot and the ticks since, to make its parts anew on any workers.

    That one mechanism serves a worker that is lost, one that joins and one that is released.
    """

    takes_many_ticks = True

    def __init__(self, node: PhysicalNode, meter: Meter, pool: WorkerPool, sender: VersionSender) -> None:
        super().__init__(node, meter, pool, sender)
        port, definition = next(iter(node.incoming.items()))
        assert definition is not None
        self._is_unsplit = key_texts(self.operator, port, Batch.empty(definition)) is None
        self._saved: _SavedState | None = None  # until the first tick, the state is in `operator`
        self._log: list[Sequence[Message]] = []
        self._logged_rows, self._saved_at = 0, 0.0
        self._lock = threading.RLock()

    @property
    def backlog(self) -> float:
        return 0.0 if self._is_unsplit else super().backlog

    def handle_all(self, messages: Sequence[Message]) -> list[Ports]:
        """Only the last of them may bring more than rows and news."""
        began, last = time.perf_counter(), messages[-1].signal
        with self._lock:
            if self.broken or self.finished:
                return list(map(self.handle, messages))
            ends = last.ended.issuperset(self.node.inputs)
            wants_state = ends or last.stopping or bool(last.barrier)
            try:
                results = self._exchange(messages, snapshot=wants_state or self._log_is_long())
            except ClusterGoneError:
                raise
            except Exception as error:  # noqa: BLE001 - a step may raise anything
                self.fail(None if isinstance(error, RunEndedError) else describe(error))
                return list(map(self.handle, messages))
            if ends:
                self.finished = True
                self._drop(self._parts)
                self.meter.end()
            seconds = (time.perf_counter() - began) / len(messages)
            return [self.account(message, *worked, seconds) for message, worked in zip(messages, results, strict=True)]

    def fetch_state(self) -> None:
        with self._lock:
            if self._log and not self.broken:
                with contextlib.suppress(RunEndedError):  # the last snapshot is then all that there is
                    self._exchange([], snapshot=True)

    def _last_good_state(self) -> Blob | None:
        if not (self.broken and self._saved):
            return None
        saved = self._saved
        state = self._merged(saved).snapshot()
        return self._replayed(GoodState(as_blob(state), saved.versions, saved.clock, 0, list(chain(*self._log))))

    def _local_operator(self) -> Operator:
        with self._lock:
            self.fetch_state()
            return self._merged(self._saved) if self._saved else self.operator

    def _merged(self, saved: _SavedState) -> Operator:
        operator = self.node.bind(saved.versions)
        for state in saved.states:
            operator.restore(state)
        return operator

    def _log_is_long(self) -> bool:
        return self._logged_rows > _LOGGED_ROWS or time.monotonic() - self._saved_at > _LOGGED_SECONDS

    def _exchange(self, messages: Sequence[Message], *, snapshot: bool) -> list[Worked]:
        """Take the parts through some ticks, on whichever workers there are."""
        if self._saved is None:
            self._note_saved([self.operator.snapshot()], settled=False)
        for _ in range(MOST_LOSSES):
            try:
                if (workers := self._chosen()) != self.workers:
                    if self._parts and self._log:  # state moves before a worker goes
                        self._note_saved([result.state for result in self._round([], snapshot=True)[1] if result.state])
                    self._deploy(workers)
                results, done = self._round(messages, snapshot=snapshot)
            except WorkerLostError:
                self._drop(self._parts)
                continue
            self._note_ticks(messages)
            if snapshot:
                self._note_saved([result.state for result in done if result.state])
            return results
        raise Error("each worker that was given its rows died.")

    def _chosen(self) -> list[str]:
        workers = self._pool.wait_for_workers(self._given_up)
        if not self._is_unsplit:
            return list(workers)
        if self._parts and self._parts[0].worker in workers:
            return [self._parts[0].worker]
        loads = Counter(worker for user in self._pool.users.copy() for worker in user.workers)
        return [min(workers, key=loads.__getitem__)]

    def _note_ticks(self, messages: Sequence[Message]) -> None:
        self._log.append(messages)
        for signal, ports in messages:
            self._logged_rows += sum(map(len, ports.values()))
            self.clock = max(self.clock, *(batch.end for batch in ports.values()))
            if signal.update and signal.update.step == self.node.name:
                self.versions[signal.update.resource].in_force = signal.update.version

    def _note_saved(self, states: Sequence[Snapshot], *, settled: bool | None = None) -> None:
        if settled is None:
            updates = (signal.update for ticks in self._log for signal, _ in ticks if signal.update)
            settled = bool(self._saved and self._saved.settled) or any(
                update.step == self.node.name for update in updates
            )
        self._saved = _SavedState(
            states, {name: held.in_force.value for name, held in self.versions.items()}, self.clock, settled
        )
        self._log, self._logged_rows, self._saved_at = [], 0, time.monotonic()

    def _deploy(self, workers: Sequence[str]) -> None:
        saved = self._saved
        assert saved is not None
        self._drop(self._parts)
        whole = self._merged(saved)
        for number, worker in enumerate(workers):
            state = whole.snapshot(partial(_belongs_to, number, len(workers)) if len(workers) > 1 else None)
            part = self._new_part(worker, saved.versions, state=dict(state), clock=saved.clock, settled=saved.settled)
            self._parts = [*self._parts, part]
        for messages in self._log:
            self._round(messages, snapshot=False)

    def _round(self, messages: Sequence[Message], *, snapshot: bool) -> tuple[list[Worked], list[PartResult]]:
        parts = self._parts
        splits = [self._split(message.ports, len(parts)) for message in messages]
        shares = [
            [Message(message.signal, share[number]) for message, (share, _) in zip(messages, splits, strict=True)]
            for number in range(len(parts))
        ]
        calls = [self._send(part, share, snapshot=snapshot) for part, share in zip(parts, shares, strict=True)]
        done, seconds = zip(*map(self._receive, calls), strict=True)
        if error := next((result.error for result in done if result.error), None):
            raise Error(error)
        if parts[0].rounds > 1:
            self._cost.add(sum(seconds), sum(weight(message) - 1 for message in messages))
        results: list[Worked] = []
        for ticks, (_, places) in zip(zip(*(result.ticks for result in done), strict=True), splits, strict=True):
            given = [from_sent(sent, self.node.outgoing) for sent, _ in ticks]
            ports = {port: self._collect([part_ports[port] for part_ports in given], places) for port in given[0]}
            counts: Counter[str] = Counter()
            for _, part_counts in ticks:
                counts.update(part_counts)
            counts["out"] -= sum(len(batch) for part_ports in given for batch in part_ports.values()) - sum(
                map(len, ports.values())
            )
            results.append((ports, counts))
        return results, list(done)

    def _split(self, ports: Ports, count: int) -> tuple[list[Ports], Integers | None]:
        """Return each part's rows. Those that share a place are numbered while they are away, to keep their order."""
        if count == 1:
            return [ports], None
        ports, places = _numbered(ports)
        shares: list[dict[str, Batch]] = [{} for _ in range(count)]
        for port, batch in ports.items():
            texts = key_texts(self.operator, port, batch) if len(batch) else None
            numbers = None if texts is None else _numbers(texts, count)
            for number, share in enumerate(shares):
                share[port] = batch if numbers is None else batch.filter(numbers == number)
        return list(shares), places

    def _collect(self, batches: Sequence[Batch], places: Integers | None) -> Batch:
        batch = gather(self.operator, batches) if sum(map(bool, batches)) > 1 else Batch.concat(batches)
        if places is None or not len(batch):
            return batch
        stamps = batch.stamps.copy()
        stamps[SEQ] = np.append(places, AFTER_ALL)[np.minimum(stamps[SEQ], len(places))]
        return Batch(batch.definition, batch.data, stamps, batch.end)


def _numbers(texts: pa.Array, count: int) -> Integers:
    numbers: Integers = ((stable_hash(texts.fill_null("")) >> np.uint64(32)) % np.uint64(count)).astype(np.int64)
    return numbers


def _belongs_to(number: int, count: int, texts: pa.Array) -> Any:
    return _numbers(texts, count) == number


def _numbered(ports: Ports) -> tuple[Ports, Integers | None]:
    """Return the rows with a `seq` that tells them all apart, and the real one of each, if theirs does not."""
    stamps = np.concatenate([batch.stamps for batch in ports.values()], axis=1)
    order = np.lexsort(stamps[CLOCK:][::-1]) if len(ports) > 1 else slice(None)
    places = stamps[CLOCK:, order]
    if not (places[:, 1:] == places[:, :-1]).all(axis=0).any() and not (stamps[SEQ] == AFTER_ALL).any():
        return ports, None
    real, stamps[SEQ, order] = stamps[SEQ, order].copy(), np.arange(stamps.shape[1])
    cuts = np.cumsum([len(batch) for batch in ports.values()])[:-1]
    pieces = zip(ports.items(), np.split(stamps, cuts, axis=1), strict=True)
    return {port: Batch(batch.definition, batch.data, own, batch.end) for (port, batch), own in pieces}, real
