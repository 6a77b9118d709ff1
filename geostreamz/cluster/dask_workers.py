"""What a run asks of its cluster."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from geostreamz.cluster.driver.kafka_reader import RemoteReader
from geostreamz.cluster.driver.pipeline import RemotePipeline
from geostreamz.cluster.driver.remote_step import RemoteStep
from geostreamz.cluster.driver.stored_source import RemoteStoredSource
from geostreamz.cluster.options import Cluster
from geostreamz.cluster.placement import can_be_split, place
from geostreamz.cluster.serialization import has_literal_secret, pickled
from geostreamz.cluster.worker_pool import WorkerPool
from geostreamz.connectors.kafka.input import Kafka
from geostreamz.contracts.output import Sender
from geostreamz.extras import needed
from geostreamz.locations import expand_variables
from geostreamz.messages import Error, about
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode, Plan
from geostreamz.runtime.reconfigure.task_builder import RunContext
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.sources.stored import StoredSource
from geostreamz.runtime.ticks import Taps

# A host that is this machine, or none, which for PostgreSQL means the same.
_THIS_MACHINE = re.compile(r"(?i)[/,@](localhost|127\.[\d.]+|\[::1\])(?![\w.-])|://(:\d+)?(/|\s|$)")


class DaskWorkers:
    """The `Workers` of a run on Dask."""

    def __init__(self, options: Cluster, notify: Callable[[str], None]) -> None:
        self.pool = WorkerPool(options, notify)

    def step(self, node: PhysicalNode, meter: Meter) -> RemoteStep:
        """Return what stands for a step."""
        return RemoteStep(node, meter)

    def stored_source(
        self, node: PhysicalNode, meter: Meter, saved: Mapping[str, Any] | None, signature: Any
    ) -> StoredSource:
        """Return the source of a stored input."""
        return (RemoteStoredSource if can_be_split(node) else StoredSource)(node, meter, saved, signature)

    def remote_reader(self, live_source: LiveSource) -> RemoteReader | None:
        """Return what has workers read a live input, if they can read its kind."""
        return RemoteReader(self.pool, live_source) if isinstance(live_source.element, Kafka) else None

    def pipeline(self, context: RunContext, inputs: Sequence[str], taps: Taps) -> RemotePipeline | None:
        """Return the pipeline of a group of inputs, unless all their work is the driver's."""
        tasks = context.dataflow.tasks
        plan = {name: node for name, node in tasks.plan.items() if node.inputs[0] in inputs}
        readers: dict[str, RemoteStoredSource | RemoteReader] = {}
        for name in inputs:
            source = tasks.sources[name]
            reader = source.remote_reader if isinstance(source, LiveSource) else source
            if isinstance(reader, RemoteStoredSource | RemoteReader) and reader.follow_plan(is_alone=len(inputs) == 1):
                readers[name] = reader
        at_driver = {name for name in inputs if name not in readers}
        for name in (name for name, own in place(plan, at_driver).items() if own.place != "driver"):
            if reason := self._why_not_shared(plan[name]):
                tasks.outputs[name].meter.notify(f"the driver writes it, and not the workers, because {reason}")
                at_driver.add(name)
        if not readers and not any(node.operator for node in plan.values()):
            return None
        return RemotePipeline(self.pool, context, plan, readers, at_driver, taps)

    def close(self) -> None:
        """Let go of the workers."""
        self.pool.close()

    def _why_not_shared(self, node: PhysicalNode) -> str | None:
        if not isinstance(output := node.logical.element, Sender):
            return None
        if has_literal_secret(output) and not self.pool.is_private:
            return "its secret would go to them in the clear. Name it as ${NAME}, and set that on each worker."
        with contextlib.suppress(Error):  # a variable that is not set, which the output itself tells of
            if _THIS_MACHINE.search(expand_variables(output.destination)) and not self.pool.is_here:
                return "its address means this machine."
        return None


def check_sendable(plan: Plan) -> None:
    """Raise if a step cannot be sent to a worker."""
    with about("cluster"):
        needed("distributed", "dask")
    for name, node in plan.items():
        with about(f"step {name}"):
            if node.operator:
                pickled(node.logical.element)
