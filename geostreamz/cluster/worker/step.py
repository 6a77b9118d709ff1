"""A step on a worker."""

import pickle
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from geostreamz.cluster.messages import StepPart, StepSetup
from geostreamz.cluster.worker.reports import Reporter, WorkerMeter
from geostreamz.contracts.step import Emitter, Operator, Resource
from geostreamz.events.batch import Batch
from geostreamz.messages import describe
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.runtime.tasks.step import StepTask, as_blob
from geostreamz.runtime.ticks import CheckpointBarrier
from geostreamz.storage.blobs import Blob


class WorkerStep(StepTask):
    """The task of a step, for the keys of one worker's partitions."""

    meter: WorkerMeter
    joins_ticks = False  # the driver has sized them, and sends the next only as it hears of one

    def __init__(self, outline: PhysicalNode, setup: StepSetup, versions: Mapping[str, Any], *, is_idle: bool) -> None:
        """One that `is_idle` has all its keys on another worker."""
        self._is_idle, self._is_sound = is_idle, False
        try:
            node = replace(outline, logical=replace(outline.logical, element=pickle.loads(setup.element)))
            (operator := node.bind(versions)).open()
            resources = dict.fromkeys(versions, _SentResource())
            super().__init__(
                replace(node, operator=operator, resources=resources, versions=versions), WorkerMeter(node)
            )
            state = Blob.of(setup.state).read().tables if setup.state else None
            if state is not None:
                self.resume(state, setup.clock, {name: versions[name] for name in setup.met})
        except Exception as error:  # noqa: BLE001 - such as a function that this worker cannot import
            super().__init__(replace(outline, operator=_MissingOperator()), WorkerMeter(outline))
            self.fail(f"a worker cannot set it up: {describe(error)}")
        self.clock, self.finished = setup.clock, setup.is_finished or (is_idle and bool(self.operator.key))
        if setup.error:
            self.fail(setup.error)

    def fail_too(self, reason: str) -> None:
        """Reject all rows from here on, since the step has failed on some worker."""
        self._is_sound |= not self.broken
        self.fail(reason)

    def state(self) -> bytes | None:
        """Return the state of its keys or, once it has failed, the last that is known to be good."""
        if self._is_idle or not self.operator.key:
            return None
        blob = as_blob(self.snapshot()) if self._is_sound or not self.broken else self._last_good_state()
        return _bytes_of(blob) if blob else None

    def save(self) -> dict[str, Any]:
        deferred, self.deferred = self.deferred, None
        pages, rows = (list(map(_bytes_of, deferred.pages())), deferred.rows) if deferred else ([], 0)
        counts = self.meter.counts - Counter(deferred.counts_before["counts"]) if deferred else Counter()
        return {"part": StepPart(self.state(), self.clock, self.finished and not self._is_idle, pages, rows, counts)}


def _bytes_of(blob: Blob) -> bytes:
    assert blob.make is not None
    return blob.make()


class WorkerBarrier(CheckpointBarrier):
    """A barrier on a worker. Each step's part goes to the driver."""

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(())
        self._reporter = reporter

    def give(self, meter: Meter, **part: Any) -> None:
        self._reporter.add_part(meter.logical.name, part["part"])

    def fail(self, error: Exception) -> None:
        self._reporter.fail(error)


class _SentResource(Resource):
    """A resource whose versions come from the driver."""

    def load(self) -> None:
        pass


class _MissingOperator(Operator):
    """A stand-in for an operator that could not be made. Its task has failed, and so gives it no rows."""

    outputs: Mapping[str, Any] = {}

    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        raise NotImplementedError
