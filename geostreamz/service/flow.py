"""A flow of events."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, Self, TypeVar

import pandas as pd
import pyarrow as pa

from geostreamz import outputs, steps
from geostreamz.contracts.description import Description
from geostreamz.contracts.element import IN, REJECTS
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import Records
from geostreamz.formats.to_frames import to_convertible_pandas
from geostreamz.messages import Error, about
from geostreamz.options import explains_calls
from geostreamz.resources.actions import Action
from geostreamz.service.alerts import AlertMethods, work
from geostreamz.service.deployment import Deployment
from geostreamz.service.inspect.preview import preview
from geostreamz.service.model.building import build
from geostreamz.service.model.lineage import Describer, Node, Outlet
from geostreamz.service.model.planner import definition_at, merged
from geostreamz.service.model.step_calls import check_ports, step_and_ports
from geostreamz.service.step_methods import StepMethods
from geostreamz.service.watch import Watch

_Output = TypeVar("_Output", bound=outputs.Output)


class FlowOwner(Protocol):
    """The part of `Service` that its flows use."""

    name: str
    _deployment: Deployment

    def _include(self, node: Node) -> None: ...


class BaseFlow(StepMethods, AlertMethods):
    """The methods of `Flow`. The subclass stands beside `Service`, since each of the two gives the other."""

    def __init__(self, service: FlowOwner, outlets: tuple[Outlet, ...]) -> None:
        self._service, self._outlets = service, outlets
        self._definition = merged([definition_at(outlet.node.physical, outlet.port) for outlet in outlets])

    @property
    def name(self) -> str:
        """The name of the element that it comes from."""
        return self._outlet().node.name

    @property
    def definition(self) -> Definition | None:
        """What its events hold. None only for a live input that was given no definition."""
        return self._definition

    @property
    def description(self) -> Description:
        """The element that it comes from, last, after all that is upstream of it."""
        describer = Describer()
        describer.add(self._outlet().node)
        return describer.description

    @property
    def ports(self) -> tuple[str, ...]:
        """The output ports of the element that it comes from, the main one first."""
        return tuple(self._outlet().node.physical.outgoing)

    @property
    def rejects(self) -> Self:
        """The rejects of the element that it comes from, as a flow."""
        return self[REJECTS]

    def __getitem__(self, port: str) -> Self:
        """Return another output port of the element that it comes from."""
        if not isinstance(port, str):
            raise Error(f"flow[...] takes the name of a port. To keep some fields, use flow.select({port!r}).")
        return type(self)(self._service, tuple(dict.fromkeys(Outlet(outlet.node, port) for outlet in self._outlets)))

    @explains_calls
    def merge(self, *others: Self, name: str | None = None) -> Self:
        """Return these flows as one. They need the same roles; a field that one lacks is null there."""
        with about("merge"):
            flow = type(self)(self._service, tuple(outlet for one in (self, *others) for outlet in self._own(one)))
        return flow if name is None else flow.step(steps.Merge(), name=name)

    def step(self, step: steps.Step, *, name: str | None = None, **ports: Self) -> Self:
        """Add any step, such as a plug-in's. This flow goes to its first port, and `ports` to the others."""
        check_ports(step, name, ports, BaseFlow)
        with about(name or step.type):
            sources = {step.input_ports[0]: self._outlets} | {port: self._own(flow) for port, flow in ports.items()}
            self._service._include(node := build(step, name, sources))
            return type(self)(self._service, (Outlet(node),))

    @explains_calls
    def output(self, output: _Output, *, name: str | None = None) -> _Output:
        """Send the flow to an output, from the next `Service.start`, and return the output.

        It replaces the output that has the same `name` or, with no name, the same destination.
        """
        if not isinstance(output, outputs.Output):
            raise Error(f"output() takes an output, such as gs.outputs.File('out.csv'), not {output!r}.")
        with about(f"output {name or output.hint or output.type}"):
            node = build(output, name, {IN: self._outlets})
            output.check_flow(self._definition, node.physical.upstream)
            self._service._include(node)
        return output

    @explains_calls
    def to_streamz(self, *, per: Literal["frame", "record"] = "frame", name: str | None = None) -> Any:
        """Return a `streamz.Stream` of the flow's DataFrames or dicts. It is an output: name it to have several."""
        import streamz  # late, because it imports Dask where that is installed

        return self.output(outputs.Streamz(streamz.Stream(), per=per), name=name).stream

    @explains_calls
    def preview(self, records: int = 1_000, *, sample: Records | None = None) -> pd.DataFrame:
        """Return what the flow gives for the first `records` of its inputs, or for the records in `sample`.

        A live input gives the newest that it has received. No output is written, and a running service is not touched.
        The DataFrame has `to_geopandas()` and `to_arrow()`, as has that of `current`.
        """
        if not isinstance(records, int):
            raise Error("preview() takes a number of records. Give records of your own as sample=.")
        return preview(self._outlet(), records, sample, self._service._deployment.meters)

    def current(self) -> pd.DataFrame:
        """Return what the step that it comes from holds open now: who is inside which fence, or the open incidents.

        After a run has ended, that is what was open at the end.
        """
        rows = self._service._deployment.current(self._outlet().node, self._service)
        return to_convertible_pandas(pa.table(rows.data), rows.definition)

    @explains_calls
    def watch(
        self,
        on_batch: Callable[[Batch], None],
        *,
        on_restart: Callable[[], None] | None = None,
        all_removals: bool = False,
    ) -> Watch:
        """Have each batch of the flow shown to `on_batch`, with no need of a `Service.start` if it is running.

        `on_restart` is called when the service begins again from its first row. With `all_removals`, a batch also has
        those of `Batch.removals` that were filtered on the way.
        """
        return self._service._deployment.watch(
            Watch(on_batch, on_restart, *self._outlet(), all_removals, self._service)
        )

    def __repr__(self) -> str:
        return f"Flow {self.name} of the service {self._service.name}\n{self._definition or 'with no definition yet'}"

    def _repr_html_(self) -> str | None:
        return self._definition._repr_html_() if self._definition else None

    def _work(self, action: Action) -> None:
        work(self._service._deployment, action)

    def _add(self, model: type[steps.Step], arguments: Mapping[str, Any]) -> Self:
        step, ports = step_and_ports(model, arguments, BaseFlow)
        return self.step(step, name=arguments["name"], **ports)

    def _own(self, flow: Self) -> tuple[Outlet, ...]:
        if not isinstance(flow, BaseFlow):
            raise Error(f"it takes flows, not {flow!r}.")
        if flow._service.name != self._service.name:
            raise Error(f"the flow {flow.name} belongs to another service, {flow._service.name}.")
        return flow._outlets

    def _outlet(self) -> Outlet:
        if len(self._outlets) == 1:
            return self._outlets[0]
        return Outlet(build(steps.Merge(), None, {IN: self._outlets}))
