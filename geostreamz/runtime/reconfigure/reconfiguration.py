"""The change from the plan that runs to another. A start is such a change, from no plan."""

import asyncio
from collections.abc import Sequence

from geostreamz.runtime.checkpoint.recovery import Recovery
from geostreamz.runtime.plan import EarlierPlan, input_groups
from geostreamz.runtime.reconfigure.closing_rows import closing_rows
from geostreamz.runtime.reconfigure.pending_connections import PendingConnections
from geostreamz.runtime.reconfigure.reused_tasks import ReusedTasks
from geostreamz.runtime.reconfigure.task_builder import RunContext, TaskBuilder
from geostreamz.runtime.resource_updates import ResourceUpdates
from geostreamz.runtime.scheduler import SourceScheduler
from geostreamz.runtime.ticks import Taps
from geostreamz.runtime.workers import ClusterPipeline

_TICK_SECONDS_ON_A_CLUSTER = 0.025  # each tick costs a message to every worker, and one back
_BEFORE_ALL_RECORDS = 1  # a stamp


class Reconfiguration:
    """One change of plan, made on the run's loop. All that can fail is done before anything that runs is touched."""

    def __init__(
        self, context: RunContext, reused: ReusedTasks, recovery: Recovery, earlier: EarlierPlan | None = None
    ) -> None:
        """With `earlier`, the plan is that one. It takes no new records, and another change follows at once."""
        self._context, self._reused, self._recovery, self._earlier = context, reused, recovery, earlier
        self._dataflow = dataflow = context.dataflow
        self._old, self._builder = dataflow.tasks, TaskBuilder(context, reused, recovery)
        self._pending = PendingConnections(self._old, reused)
        # An edit need not wait for these queues, since their destinations may be down.
        self._kept = {name: dataflow.queues[task.node.name] for name, task in reused.outputs.items() if task.node.sends}

    async def carry_out(self, taps: Taps, *, started_at: int | None = None) -> None:
        """Make the change, or raise and change nothing. `started_at` is the stamp of the start, if it is one."""
        await self._prepare()
        # From here on it must finish, even if the caller is interrupted.
        change = asyncio.ensure_future(self._change(taps, started_at))
        try:
            await asyncio.shield(change)
        except asyncio.CancelledError:
            await change
            raise
        except Exception as error:
            for source in self._pending.sources.values():
                source.close()
            self._context.crash(error)
            raise

    async def _prepare(self) -> None:
        dataflow, pending, old = self._dataflow, self._pending, self._old
        leaving = [task for task in old.deferring.values() if task not in self._reused.outputs.values()]
        try:
            await pending.connect(self._builder.live_source, self._builder.sender, listen=not self._earlier)
            for task in leaving:
                task.stop_waiting()
            await dataflow.stop_ticks_and_drain(self._kept.values())
        except BaseException:
            for task in leaving:
                task.stop_waiting(False)
            dataflow.resend_deferred(old.deferring)
            dataflow.start()
            await pending.abandon()
            self._context.backend.take_back(pending.sources.values())
            raise
        finally:
            pending.close()

    async def _change(self, taps: Taps, started_at: int | None) -> None:
        dataflow, recovery = self._dataflow, self._recovery
        # 1. The old graph lets go: of inputs that are gone, of state that cannot go on, and of its destinations.
        resets = await self._close_old()
        # 2. The new graph takes over.
        self._switch(resets, taps, started_at)
        for name, output in dataflow.tasks.outputs.items():
            if name not in self._reused.outputs and name not in self._pending.senders and not output.finished:
                await dataflow.in_thread_of(name, output.open)
        for pipeline in dataflow.pipelines:
            pipeline.start()
        # 3. No row flows before a checkpoint knows where each output stands. That of an earlier plan does already.
        dataflow.resend_deferred(dataflow.tasks.senders)
        if not self._earlier:
            for notice in (*recovery.notices, *recovery.reset_notices()):
                self._context.notify(notice)
            await self._context.backend.adopt(dataflow, recovery)
        dataflow.resend_deferred(dataflow.tasks.steps)
        if started_at:
            dataflow.record_start()
        if not self._earlier:
            dataflow.start()

    async def _close_old(self) -> dict[str, str]:
        """Return the steps whose state is discarded."""
        dataflow, old, reused, notify = self._dataflow, self._old, self._reused, self._context.notify
        gone = [source for source in old.sources.values() if source not in reused.sources.values()]
        for source in gone:
            source.close()
        dataflow.record_pause()  # or what they took since it was last discounted would go with them
        for scheduler in dataflow.schedulers:
            scheduler.resources.close()
            if any(source in gone for source in scheduler.sources.values()):
                await scheduler.flush()
        for pipeline in dataflow.pipelines:
            await pipeline.drain()
        for notice in (resets := reused.resets()).values():
            notify(notice)
        for output, steps in reused.steps_left(resets).items():
            for rows in await asyncio.to_thread(list, closing_rows(old, output, steps)):
                notify(f"{output}: it no longer reads {', '.join(sorted(steps))}, so what was open there is ended.")
                dataflow.scheduler_of(output).resend(rows)
        for scheduler in dataflow.schedulers if resets else ():
            await scheduler.reset(resets)
        # Outputs that are replaced close before any opens, since two may share a destination.
        await dataflow.drain(self._kept.values())
        await dataflow.close_pipelines()
        for name, task in old.outputs.items():
            if task not in reused.outputs.values():
                await dataflow.in_thread_of(name, task.retire)
        dataflow.close_queues(self._kept.values())
        for recorder in (source.recorder for source in gone if source.recorder):
            recorder.close()
        return resets

    def _switch(self, resets: dict[str, str], taps: Taps, started_at: int | None) -> None:
        from geostreamz.runtime.graph import Graph, Threading

        context, dataflow, old = self._context, self._dataflow, self._old
        tasks = self._builder.build(self._pending, resets)
        for step in set(old.steps.values()) - set(tasks.steps.values()):
            step.release()
        for step in tasks.steps.values():
            step.stop_waiting(False)
        for name, task in old.deferring.items():
            if task.deferred and task not in tasks.deferring.values():
                context.notify(f"{name}: {task.deferred.rows:,} events that waited for it are given up: {task.outage}")
        dataflow.tasks, dataflow.queues = tasks, {}
        threads = Threading(context.crash, self._kept, context.backend.disk, bool(context.backend.folder))
        groups, workers, plan = input_groups(tasks.plan), context.workers, tasks.plan
        pipelines = [workers.pipeline(context, names, taps) if workers else None for names in groups]
        dataflow.pipelines = [pipeline for pipeline in pipelines if pipeline]
        for pipeline in dataflow.pipelines:
            plan = pipeline.driver_plan(plan)
        dataflow.graph = graph = Graph(plan, tasks.outputs if workers else tasks.all, threads)
        dataflow.queues, graph.taps = graph.queues, taps
        dataflow.schedulers = [self._scheduler(*pair, started_at) for pair in zip(groups, pipelines, strict=True)]

    def _scheduler(
        self, names: Sequence[str], pipeline: ClusterPipeline | None, started_at: int | None
    ) -> SourceScheduler:
        context, dataflow, earlier, folder = self._context, self._dataflow, self._earlier, self._context.backend.folder
        assert dataflow.graph is not None
        resources = ResourceUpdates(context.arrivals, context.backend.versions)
        sources, alive = {name: dataflow.tasks.sources[name] for name in names}, folder.note_alive if folder else None
        scheduler = SourceScheduler(
            sources, dataflow.graph.sends, context.arrivals, context.batch_rows, resources, alive
        )
        scheduler.paused_at = _BEFORE_ALL_RECORDS if earlier and not earlier.replays else dataflow.paused_at
        if pipeline:
            scheduler.pipeline, scheduler.least_tick = pipeline, _TICK_SECONDS_ON_A_CLUSTER
        for step in dataflow.tasks.steps.values():
            if step.node.inputs[0] in names and not step.finished:
                resources.follow(step, subscribe=not earlier, started_at=started_at)
        return scheduler
