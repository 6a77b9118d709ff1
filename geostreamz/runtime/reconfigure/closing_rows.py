"""The closing rows for an output that an edit takes away from a step, while that step goes on for other outputs."""

from collections.abc import Collection, Iterator

from geostreamz.contracts.description import upstream_of
from geostreamz.contracts.element import IN
from geostreamz.runtime.dataflow import Tasks
from geostreamz.runtime.merging import Merger
from geostreamz.runtime.plan import described
from geostreamz.runtime.sources.stamping import no_records
from geostreamz.runtime.tasks.step import StepTask, as_blob
from geostreamz.runtime.ticks import GivenPorts, Message, Ports, Resent, Signal


def closing_rows(tasks: Tasks, output: str, steps: Collection[str]) -> Iterator[Resent]:
    """Yield what would reach an output if these steps were reset. Copies do the work, so nothing that runs changes.

    The rows stop at any other step with state, which goes on, or closes what it holds open itself.
    """
    plan, needed = tasks.plan, upstream_of(described(tasks.plan), [output])
    given: dict[str, Ports] = {}
    for name, node in ((name, node) for name, node in plan.items() if name in needed):
        if source := tasks.sources.get(name):
            given[name] = no_records(source.definition, source.clock)
            continue
        ports = {
            port: Merger(node.incoming[port]).merge([given[link.name][plan[link.name].port_of(link)] for link in links])
            for port, links in node.logical.sources.items()
        }
        if name == output:
            yield from [Resent(output, ports[IN].data, IN, ports[IN].stamps)] if len(ports[IN]) else []
            return
        task = tasks.steps[name]
        if name in steps or (not task.operator.key and any(map(len, ports.values()))):
            versions = task.versions_in_force
            copy = StepTask.restored(
                node, versions, as_blob(task.snapshot()).read().tables if name in steps else {}, task.clock
            )
            taken = {port: rows.slice(0, 0, rows.end) if name in steps else rows for port, rows in ports.items()}
            given[name], _ = copy.work(Message(Signal(resets=frozenset(steps)), taken))
            copy.release()
        else:
            given[name] = GivenPorts(node.outgoing, task.clock)
