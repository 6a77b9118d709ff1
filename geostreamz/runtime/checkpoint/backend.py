"""Where a run keeps its state: the contract, and the backend of a run with no state folder."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from geostreamz.messages import describe
from geostreamz.runtime.checkpoint.recovery import Recovery
from geostreamz.runtime.dataflow import Dataflow, Tasks
from geostreamz.runtime.identity import Identity, identity_of, position_digest
from geostreamz.runtime.plan import Plan, input_groups
from geostreamz.runtime.sources.live.journals import Journal
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.ticks import CheckpointBarrier
from geostreamz.storage.blobs import BlobStore
from geostreamz.storage.entries import Entry
from geostreamz.storage.folder import StateFolder
from geostreamz.storage.log import Log

_NO_COUNTS: dict[str, Any] = {"counts": {}, "ports": {}, "rejects": []}


class StateBackend:
    """The keeper of a run's state. This one leaves it in memory, for the next start in this process.

    The run's loop owns it. `CheckpointCoordinator` is the backend of a run with a state folder.
    """

    folder: StateFolder | None = None
    versions: Log | None = None
    """Where each version of a resource is written before any row meets it."""
    logged_versions: Sequence[Entry] = ()
    saved: Sequence[Identity] = ()
    """The parts of a checkpoint that no element has taken over."""
    journals: Sequence[Journal] = ()

    def __init__(self, left_in_memory: Sequence[Identity], notify: Callable[[str], None]) -> None:
        self.left_in_memory = left_in_memory
        """What a stopped run left and no element has taken over. Once this run is over, all of its state."""
        self.disk = BlobStore()
        """Where queues spill."""
        self._notify = notify

    def recovery(self, plan: Plan, new: Collection[str], *, files: bool) -> Recovery:
        """Return what the elements that are `new` to the run take over. With `files`, stored inputs go on too."""
        return Recovery(plan, new, self.saved or self.left_in_memory, self.journals, files=files)

    def take_back(self, sources: Iterable[LiveSource]) -> None:
        """Keep what the closed sources of a failed edit have acknowledged, for the next that take their place."""

    async def adopt(self, dataflow: Dataflow, recovery: Recovery) -> None:
        """Keep the state of this dataflow from now on. No row may flow before this has returned."""
        self.left_in_memory = recovery.set_aside()

    async def keep_saving(self) -> None:
        """Save the state now and then, until cancelled."""
        await asyncio.Event().wait()

    async def save(self) -> None:
        """Save the state now."""

    def stop_waiting(self, tasks: Tasks) -> None:
        """Have tasks stop waiting out an outage, since the run is about to stop. Any thread may call this."""
        for task in tasks.deferring.values():
            task.stop_waiting()

    async def stop(self, dataflow: Dataflow, *, steps_too: bool) -> bool:
        """Empty a dataflow whose sources are closed, as far as is needed. Tell whether all rows passed."""
        await dataflow.drain_for_stop(steps_too=steps_too)
        return True

    def leave(self, tasks: Tasks, now: int) -> None:
        """Take a last look at the tasks of a run that is ending."""
        try:
            self.left_in_memory = [*_stopped_parts(tasks, now), *self.left_in_memory]
        except Exception as error:  # noqa: BLE001 - a step may raise anything
            self._notify(f"its state cannot be kept for the next start: {describe(error)}")
        for task in tasks.deferring.values():
            if task.deferred and task.outage:
                later = " They are lost unless it is started again before Python exits." * task.node.upstream.live
                task.meter.fail(f"gave up {task.deferred.rows:,} waiting rows: {task.outage}{later}")

    async def finish(self) -> None:
        """Wait until nothing is being written."""

    def close(self) -> None:
        """Let go of the disk."""
        self.disk.close()


def _stopped_parts(tasks: Tasks, now: int) -> Iterator[Identity]:
    """Yield the parts that a checkpoint would have, of the elements that a live input reaches or is merged with.

    Counts and rejects are those of one run, unless a step has failed: the start that mends it may be meant as an edit.
    """
    keeps_counts, plan = any(step.broken for step in tasks.steps.values()), tasks.plan
    inputs = {name for group in input_groups(plan) if tasks.live.keys() & group for name in group}
    for name, node in plan.items():
        if node.inputs[0] not in inputs:
            continue
        part = identity_of(node) | tasks.meters[name].save()
        if isinstance(source := tasks.sources.get(name), LiveSource):
            position = [position_digest(source.element), source.position]
            part |= {"clock": source.clock, "seq": source.seq * keeps_counts, "position": position, "stopped_at": now}
        elif source:
            part |= source.save(CheckpointBarrier(()))
        elif name in tasks.steps:
            part |= tasks.steps[name].save()
        else:
            part |= {"position": None, "finished": tasks.outputs[name].finished and not node.upstream.endless}
        if (sender := tasks.senders.get(name)) and sender.deferred:
            part |= {**sender.deferred.counts_before, "deferred": sender.deferred.pages()}
        yield part if keeps_counts else part | _NO_COUNTS
