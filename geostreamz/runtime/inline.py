"""Run a plan's steps in the calling thread, with no loop, for previews and tests."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from geostreamz.events.batch import NO_TIME, Batch
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.messages import Error
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import Plan, input_groups
from geostreamz.runtime.sources.stamping import StampedRecords, no_records
from geostreamz.runtime.tasks.step import StepTask
from geostreamz.runtime.ticks import Message, Ports, Signal


class InlineRun:
    """A run with the same nodes and tasks as a real one, fed by hand. All inputs share one clock."""

    def __init__(self, plan: Plan, notify: Callable[[str], None]) -> None:
        self.clock = NO_TIME
        self.inputs = [name for group in input_groups(plan) for name in group]
        self.meters = {name: Meter(node.logical, notify) for name, node in plan.items()}
        self.given: defaultdict[tuple[str, str], list[Batch]] = defaultdict(list)
        """The batches with rows that have left each port of each element."""
        self._seq = dict.fromkeys(self.inputs, 0)
        self.steps: dict[str, StepTask] = {}
        self.use(plan)

    def use(self, plan: Plan) -> None:
        """Go on with the fresh operators of a plan of the same description, given the state of the old."""
        from geostreamz.runtime.graph import Graph

        self.plan, old = plan, self.steps
        self.steps = {name: StepTask(node, self.meters[name]) for name, node in plan.items() if node.operator}
        for name, task in old.items():
            if task.has_state:
                self.steps[name].restore(task.snapshot())
        self._graph = Graph(plan, self.steps)
        self._graph.taps = {
            name: [(port, self._collector(name, port)) for port in node.outgoing] for name, node in plan.items()
        }

    def push(self, records: Mapping[str, TypedRecords], signal: Signal) -> None:
        """Send one tick. The clock follows the times of the records."""
        stamped = {}
        for name, parsed in records.items():
            definition = self.plan[name].input_definition
            if definition is None:
                raise Error(f"the input {name} has no definition.")
            if len(parsed):
                stamped[name] = StampedRecords(parsed, definition, clock=self.clock)
        self.clock = max([self.clock, *(int(own.clocks[-1]) for own in stamped.values())])
        ports: dict[str, Ports] = {
            name: no_records(self.plan[name].input_definition, self.clock) for name in self.inputs
        }
        for name, own in stamped.items():
            source, seq = self.inputs.index(name), self._seq[name]
            self._seq[name] += len(own)
            ports[name] = own.take(len(own), source=source, seq=seq, end=self.clock, meter=self.meters[name])
        for name, given in ports.items():
            self._graph.sends[name](Message(signal, given))
        for name, meter in self.meters.items():
            if meter.error:
                raise Error(f"step {name}: {meter.error}")

    def _collector(self, name: str, port: str) -> Callable[[Batch], None]:
        return lambda batch: self.given[name, port].append(seen) if (seen := batch.visible()) else None
