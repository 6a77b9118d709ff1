"""A cluster, as a run sees it."""

from collections.abc import Mapping
from typing import Protocol

from geostreamz.runtime.plan import Plan
from geostreamz.runtime.queues.spill_queue import Waits
from geostreamz.runtime.ticks import Ports, Signal, Taps


class ClusterPipeline(Protocol):
    """The part of a plan that workers run for one group of inputs. The run's loop owns it."""

    def driver_plan(self, plan: Plan) -> Plan:
        """Return a plan in which what the workers do stands as inputs, which give their results."""

    def serves(self, taps: Taps) -> bool:
        """Tell whether just the rows that these taps want come from the workers. Any thread may call this."""

    def start(self) -> None:
        """Begin, once the dataflow has its graph and its outputs are open."""

    def send(self, signal: Signal, inputs: Mapping[str, Ports]) -> Waits:
        """Take a tick, in place of the graph."""

    async def drain(self) -> None:
        """Wait until the results of all ticks so far are in the graph, and the steps' tasks have their state."""

    async def close(self) -> None:
        """Give up the ticks that wait, and let go of the workers."""
