"""The closing rows for an output that an edit takes away from a step, while that step goes on for other outputs."""

from collections.abc import Collection, Iterator

from geostreamz.contracts.description import upstream_of
from geostreamz.contracts.element import IN
from geostreamz.events.batch import Batch
from geostreamz.runtime.merging import Merger
from geostreamz.runtime.plan import described
from geostreamz.runtime.reconfigure.reused_tasks import Tasks
from geostreamz.runtime.sources.stamping import no_records
from geostreamz.runtime.tasks.step import StepTask, as_blob
from geostreamz.runtime.ticks import Message, Ports, Resent, Signal


def closing_rows(cast: Tasks, output: str, steps: Collection[str]) -> Iterator[Resent]:
    """Yield what would reach an output if these steps were reset. Copies do the work, so nothing that runs changes.

    The rows stop at any other step with state, which goes on, or closes what it holds open itself.
    """
    plan, needed = cast.plan, upstream_of(described(cast.plan), [output])
    given: dict[str, Ports] = {}
    for name, node in ((name, each) for name, each in plan.items() if name in needed):
        if feed := cast.feeds.get(name):
            given[name] = no_records(feed.definition, feed.clock)
            continue
        ports = {
            port: Merger(node.incoming[port]).merge([given[each.name][plan[each.name].port_of(each)] for each in links])
            for port, links in node.logical.sources.items()
        }
        if name == output:
            yield from [Resent(output, ports[IN].data, IN, ports[IN].stamps)] if len(ports[IN]) else []
            return
        runner = cast.steps[name]
        if name in steps or (not runner.operator.key and any(map(len, ports.values()))):
            versions = {resource: held.in_force.value for resource, held in runner.held.items()}
            copy = StepTask.restored(
                node, versions, as_blob(runner.snapshot()).read().tables if name in steps else {}, runner.clock
            )
            taken = {port: rows.slice(0, 0, rows.end) if name in steps else rows for port, rows in ports.items()}
            given[name], _ = copy.work(Message(Signal(resets=frozenset(steps)), taken))
            copy.release()
        else:
            given[name] = {port: Batch.empty(each, runner.clock) for port, each in node.outgoing.items() if each}
