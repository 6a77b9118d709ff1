"""The base of steps whose work is done by parts on workers."""

import contextlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from geostreamz.cluster import worker_state
from geostreamz.cluster.serialization import VersionSender, bare_step
from geostreamz.cluster.worker_pool import ClusterGoneError, RunEndedError, WorkerCall, WorkerLostError, WorkerPool
from geostreamz.cluster.worker_state import MissingStateError, PartResult, PartSetup, as_sent
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.ticks import Message
from geostreamz.runtime.versions import Version

MOST_LOSSES = 5
"""How often in a row a step may lose a worker over the same rows before it is taken to be the cause."""


@dataclass
class RemotePart:
    """A step's operator on one worker."""

    worker: str
    name: str
    setup: PartSetup | None
    """What its first task brings."""
    rounds: int = 0


class RowCost:
    """The seconds of a worker's time that a row takes, going by the last few seconds of work."""

    def __init__(self) -> None:
        self._seconds = self._rows = 0.0

    def add(self, seconds: float, rows: int) -> None:
        """Note some work."""
        if rows:
            self._seconds, self._rows = self._seconds * 0.8 + seconds, self._rows * 0.8 + rows

    @property
    def per_row(self) -> float | None:
        """None until there has been a row."""
        return self._seconds / self._rows if self._rows else None


class RemoteTask(StepTask):
    """The task of a step whose parts are on workers. The step's own thread owns it, and waits there for the parts."""

    needs_thread = True

    def __init__(self, node: PhysicalNode, meter: Meter, pool: WorkerPool, sender: VersionSender) -> None:
        super().__init__(node, meter)
        self._pool, self._sender, self._step = pool, sender, bare_step(node)
        self._parts: list[RemotePart] = []
        self._cost = RowCost()
        self.needs_rows = False  # an empty tick is its chance to let go of a worker that is leaving
        pool.users.add(self)

    @property
    def workers(self) -> Sequence[str]:
        """Those that must not be released yet."""
        return [part.worker for part in self._parts]

    @property
    def backlog(self) -> float:
        """The seconds of one worker's time that wait, and that several could share."""
        return self.meter.queued * (self._cost.per_row or 0.0)

    def release(self) -> None:
        super().release()
        self._pool.users.discard(self)
        self._drop(self._parts)

    def fail(self, reason: str | None) -> None:
        super().fail(reason)
        self._drop(self._parts)

    def _given_up(self) -> bool:
        return self.operator.given_up

    def _new_part(self, worker: str, versions: Mapping[str, Any], **state: Any) -> RemotePart:
        tokens = {name: self._token(worker, name, value) for name, value in versions.items()}
        return RemotePart(worker, f"{self._pool.name}-{uuid.uuid4().hex}", PartSetup(self._step, tokens, **state))

    def _token(self, worker: str, resource: str, value: Any) -> str:
        try:
            return self._sender.token(worker, (self.node.name, resource), value, self._given_up)
        except MissingStateError:
            self._sender.forget(worker)
            raise WorkerLostError(worker) from None

    def _send(self, part: RemotePart, messages: Sequence[Message], *, snapshot: bool = False) -> WorkerCall:
        ticks = []
        for signal, ports in messages:
            update = signal.update if signal.update and signal.update.step == self.node.name else None
            if update:
                token = self._token(part.worker, update.resource, update.version.value)
                update = update._replace(version=Version(token, 0))
            ticks.append((replace(signal, update=update, barrier=None, resent=None), as_sent(ports)))
        setup, part.setup, part.rounds = part.setup, None, part.rounds + 1
        return self._pool.submit(part.worker, worker_state.work, part.name, part.rounds - 1, setup, ticks, snapshot)

    def _receive(self, call: WorkerCall) -> tuple[PartResult, float]:
        try:
            done, seconds = self._pool.result(call, self._given_up)
        except (MissingStateError, WorkerLostError):
            self._sender.forget(call.worker)
            raise WorkerLostError(call.worker) from None
        for notice in done.notices:
            self.meter.notify(notice)
        return done, seconds

    def _drop(self, parts: Sequence[RemotePart]) -> None:
        self._parts = [part for part in self._parts if part not in parts]
        for part in (dropped for dropped in parts if dropped.rounds):
            with contextlib.suppress(RunEndedError, ClusterGoneError):
                self._pool.fire_and_forget(part.worker, worker_state.remove_for_good, part.name)
