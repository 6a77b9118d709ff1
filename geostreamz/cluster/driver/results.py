"""What comes back from a pipeline's workers: rows for the driver's graph, counts, and state."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

from geostreamz.cluster.driver.load import RowCost
from geostreamz.cluster.driver.receivers import OutputReceiver, ResultReceiver, SenderReceiver, UndoingReceiver
from geostreamz.cluster.driver.remote_step import RemoteStep
from geostreamz.cluster.driver.ticks import PipelineTick, TickLog, TickQueue
from geostreamz.cluster.messages import MeterChanges, Report
from geostreamz.cluster.placement import Placement
from geostreamz.cluster.worker_pool import WorkerPool
from geostreamz.contracts.description import Link, upstream_of
from geostreamz.contracts.element import IN
from geostreamz.runtime.plan import Plan, described
from geostreamz.runtime.queues.spill_queue import Waits
from geostreamz.runtime.reconfigure.task_builder import RunContext
from geostreamz.runtime.ticks import GivenPorts, Message, Taps


class PipelineResults:
    """The receivers and the steps of a pipeline, which take the workers' reports. The run's loop owns it."""

    def __init__(
        self,
        pool: WorkerPool,
        context: RunContext,
        plan: Plan,
        placements: Mapping[str, Placement],
        log: TickLog,
        taps: Taps,
    ) -> None:
        self._pool, self._dataflow, self._plan, self._log, self.placements = (
            pool,
            context.dataflow,
            plan,
            log,
            placements,
        )
        self._inputs = [name for name, node in plan.items() if node.logical.kind == "input"]
        tasks = context.dataflow.tasks.steps.items()
        self.steps = {name: task for name, task in tasks if name in plan and isinstance(task, RemoteStep)}
        self.tapped = self.tapped_ports(taps)
        self.receivers = self._make_receivers()
        self.outputs = {name: own for name, own in self.receivers.items() if isinstance(own, OutputReceiver)}
        self._steps_above = {name: upstream_of(described(plan), [name]) & self.steps.keys() for name in self.receivers}
        self.cost = RowCost(context.batch_rows, waits=any(task.operator.waits for task in self.steps.values()))
        self.done = 0
        """The number of the first tick that the present workers have yet to work."""
        self.waits: Waits = []
        """What the driver's graph wants awaited before another tick."""
        self.has_worked_rows = False
        """Whether the present workers have all worked a tick with rows."""
        self._had_rows: set[tuple[int, str]] = set()  # each worker and element

    def driver_plan(self, plan: Plan) -> Plan:
        """Do as `ClusterPipeline.driver_plan`."""
        own = {}
        for name, node in plan.items():
            if receiver := self.receivers.get(name):
                own[receiver.stand_in.name] = receiver.stand_in
            if receiver and name in self.outputs:
                own[name] = replace(node, logical=replace(node.logical, sources={IN: (Link(receiver.stand_in.name),)}))
            elif not self._is_on_workers(name):
                own[name] = node
        return own

    def tapped_ports(self, taps: Taps) -> set[tuple[str, str]]:
        """Return the ports on the workers that some taps watch."""
        return {(name, port) for name, own in taps.items() for port, _ in own if self._is_on_workers(name)}

    def dealt_ports(self) -> dict[str, set[str]]:
        """Return the ports of each input whose rows the workers need."""
        ports = {name: {port for own, port in self.tapped if own == name} for name in self._inputs}
        for name, node in self._plan.items():
            for link in (link for link in node.logical.links if link.name in ports):
                if self._is_on_workers(name) or self._is_on_workers(link.name):
                    ports[link.name].add(self._plan[link.name].port_of(link))
        return ports

    @property
    def has_outage(self) -> bool:
        """Whether a step waits out an outage."""
        return any(task.outage for task in self.steps.values())

    @property
    def done_past_outages(self) -> int:
        """`done`, but for the results that an outage holds up."""
        waiting = {name for name, task in self.steps.items() if task.outage}
        free = (own for name, own in self.receivers.items() if not waiting & self._steps_above[name])
        return min((receiver.gathered for receiver in free), default=self.done)

    def begin_assignment(self, count: int) -> None:
        """Go back to the last whole snapshot, and expect the results of so many workers from there on."""
        self.done, self.has_worked_rows, self._had_rows = self._log.first, False, set()
        for name, receiver in self.receivers.items():
            receiver.begin_assignment(count, self._log, self.placements[name].tie_key)
        for task in self.steps.values():
            task.begin_assignment(count, replays=bool(len(self._log)))
        for state in (state for tick in self._log.snapshots if tick.snapshot for state in tick.snapshot.steps.values()):
            state.parts = ()

    def send_inputs(self, tick: PipelineTick) -> Waits:
        """Give the driver's graph the rows of the inputs that the driver reads."""
        graph, here = self._dataflow.graph, (name for name in tick.inputs if not self._is_on_workers(name))
        assert graph is not None
        return [wait for name in here for wait in graph.sends[name](Message(tick.signal, tick.inputs[name]))]

    def pass_here(self, tick: PipelineTick) -> Waits:
        """Pass on a tick that follows the end of the inputs, such as the last checkpoint's."""
        waits, end = self.send_inputs(tick), max(ports.end for ports in tick.inputs.values())
        for receiver in self.receivers.values():
            waits += receiver.send(Message(tick.signal, GivenPorts(receiver.stand_in.outgoing, end)))
        if barrier := tick.signal.barrier:
            for task in self.steps.values():
                task.give(barrier)
        return waits

    def take_report(self, worker: int, report: Report) -> None:
        """Take a worker's news, and pass on or adopt what that makes whole."""
        log = self._log
        for name, notice in report.notices:
            self._dataflow.tasks.meters[name].notify(notice)
        for name, status in report.statuses.items():
            self.steps[name].take_status(worker, status)
        for name, changes, part in report.changes:
            task = self.steps[name]
            task.take_changes(worker, changes, part)
            self._add_work_of(worker, name, changes)
            while parts := task.whole_parts():
                states = (tick.snapshot.steps[name] for tick in log.snapshots if tick.snapshot)
                state = next(state for state in states if not state.parts)
                state.parts, state.counts, state.error = parts, task.meter.save(), task.meter.error
        for name, rows, changes in report.results:
            self._add_work_of(worker, name, changes)
            receiver = self.receivers[name]
            self.waits += receiver.take(worker, (rows, changes), log)
            for step in self._steps_above[name] if receiver.gathered > log.first else ():
                self.steps[step].rejects.pass_to(self.steps[step].meter, log[receiver.gathered - 1].end)
        if (done := min(receiver.gathered for receiver in self.receivers.values())) > self.done:
            self.cost.add_rows(count := log.rows_between(self.done, done))
            self.done, self.has_worked_rows = done, self.has_worked_rows or bool(count)
        while log.snapshots and log.snapshots[0].number < done and self._adopt(log.snapshots[0]):
            log.trim()

    def _adopt(self, tick: PipelineTick) -> bool:
        """Go on from a tick's snapshot, if it is whole."""
        snapshot = tick.snapshot
        if not snapshot or not all(state.parts for state in snapshot.steps.values()):
            return False
        for name, task in self.steps.items():
            task.adopt(snapshot.steps[name])
            if tick.signal.barrier:
                task.give(tick.signal.barrier)
        for name, output in self.outputs.items():
            if isinstance(output, UndoingReceiver) and name in snapshot.counts:
                output.saved_counts = snapshot.counts[name]
        snapshot.is_whole = True
        snapshot.on_whole()
        return True

    def add_work(self, seconds: float, *, is_shared: bool) -> None:
        """Count some of a worker's time."""
        self.cost.add_work(seconds, is_shared=is_shared)
        self._pool.busy_seconds += seconds

    def _add_work_of(self, worker: int, name: str, changes: MeterChanges | None) -> None:
        """An element's first rows on a worker do not count, since their time goes on loading code and data."""
        if changes and (worker, name) in self._had_rows:
            self.add_work(changes.seconds, is_shared=self.placements[name].place != "one worker")
        elif changes and changes.counts["in"]:
            self._had_rows.add((worker, name))

    def show_queues(self, queue: TickQueue) -> None:
        """Have the rows that no step's queue has, here or on their way, count for the steps that read the inputs."""
        statuses, log = {name: task.status for name, task in self.steps.items()}, self._log
        first = log.end if any(status.queued for status in statuses.values()) else self.done
        rows = log.rows_between(first, log.end) + queue.rows
        ticks = chain(map(log.__getitem__, range(first, log.end)), queue.ticks)
        since = next((tick.oldest for tick in ticks if tick.rows), None) if rows else None
        for name, task in self.steps.items():
            queued, oldest, _ = statuses[name]
            if any(link.name in self._inputs for link in task.node.logical.links):
                queued, oldest = queued + rows, oldest or since
            task.meter.queued, task.meter.oldest = queued, oldest if task.node.upstream.live else None

    def _is_on_workers(self, name: str) -> bool:
        return name in self._plan and self.placements[name].place != "driver"

    def _make_receivers(self) -> dict[str, ResultReceiver]:
        wanted, receivers = set(self.tapped), dict[str, ResultReceiver]()
        for name, node in self._plan.items():
            if node.logical.kind == "output" and self._is_on_workers(name):
                receivers[name] = (SenderReceiver if node.sends else UndoingReceiver)(self._dataflow, node)
            elif node.logical.kind == "output":
                wanted |= {(link.name, self._plan[link.name].port_of(link)) for link in node.logical.links}
        for name in {name for name, _ in wanted if self._is_on_workers(name)}:
            receivers[name] = ResultReceiver(
                self._dataflow, self._plan[name], sorted(port for own, port in wanted if own == name)
            )
        return receivers
