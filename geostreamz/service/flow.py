"""A flow of events, and the steps that make one flow from another."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import pandas as pd

from geostreamz import outputs, steps
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.geo.geofences import Geofences
from geostreamz.graph.description import Description
from geostreamz.graph.durations import DurationLike
from geostreamz.graph.element import IN, REJECTS
from geostreamz.graph.input import Records
from geostreamz.messages import Error, about
from geostreamz.service.building import build
from geostreamz.service.lineage import Describer, Outlet
from geostreamz.service.planner import definition_at, merged
from geostreamz.service.preview import preview
from geostreamz.service.watch import Watch

if TYPE_CHECKING:
    from geostreamz.service.service import Service

_Output = TypeVar("_Output", bound=outputs.Output)


class Flow:
    """Events of one definition, on their way through a service.

    A flow is an immutable value. Each step returns a new flow, checked at once, and nothing runs
    until a flow has an output or a widget and the service is started. Every step takes `name`,
    which keeps its state across edits above it; the options are those of its class in `gs.steps`.
    """

    def __init__(self, service: "Service", outlets: tuple[Outlet, ...]) -> None:
        self._service, self._outlets = service, outlets
        self._definition = merged([definition_at(each.node.planned, each.port) for each in outlets])

    @property
    def service(self) -> "Service":
        """The service that it was built for."""
        return self._service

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
        describer = Describer({})
        describer.add(self._outlet().node)
        return describer.description

    @property
    def ports(self) -> tuple[str, ...]:
        """The output ports of the element that it comes from, the main one first."""
        return tuple(self._outlet().node.planned.outgoing)

    @property
    def rejects(self) -> "Flow":
        """The rejects of the element that it comes from, as a flow."""
        return self[REJECTS]

    def __getitem__(self, port: str) -> "Flow":
        """Return another output port of the element that it comes from."""
        if not isinstance(port, str):
            raise Error(f"flow[...] takes the name of a port. To keep some fields, use flow.select({port!r}).")
        return Flow(self._service, tuple(dict.fromkeys(Outlet(each.node, port) for each in self._outlets)))

    def filter(self, where: str, *, name: str | None = None) -> "Flow":
        """Keep the events for which the condition `where` is true."""
        return self._add(steps.Filter, locals())

    def choice(self, when: Mapping[str, str], *, name: str | None = None) -> "Flow":
        """Send each event to the first branch whose condition is true: ``flow["branch"]``, or ``flow["otherwise"]``."""
        return self._add(steps.Choice, locals())

    def explode(self, field: str, *, keep_empty: bool = False, name: str | None = None) -> "Flow":
        """Repeat each event for every item of a list field."""
        return self._add(steps.Explode, locals())

    def calculate(self, fields: Mapping[str, str | float], *, name: str | None = None) -> "Flow":
        """Set fields to the values of expressions, as in ``{"kmh": "SOG * 1.852"}``."""
        return self._add(steps.Calculate, locals())

    def map_fields(
        self,
        fields: Mapping[str, str | float] | None = None,
        *,
        to: Definition | None = None,
        name: str | None = None,
    ) -> "Flow":
        """Rename, convert and calculate fields into the definition `to`, as in ``{"id": "MMSI"}``."""
        return self._add(steps.MapFields, locals())

    def select(self, fields: str | Sequence[str], *, name: str | None = None) -> "Flow":
        """Keep only these fields."""
        return self._add(steps.Select, locals())

    def drop(self, fields: str | Sequence[str], *, name: str | None = None) -> "Flow":
        """Leave these fields out."""
        return self._add(steps.Drop, locals())

    def enrich(
        self,
        table: str | PathLike[str] | pd.DataFrame,
        *,
        key: str,
        table_key: str | None = None,
        fields: str | Sequence[str] | None = None,
        prefix: str = "",
        refresh: DurationLike | None = None,
        name: str | None = None,
    ) -> "Flow":
        """Look the field `key` up in a file or a DataFrame, and add that row's columns."""
        return self._add(steps.Enrich, locals())

    def geotag(
        self,
        fences: Geofences,
        *,
        select: str | None = None,
        into: str = "fences",
        choose: Literal["all", "first", "priority", "smallest"] = "all",
        priority: str | None = None,
        with_category: bool = False,
        attributes: str | Sequence[str] = (),
        name: str | None = None,
    ) -> "Flow":
        """Add the names of the fences that each event is in, as the field `into`."""
        return self._add(steps.Geotag, locals())

    def geofence(
        self,
        fences: Geofences,
        *,
        select: str | None = None,
        transitions: str | Sequence[str] = ("enter", "exit"),
        expire_after: DurationLike = "30d",
        prefix: str = "",
        name: str | None = None,
    ) -> "Flow":
        """Give an event each time a track enters or leaves a fence."""
        return self._add(steps.Geofence, locals())

    def project(self, crs: Any, *, into: str | None = None, name: str | None = None) -> "Flow":
        """Transform the geometry to another CRS."""
        return self._add(steps.Project, locals())

    def apply(
        self,
        function: Callable[[Any], Any] | str,
        *,
        adds: Mapping[str, Any] | None = None,
        returns: Definition | None = None,
        per: Literal["frame", "record"] = "frame",
        name: str | None = None,
    ) -> "Flow":
        """Call a function on each DataFrame of events, or each dict. Declare what it `adds` or `returns`."""
        return self._add(steps.Apply, locals())

    def merge(self, *others: "Flow", name: str | None = None) -> "Flow":
        """Return these flows as one. They need the same roles; a field that one lacks is null there."""
        with about("merge"):
            flow = Flow(self._service, tuple(outlet for each in (self, *others) for outlet in self._own(each)))
        return flow if name is None else flow.step(steps.Merge(), name=name)

    def step(self, step: steps.Step, *, name: str | None = None, **ports: "Flow") -> "Flow":
        """Add any step, such as a plug-in's. This flow goes to its first port, and `ports` to the others."""
        if not isinstance(step, steps.Step):
            raise Error(f"step() takes a step, such as gs.steps.Filter('SOG > 5'), not {step!r}.")
        with about(name or step.type):
            sources = {step.input_ports[0]: self._outlets} | {port: self._own(flow) for port, flow in ports.items()}
            return Flow(self._service, (Outlet(build(step, name, sources)),))

    def output(self, output: _Output, *, name: str | None = None) -> _Output:
        """Send the flow to an output, from the next `Service.start`, and return the output.

        It replaces the output that has the same `name` or, with no name, the same destination.
        """
        if not isinstance(output, outputs.Output):
            raise Error(f"output() takes an output, such as gs.outputs.File('out.csv'), not {output!r}.")
        with about(f"output {name or output.hint or output.type}"):
            node = build(output, name, {IN: self._outlets})
            output.check(self._definition, node.planned.supply)
            self._service._attach(node)
        return output

    def to_streamz(self, *, per: Literal["frame", "record"] = "frame", name: str | None = None) -> Any:
        """Return a `streamz.Stream` of the flow's DataFrames or dicts. It is an output: name it to have several."""
        import streamz  # late, because it imports Dask where that is installed

        return self.output(outputs.Streamz(streamz.Stream(), per=per), name=name).stream

    def preview(self, records: int = 1_000, *, sample: Records | None = None) -> pd.DataFrame:
        """Return what the flow gives for the first `records` of its inputs, or for the records in `sample`.

        A live input gives the newest that it has received. No output is written, and a running service is not touched.
        """
        if not isinstance(records, int):
            raise Error("preview() takes a number of records. Give records of your own as sample=.")
        return preview(self._outlet(), records, sample, self._service._deployment.meters)

    def watch(self, on_batch: Callable[[Batch], None], *, on_restart: Callable[[], None] | None = None) -> Watch:
        """Have each batch of the flow shown to `on_batch`, with no need of a `Service.start` if it is running.

        `on_restart` is called when the service begins again from its first row.
        """
        outlet, deployment = self._outlet(), self._service._deployment
        return deployment.watch(
            Watch(on_batch, on_restart, outlet.port, outlet.node, self._service, deployment.unwatch)
        )

    def __repr__(self) -> str:
        return f"Flow {self.name} of the service {self._service.name}\n{self._definition or 'with no definition yet'}"

    def _repr_html_(self) -> str | None:
        return self._definition._repr_html_() if self._definition else None

    def _add(self, model: type[steps.Step], arguments: Mapping[str, Any]) -> "Flow":
        options = {key: value for key, value in arguments.items() if key in model.model_fields and value is not None}
        with about(arguments["name"] or model.model_fields["type"].default):
            step = model(**options)
        return self.step(step, name=arguments["name"])

    def _own(self, flow: "Flow") -> tuple[Outlet, ...]:
        if not isinstance(flow, Flow):
            raise Error(f"it takes flows, not {flow!r}.")
        if flow._service.name != self._service.name:
            raise Error(f"the flow {flow.name} belongs to another service, {flow._service.name}.")
        return flow._outlets

    def _outlet(self) -> Outlet:
        if len(self._outlets) == 1:
            return self._outlets[0]
        return Outlet(build(steps.Merge(), None, {IN: self._outlets}))
