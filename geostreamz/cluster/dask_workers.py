"""What a run asks of its cluster: where each step goes."""

from collections.abc import Callable
from functools import partial

from geostreamz.cluster import worker_state
from geostreamz.cluster.file_scans import scan_on_workers
from geostreamz.cluster.keyed_task import KeyedRemoteTask
from geostreamz.cluster.options import Cluster
from geostreamz.cluster.remote_reader import RemoteReader
from geostreamz.cluster.serialization import VersionSender, bare_step
from geostreamz.cluster.stateless_task import StatelessRemoteTask
from geostreamz.cluster.worker_pool import WorkerPool
from geostreamz.connectors.kafka.input import Kafka
from geostreamz.contracts.input import Scanner
from geostreamz.extras import needed
from geostreamz.messages import about
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode, Plan
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.tasks.step import StepTask


class DaskWorkers:
    """The `Workers` of a run on Dask."""

    def __init__(self, options: Cluster, notify: Callable[[str], None]) -> None:
        self.pool = WorkerPool(options, notify)
        self.scanner: Scanner = partial(scan_on_workers, self.pool)
        self._sender = VersionSender(self.pool)

    def task(self, node: PhysicalNode, meter: Meter) -> StepTask:
        """Return what runs a step."""
        assert node.operator is not None
        if node.operator.key:
            return KeyedRemoteTask(node, meter, self.pool, self._sender)
        if len(node.incoming) > 1:
            return StepTask(node, meter)
        return StatelessRemoteTask(node, meter, self.pool, self._sender)

    def remote_reader(self, live_source: LiveSource) -> RemoteReader | None:
        """Return what has workers read a live input, if they can read its kind."""
        return RemoteReader(self.pool, live_source) if isinstance(live_source.element, Kafka) else None

    def close(self) -> None:
        """Remove what the run left on the workers, and let go of them."""
        self.pool.close(worker_state.remove_for_good)


def check_sendable(plan: Plan) -> None:
    """Raise if a step cannot be sent to a worker."""
    with about("cluster"):
        needed("distributed", "dask")
    for name, node in plan.items():
        with about(f"step {name}"):
            if node.operator:
                bare_step(node)
