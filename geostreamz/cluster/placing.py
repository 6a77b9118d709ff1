"""What a run asks of its cluster: where each step goes."""

from collections.abc import Callable
from functools import partial

from geostreamz.cluster import worker_state
from geostreamz.cluster.keyed_runner import DealingRunner
from geostreamz.cluster.options import Cluster
from geostreamz.cluster.reading import scan_on_workers
from geostreamz.cluster.remote_reader import Deputy
from geostreamz.cluster.shipping import Shipper, bare_step
from geostreamz.cluster.stateless_runner import SharingRunner
from geostreamz.cluster.worker_pool import Crew
from geostreamz.connectors.kafka.input import Kafka
from geostreamz.contracts.input import Scanner
from geostreamz.extras import needed
from geostreamz.messages import about
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import Plan, Planned
from geostreamz.runtime.sources.live.live_source import LiveFeed
from geostreamz.runtime.tasks.step import StepRunner


class Placing:
    """The `Workers` of a run on Dask."""

    def __init__(self, options: Cluster, notify: Callable[[str], None]) -> None:
        self.crew = Crew(options, notify)
        self.scanner: Scanner = partial(scan_on_workers, self.crew)
        self._shipper = Shipper(self.crew)

    def runner(self, planned: Planned, meter: Meter) -> StepRunner:
        """Return what runs a step."""
        assert planned.operator is not None
        if planned.operator.key:
            return DealingRunner(planned, meter, self.crew, self._shipper)
        if len(planned.incoming) > 1:
            return StepRunner(planned, meter)
        return SharingRunner(planned, meter, self.crew, self._shipper)

    def deputy(self, feed: LiveFeed) -> Deputy | None:
        """Return what has workers read a live input, if they can read its kind."""
        return Deputy(self.crew, feed) if isinstance(feed.source, Kafka) else None

    def close(self) -> None:
        """Remove what the run left on the workers, and let go of them."""
        self.crew.close(worker_state.dismiss)


def check_sendable(plan: Plan) -> None:
    """Raise if a step cannot be sent to a worker."""
    with about("cluster"):
        needed("distributed", "dask")
    for name, planned in plan.items():
        with about(f"step {name}"):
            if planned.operator:
                bare_step(planned)
