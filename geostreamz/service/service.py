"""A service: inputs, steps and outputs under one name."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pandas as pd

from geostreamz.cluster.options import Cluster
from geostreamz.cluster.schedule import Schedule
from geostreamz.contracts.description import Description, Link, LogicalNode, kind_of
from geostreamz.contracts.durations import DurationLike, parse_duration
from geostreamz.contracts.element import IN, Element
from geostreamz.contracts.input import GeneratedInput, Input, LiveInput
from geostreamz.contracts.pacing import Surges
from geostreamz.contracts.step import Step
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.locations import Location
from geostreamz.messages import Error, about, describe
from geostreamz.runtime.run import Run, StatePlace
from geostreamz.service.capacity.planning import plan_capacity
from geostreamz.service.capacity.result import Capacity, Demand
from geostreamz.service.controls import Controls
from geostreamz.service.deployment import Deployment
from geostreamz.service.files.loading import read_service_file
from geostreamz.service.files.python_code import service_to_python
from geostreamz.service.files.saving import write_service_file
from geostreamz.service.flow import Flow
from geostreamz.service.inspect import reports
from geostreamz.service.model.advice import unread, warnings_for
from geostreamz.service.model.building import build
from geostreamz.service.model.draft import Draft
from geostreamz.service.model.lineage import Node, Outlet
from geostreamz.service.model.planner import files_read, make_plan
from geostreamz.service.scheduled_runs import Series
from geostreamz.service.state_folders import default_folder, needs_a_folder

BATCH_ROWS = 50_000  # a batch costs about as much as 5,000 rows do, whatever its size
State: TypeAlias = str | PathLike[str] | Literal[False] | None


class Service(Controls):
    """The description of a service, and the handle on whatever runs under its name.

    Making a `Service` begins a new description. What is running under that name goes on, until
    `start` swaps the new description in.

    Examples
    --------
    >>> import geostreamz as gs
    >>> harbor = gs.Service("harbor")
    >>> ships = harbor.input(gs.inputs.File(gs.sample.AIS))
    >>> fast = ships.filter("SOG > 30").output(gs.outputs.Memory())
    >>> int(harbor.run().loc["ais", "in"])
    8689
    """

    def __init__(self, name: str, *, batch_rows: int = BATCH_ROWS, state: State = None) -> None:
        """`batch_rows` is the most rows that an input hands on at once. It never changes the results.

        With a `state` folder, each start goes on where the last run stopped or died. If a live input reaches an
        output that outlasts the process, that is ``NAME.state`` in the working folder unless set. False keeps none.
        """
        if not isinstance(name, str) or not name.strip():
            raise Error(f"a service needs a name, such as gs.Service('harbor'), not {name!r}.")
        if not isinstance(batch_rows, int) or batch_rows < 1:
            raise Error(f"batch_rows should be a whole number from 1, not {batch_rows!r}.")
        self.name, self.batch_rows = name, batch_rows
        self.state = state
        self._draft = Draft()
        self._files: tuple[Path, ...] = ()
        self._deployment = Deployment.named(name)
        self._deployment.newest = self

    @classmethod
    def load(cls, path: str | PathLike[str], *, batch_rows: int = BATCH_ROWS, state: State = None) -> "Service":
        """Read a service file. This runs no code of the file's, and opens no connection."""
        name, nodes = read_service_file(Path(path))
        service = cls(name, batch_rows=batch_rows, state=state)
        service._files = (Path(path).absolute(),)
        service._draft = Draft.of_nodes(nodes)
        return service

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a service file, with in-memory fences and tables in files beside it.

        It replaces another service file, and with `overwrite` any file.
        """
        write_service_file(Path(path), self.name, self.description, overwrite=overwrite)

    def to_python(self) -> str:
        """Return a script that builds this service and runs it."""
        return service_to_python(self.name, self.description)

    @property
    def state(self) -> Path | None:
        """The state folder that the next `start` would use, if any."""
        return self._state_place().folder

    @state.setter
    def state(self, state: State) -> None:
        if state is True:  # type: ignore[comparison-overlap]
            raise Error("state should be a folder, or False for none, not True. Leave it out for the usual folder.")
        self._state: Path | Literal[False] | None = (
            state if state is None or state is False else Location.of(state).path.resolve()
        )

    def reset(self) -> None:
        """Forget all that is kept, in memory and in the state folder, so that the service begins afresh.

        A running service begins again at once or, if it has been edited since, at the next `start`. What its outputs
        have written stays.
        """
        folder = default_folder(self.name) if self._state is None else self._state or None
        self._deployment.reset(folder, self.description, self.batch_rows)

    @property
    def newest(self) -> "Service":
        """The newest description of this name, which is this one until its cell is run again."""
        newest: Service = self._deployment.newest
        return newest

    @property
    def description(self) -> Description:
        """The elements by name, each after those that it reads, as `start` would run them.

        It is the same object until the next edit. Assign to it to edit it whole, or to undo: elements
        that do not fit are then kept, and `problems` lists them.
        """
        return self._draft.description

    @description.setter
    def description(self, description: Description) -> None:
        self._draft = self._draft.as_described(description)

    @property
    def files_read(self) -> set[Path]:
        """The files that the service reads: its own, and those of its inputs, tables and fences."""
        return {*self._files, *(path for each in make_plan(self.description).values() for path in files_read(each))}

    def input(
        self, source: Input, definition: Definition | Sequence[Definition] | None = None, *, name: str | None = None
    ) -> Flow:
        """Return the flow of an input. With no definition, one is inferred, with the roles that its format knows.

        With a list of definitions, each has a flow under its name, as in ``feed["Flights"]``.
        """
        if not isinstance(source, Input):
            raise Error(f"input() takes an input, such as gs.inputs.File('ais.csv'), not {source!r}.")
        if isinstance(definition, list | tuple):
            definition = CombinedDefinition.of(definition)
        if not isinstance(definition, Definition | None):
            raise Error(f"an input's definition is a gs.Definition, not {definition!r}.")
        with about(f"input {name or source.hint or source.type}"):
            node = build(source, name, {}, definition or source.infer(name=name or source.hint or source.type))
        self._draft = self._draft.with_input(node)
        self._name(node)
        return Flow(self, (Outlet(node),))

    def __getitem__(self, name: str) -> Flow:
        """Return the flow of an input or a step, or with ``name.port`` that of one of its ports."""
        link = Link.parse(name)
        node = self._draft.node(link.name)
        if node.problem:
            raise Error(f"{link.name}: {node.problem}")
        return Flow(self, (Outlet(node, link.port),))

    def remove(self, name: str) -> None:
        """Remove an element with all that reads it, and the steps that fed nothing else, from the next `start`."""
        self._draft = self._draft.without(name)

    def put(
        self,
        name: str,
        element: Element,
        sources: str | Sequence[str] | None = None,
        definition: Definition | None = None,
    ) -> None:
        """Add an element by name, or put it in the place of the one with that name, from the next `start`.

        `sources` names what it reads, and `definition` is for an input; each stays as it was unless
        given. If the element does not fit there, this raises and changes nothing.
        """
        old = self.description.get(name)
        port = element.input_ports[0] if isinstance(element, Step) else IN
        links = dict(old.sources if old else {})
        if sources is not None:
            links[port] = tuple(map(Link.parse, [sources] if isinstance(sources, str) else sources))
        with about(f"{kind_of(element)} {name}"):
            if isinstance(element, Input):
                definition = definition or (old and _chosen_definition(old)) or element.infer(name=name)
            logical = LogicalNode(name, element, links, definition, named=old.named if old else True)
            draft = self._draft.as_described({**self.description, name: logical})
            if problem := draft.node(name).problem:
                raise Error(problem)
        self._draft = draft

    def problems(self) -> dict[str, str]:
        """Return why each element that does not fit in its place does not. `start` refuses such a description."""
        return {name: node.problem for name, node in self._draft.describer.nodes.items() if node.problem}

    def check(self) -> list[str]:
        """Raise for whatever would keep the service from starting, and return warnings. This changes nothing."""
        description = self.description
        return [*warnings_for(make_plan(description)), *unread(description)]

    def plan(
        self,
        *,
        sample: Any = None,
        surge: Surges | Mapping[str, Any] | None = None,
        rate: float | None = None,
        latency: DurationLike | None = None,
        costs: Mapping[str, float] | None = None,
        cores: int | None = None,
    ) -> Capacity:
        """Time the steps on a sample, predict the events a second, and advise. Nothing is sent or written.

        `sample` is a file, a recording, a DataFrame or records, or a dict of those by input. A `surge` over the usual
        `rate` is sized, also for a `latency`. `costs` are the seconds for an event of elements that are not to be run.
        """
        demand = Demand(surge=surge, rate=rate, latency=latency, costs=costs or {}, cores=cores)
        return plan_capacity(self.name, self.description, self.batch_rows, sample, demand)

    def start(self, *, send: bool = False, cluster: Any = None, every: DurationLike | None = None) -> None:
        """Check the whole description, then run it in the background, or else change nothing.

        If the service is running, the description takes over between two batches. Outputs that reach
        another system from a paced replay only show what they would send, unless `send` is set.

        `cluster` runs the steps on Dask: a number of workers, ``"MIN:MAX"``, a scheduler's address, a Dask
        cluster or client, or a `Cluster`. A running service stays on the one that it has.

        With `every`, a service whose inputs end is run now and then at that interval, until `stop`.
        """
        if every is None:
            if cluster is None and self.status == "scheduled":
                cluster = self.started_with["cluster"]
            self._commit(anew=False, send=send, cluster=cluster)
            self._deployment.forget_ended_schedule()
            return
        if any(each.upstream.endless for each in make_plan(self.description).values()):
            raise Error("every: a schedule is for inputs that end, and one of these is live or loops.")
        deployment, chosen = self._deployment, None if cluster is None else Cluster.of(cluster)
        schedule = Schedule(parse_duration(every), chosen, deployment.notify)
        series = Series(deployment, schedule, partial(deployment.run_again, self.batch_rows))
        self._commit(anew=True, send=send, cluster=chosen)
        deployment.follow_schedule(series)

    def run(self, *, send: bool = False, cluster: Any = None) -> pd.DataFrame:
        """Run from the first row or the last checkpoint to the end, and return `stats`. A failure is raised."""
        run = self._commit(anew=True, send=send, cluster=cluster)
        self._deployment.forget_ended_schedule()
        try:
            run.wait(None)
        except KeyboardInterrupt:
            self.stop()
            raise
        if failures := [
            f"{meter.logical.kind} {name}: {meter.error}" for name, meter in run.meters.items() if meter.error
        ]:
            raise Error(failures[0])
        if run.crashed:
            raise (Error if isinstance(run.crashed, Error | OSError) else RuntimeError)(describe(run.crashed))
        for name in (name for name, meter in run.meters.items() if meter.rejected_everything):
            self._deployment.notify(f"{name}: every record was rejected, so files stay partial. See rejects().")
        return reports.stats_frame(run.meters)

    def __repr__(self) -> str:
        lines = [
            f"  {logical.kind:6} {name}" + (f"  <- {', '.join(map(str, logical.links))}" if logical.sources else "")
            for name, logical in self.description.items()
        ]
        return "\n".join([f"Service {self.name} ({self.status})", *lines])

    def _state_place(self) -> StatePlace:
        if self._state is not None:
            return StatePlace(self._state or None, is_chosen=bool(self._state))
        run, folder = self._deployment.run, default_folder(self.name)
        # Once it has the default folder it keeps it, whatever is removed from the service.
        is_live = any(isinstance(each.element, LiveInput) for each in self.description.values())
        had_it = (
            run and run.state.folder and not run.state.is_chosen and (not run.is_over or run.state.folder == folder)
        )
        if run and had_it and is_live:
            return run.state
        return StatePlace(folder if needs_a_folder(self.description) else None)

    def _name(self, node: Node) -> None:
        self._draft, notices = self._draft.with_named(node)
        for notice in notices:
            self._deployment.notify(notice)

    def _attach(self, node: Node) -> None:
        self._draft, notices = self._draft.with_output(node)
        for notice in notices:
            self._deployment.notify(notice)

    def _commit(self, *, anew: bool, send: bool, cluster: Any) -> Run:
        describer, chosen = self._draft.describer, None if cluster is None else Cluster.of(cluster)
        try:
            self._deployment.announce(describer.description)
            return self._deployment.commit(
                self,
                describer,
                anew=anew,
                send=send,
                batch_rows=self.batch_rows,
                state=self._state_place(),
                cluster=chosen,
            )
        finally:
            self._deployment.announce(self.started)


def _chosen_definition(logical: LogicalNode) -> Definition | None:
    """Return an input's definition, unless it only says what a generator's options say."""
    if isinstance(logical.element, GeneratedInput) and logical.definition:
        with contextlib.suppress(Error):
            if (own := logical.element.infer()) and own.holds_same_as(logical.definition):
                return None
    return logical.definition
