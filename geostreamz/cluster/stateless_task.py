"""A step with no state on a cluster: any worker can take any of its rows."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from geostreamz.cluster.remote_task import MOST_LOSSES, RemotePart, RemoteTask
from geostreamz.cluster.worker_pool import ClusterGoneError, RunEndedError, WorkerLostError
from geostreamz.cluster.worker_state import from_sent
from geostreamz.contracts.step import OutageError
from geostreamz.events.batch import Batch
from geostreamz.messages import Error, describe
from geostreamz.runtime.tasks.step import Worked
from geostreamz.runtime.ticks import Message, Signal

_ROUND_SECONDS = 0.5  # workers can come and go between rounds
_MOST_ROWS_OF_A_TASK = 25_000
_TRIAL_ROWS = 500
ROUND_TRIP_SECONDS, ROUND_TRIP_SECONDS_OF_A_ROW = 0.02, 1e-6


class StatelessRemoteTask(RemoteTask):
    """The task of a step with no state, which cuts rows into one run for each worker.

    Work that is quicker than the round trip is done on the driver instead.
    """

    _versions_of_parts: Sequence[object] = ()
    _done = 0

    @property
    def backlog(self) -> float:
        return 0.0 if self._is_cheap() else max(self.meter.queued - self._done, 0) * (self._cost.per_row or 0.0)

    def most_rows_at_once(self) -> int:
        return self._rows_of_a_task() * max(len(self._pool.workers), 1)

    def work(self, message: Message) -> Worked:
        ((port, batch),) = message.ports.items()
        self._drop([part for part in self._parts if part.worker not in self._pool.workers])
        results: list[Worked] = []
        self._done = 0
        try:
            while self._done < len(batch) and not self.broken and not self.finished:
                rest = batch.slice(self._done, len(batch), batch.end)
                run = self._run_locally if self._is_local_quicker(len(rest)) else self._run_remotely
                some = run(port, rest)
                results += some
                self._done += sum(counts["in"] for _, counts in some)
        except (ClusterGoneError, OutageError):
            raise
        except Exception as error:  # noqa: BLE001 - such as a function that a worker cannot import
            self.fail(None if isinstance(error, RunEndedError) else describe(error))
        # What the tick brings besides rows comes after them.
        results.append(super().work(Message(message.signal, {port: batch.slice(self._done, len(batch), batch.end)})))
        self._done = 0
        self._drop(self._parts if self.finished else [])
        counts: Counter[str] = Counter()
        for _, run_counts in results:
            counts.update(run_counts)
        return {name: Batch.concat([ports[name] for ports, _ in results]) for name in self.node.outgoing}, counts

    def _is_cheap(self) -> bool:
        return not self.operator.waits and (self._cost.per_row or 0.0) < ROUND_TRIP_SECONDS_OF_A_ROW

    def _is_local_quicker(self, rows: int) -> bool:
        quick = not self.operator.waits and (self._cost.per_row or 0.0) * rows < ROUND_TRIP_SECONDS
        return quick or self._is_cheap()

    def _rows_of_a_task(self) -> int:
        cost = self._cost.per_row
        if cost is None:
            return 1 if self.operator.waits else _TRIAL_ROWS
        return min(max(int(_ROUND_SECONDS / cost), 1), _MOST_ROWS_OF_A_TASK)

    def _run_locally(self, port: str, batch: Batch) -> list[Worked]:
        if self._cost.per_row is None:
            batch = batch.slice(0, min(len(batch), _TRIAL_ROWS), batch.end)
        began = time.perf_counter()
        worked = super().work(Message(Signal(), {port: batch}))
        self._cost.add(time.perf_counter() - began, len(batch))
        return [worked]

    def _run_remotely(self, port: str, batch: Batch) -> list[Worked]:
        """Do one round. The run of a worker that is lost is given to another."""
        workers = self._pool.wait_for_workers(self._given_up)
        rows = min(len(batch), self._rows_of_a_task() * len(workers))
        cuts = np.unique(np.linspace(0, rows, len(workers) + 1).astype(int))
        runs = dict(enumerate(batch.slice(start, stop, batch.end) for start, stop in pairwise(cuts)))
        results: dict[int, Worked] = {}
        for _ in range(MOST_LOSSES + len(runs)):
            calls = {}
            for number, worker in zip(list(runs), self._pool.wait_for_workers(self._given_up), strict=False):
                try:
                    part = self._part_on(worker)
                    calls[number] = part, self._send(part, [Message(Signal(), {port: runs[number]})])
                except WorkerLostError:
                    continue
            for number, (part, call) in calls.items():
                try:
                    done, seconds = self._receive(call)
                except WorkerLostError:
                    self._drop([part])
                    continue
                if done.error:
                    raise Error(done.error)
                if not done.ticks:  # the worker met an outage, which this process confirms and waits out
                    results[number] = super().work(Message(Signal(), {port: runs.pop(number)}))
                    continue
                ((sent, counts),) = done.ticks
                results[number] = from_sent(sent, self.node.outgoing), counts
                # A part's first task pays for imports and indexes.
                if part.rounds > 1 or self._cost.per_row is None:
                    self._cost.add(seconds, len(runs[number]))
                del runs[number]
            if not runs:
                return [results[number] for number in sorted(results)]
        raise Error("each worker that was given its rows died.")

    def _part_on(self, worker: str) -> RemotePart:
        versions = {name: held.in_force.value for name, held in self.versions.items()}
        if any(one is not other for one, other in zip(versions.values(), self._versions_of_parts, strict=False)):
            self._drop(self._parts)
        self._versions_of_parts = list(versions.values())
        if part := next((made for made in self._parts if made.worker == worker), None):
            return part
        self._parts = [*self._parts, part := self._new_part(worker, versions)]
        return part
