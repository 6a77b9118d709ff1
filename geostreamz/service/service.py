"""A service: inputs, steps and outputs under one name."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from geostreamz.cluster.crew import Change
from geostreamz.cluster.options import Cluster
from geostreamz.cluster.schedule import Schedule
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.several import Several
from geostreamz.graph.description import Description, Link, Placed, kind_of
from geostreamz.graph.durations import DurationLike, parse_duration
from geostreamz.graph.element import IN, Element
from geostreamz.graph.input import Input, MadeInput
from geostreamz.graph.pacing import Pacing, Surges
from geostreamz.graph.step import Step
from geostreamz.inputs.streamz import copied_records
from geostreamz.locations import Location
from geostreamz.messages import Error, about, describe, suggest
from geostreamz.runtime.loop_thread import EndedError
from geostreamz.runtime.run import Run, Status
from geostreamz.service import reports
from geostreamz.service.advice import unread, warnings_for
from geostreamz.service.building import build
from geostreamz.service.capacity.planning import plan_capacity
from geostreamz.service.capacity.result import Capacity, Demand
from geostreamz.service.deployment import Deployment
from geostreamz.service.draft import Draft
from geostreamz.service.flow import Flow
from geostreamz.service.lineage import Node, Outlet
from geostreamz.service.loading import read_service_file
from geostreamz.service.planner import files_read, make_plan
from geostreamz.service.python_code import service_to_python
from geostreamz.service.resending import resend
from geostreamz.service.saving import write_service_file
from geostreamz.service.series import Series
from geostreamz.service.watch import Watch

BATCH_ROWS = 50_000  # a batch costs about as much as 5,000 rows do, whatever its size


class Service:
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

    def __init__(self, name: str, *, batch_rows: int = BATCH_ROWS, state: str | PathLike[str] | None = None) -> None:
        """`batch_rows` is the most rows that an input hands on at once. It never changes the results.

        With a `state` folder, each start goes on where the last run stopped or died.
        """
        if not isinstance(name, str) or not name.strip():
            raise Error(f"a service needs a name, such as gs.Service('harbor'), not {name!r}.")
        if not isinstance(batch_rows, int) or batch_rows < 1:
            raise Error(f"batch_rows should be a whole number from 1, not {batch_rows!r}.")
        self.name, self.batch_rows = name, batch_rows
        self.state = None if state is None else Location.of(state).path.resolve()
        self._draft = Draft()
        self._files: tuple[Path, ...] = ()
        self._deployment = Deployment.named(name)
        self._deployment.newest = self

    @classmethod
    def load(
        cls, path: str | PathLike[str], *, batch_rows: int = BATCH_ROWS, state: str | PathLike[str] | None = None
    ) -> "Service":
        """Read a service file. This runs no code of the file's, and opens no connection."""
        name, nodes = read_service_file(Path(path))
        service = cls(name, batch_rows=batch_rows, state=state)
        service._files = (Path(path).absolute(),)
        service._draft = Draft.of_nodes(nodes)
        return service

    def save(self, path: str | PathLike[str]) -> None:
        """Write a service file, with in-memory fences and tables in files beside it."""
        write_service_file(Path(path), self.name, self.description)

    def to_python(self) -> str:
        """Return a script that builds this service and runs it."""
        return service_to_python(self.name, self.description)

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
    def started(self) -> Description:
        """The elements as the last `start` or `run` under this name found them."""
        return self._deployment.committed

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
            definition = Several.of(definition)
        if not isinstance(definition, Definition | None):
            raise Error(f"an input's definition is a gs.Definition, not {definition!r}.")
        with about(f"input {name or source.hint or source.type}"):
            node = build(source, name, {}, definition or source.infer(name=name or source.hint or source.type))
        self._draft = self._draft.with_input(node)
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
            placed = Placed(name, element, links, definition, named=old.named if old else True)
            draft = self._draft.as_described({**self.description, name: placed})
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
            self._commit(anew=False, send=send, cluster=cluster)
            return
        if any(each.supply.endless for each in make_plan(self.description).values()):
            raise Error("every: a schedule is for inputs that end, and one of these is live or loops.")
        deployment, chosen = self._deployment, None if cluster is None else Cluster.of(cluster)
        schedule = Schedule(parse_duration(every), chosen, deployment.notify)
        series = Series(deployment, schedule, partial(deployment.run_again, self.batch_rows))
        self._commit(anew=True, send=send, cluster=chosen)
        deployment.follow_schedule(series)

    def run(self, *, send: bool = False, cluster: Any = None) -> pd.DataFrame:
        """Run from the first row or the last checkpoint to the end, and return `stats`. A failure is raised."""
        run = self._commit(anew=True, send=send, cluster=cluster)
        try:
            run.wait(None)
        except KeyboardInterrupt:
            self.stop()
            raise
        if failures := [
            f"{meter.placed.kind} {name}: {meter.error}" for name, meter in run.meters.items() if meter.error
        ]:
            raise Error(failures[0])
        if run.crashed:
            raise (Error if isinstance(run.crashed, Error | OSError) else RuntimeError)(describe(run.crashed))
        for name in (name for name, meter in run.meters.items() if meter.rejected_everything):
            self._deployment.notify(f"{name}: every record was rejected, so files stay partial. See rejects().")
        return reports.stats_frame(run.meters)

    def stop(self, *, drain: bool = True) -> None:
        """Stop the inputs, and close the outputs. Rows on their way get through first, if `drain` is set."""
        self._deployment.stop(drain=drain)

    def pause(self) -> None:
        """Hold the inputs. Time while they are held does not count as silence, and fence edits still apply."""
        with self._running() as run:
            if run:
                run.pause(True)

    def resume(self) -> None:
        """Let the inputs go on after `pause`."""
        with self._running() as run:
            if run:
                run.pause(False)

    def set_speed(self, speed: float | None) -> None:
        """Replay the files and frames that have times at `speed`, or at full speed, until the next `start`."""
        if speed is not None and not (isinstance(speed, int | float) and 0 < speed < math.inf):
            raise Error(f"speed should be a number above 0, or None for full speed, not {speed!r}.")
        with self._running() as run:
            if run:
                run.set_speed(speed)

    def push(self, name: str, records: Any) -> None:
        """Hand a running live input a dict, a list of them, a DataFrame or an Arrow table.

        This waits for room and, with a state folder, until they are on the disk.
        """
        feed, records = self._active_run().live_feed(name), copied_records(records)
        if (taken := feed.offer(records)) < len(records):
            raise Error(f"the input {name} stopped after it had taken {taken:,} of {len(records):,} records.")
        with about(f"input {name}"):
            feed.kept().result()

    def resend(self, element: str, records: Any = None) -> int:
        """Have a running element try its rejects again, or mended `records` in their place. Return how many."""
        with contextlib.suppress(EndedError):
            return resend(self._active_run(), element, records)
        raise Error(f"the service {self.name} has ended.")

    def set_rate(self, name: str, rate: float | None, *, blocksize: int | None = None) -> None:
        """Have a running generator make `rate` events a second, or with None all it can, until the next `start`."""
        elements = self.started or self.description
        generators = [each for each, placed in elements.items() if isinstance(placed.element, MadeInput)]
        if name not in generators:
            raise Error(f"there is no generator {name!r}. {suggest(name, generators)}".strip())
        checked = Pacing(rate=rate, blocksize=1 if blocksize is None else blocksize)
        with self._running() as run:
            if run:
                run.set_rate(name, checked.rate, blocksize and checked.blocksize)

    def flush(self) -> None:
        """Wait until all that live inputs have received so far, and every fence edit, has reached the outputs."""
        with self._running() as run:
            if run:
                run.flush()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the run to end, for at most `timeout` seconds, and tell whether it has."""
        if (series := self._deployment.series) and series.is_on:
            series.join(timeout)
            return not series.is_alive()
        run = self._deployment.run
        return run.wait(timeout) if run else True

    @property
    def sending(self) -> bool:
        """Whether the last `start` or `run` under this name was given `send`."""
        return self._deployment.sending

    @property
    def status(self) -> Status:
        """One of ``new``, ``running``, ``paused``, ``finished``, ``stopped``, ``failed`` and ``scheduled``."""
        run, series = self._deployment.run, self._deployment.series
        status = run.status if run else "new"
        return "scheduled" if series and series.is_on and status not in ("running", "paused") else status

    def stats(self) -> pd.DataFrame:
        """Return each element's counts, its `rate` in events a second, and the `seconds` that it has spent.

        For each, `in` equals `accepted` + `filtered` + `late` + `rejected`.
        """
        return reports.stats_frame(self._deployment.meters)

    def rejects(self, element: str | None = None, *, last: int | None = None) -> pd.DataFrame:
        """Return the rejects of one element or of all, each with its reason and its record.

        With `last`, only that many of each element's newest.
        """
        return reports.rejects_frame(self._deployment.meters, element, last)

    def latest(self, element: str, port: str | None = None) -> pd.DataFrame:
        """Return the newest 50 rows that have left an element, or one of its ports. ``in`` gives those that came."""
        return reports.latest_frame(self._deployment.meters, element, port)

    def links(self) -> pd.DataFrame:
        """Return each running link: its `source`, `port` and `target`, and the `rows` that it has carried."""
        run = self._deployment.run
        return reports.links_frame(run.plan if run else {}, self._deployment.meters)

    def received(self, name: str) -> list[Any]:
        """Return the newest records of a live input as they came, 1,000 at most, to infer a definition from."""
        return reports.received(self._deployment.meters, name)

    def withheld(self) -> pd.DataFrame:
        """Return the newest of what outputs would have sent, had the service been started with `send`."""
        return reports.withheld_frame(self._deployment.meters)

    def workers(self) -> list[str]:
        """Return the addresses of the workers that it runs on now. There are none without a cluster."""
        run, placing = self._deployment.run, self._deployment.placing
        return list(placing.crew.workers) if run and placing and not run.is_over else []

    def scaling(self) -> pd.DataFrame:
        """Return each change in the number of workers: its `time`, how many `before` and `after`, and the `reason`."""
        placing = self._deployment.placing
        return pd.DataFrame(list(placing.crew.changes.copy()) if placing else [], columns=list(Change._fields))

    def notices(self) -> list[str]:
        """Return what the service has told the user, oldest first."""
        return list(self._deployment.notices.copy())

    def watch(
        self, name: str, on_batch: Callable[[Batch], None], *, on_restart: Callable[[], None] | None = None
    ) -> Watch:
        """Like `Flow.watch`, for whichever element has this name at each `start`."""
        link, deployment = Link.parse(name), self._deployment
        return deployment.watch(
            Watch(on_batch, on_restart, link.port, None, self, deployment.unwatch, wanted=link.name)
        )

    def follow(self, on_start: Callable[[Description], None], *, on_restart: Callable[[], None] | None = None) -> Watch:
        """Hear of each `start` or `run` under this name, in time to `watch` its elements from their first row.

        `on_start` is called twice, in the thread that starts: with the description that is about to
        run, and then with `started`, which is the old one if the start failed.
        """
        deployment = self._deployment
        return deployment.watch(
            Watch(lambda batch: None, on_restart, None, None, self, deployment.unwatch, on_start=on_start)
        )

    def __repr__(self) -> str:
        lines = [
            f"  {placed.kind:6} {name}" + (f"  <- {', '.join(map(str, placed.links))}" if placed.sources else "")
            for name, placed in self.description.items()
        ]
        return "\n".join([f"Service {self.name} ({self.status})", *lines])

    def _active_run(self) -> Run:
        run = self._deployment.run
        if run is None or run.is_over:
            raise Error(f"the service {self.name} is not running. Start it first.")
        return run

    def _attach(self, node: Node) -> None:
        self._draft, notices = self._draft.with_output(node)
        for notice in notices:
            self._deployment.notify(notice)

    def _commit(self, *, anew: bool, send: bool, cluster: Any) -> Run:
        describer, chosen = self._draft.describer, None if cluster is None else Cluster.of(cluster)
        try:
            self._deployment.announce(describer.description)
            return self._deployment.commit(
                self, describer, anew=anew, send=send, batch_rows=self.batch_rows, state=self.state, cluster=chosen
            )
        finally:
            self._deployment.announce(self.started)

    @contextlib.contextmanager
    def _running(self) -> Iterator[Run | None]:
        with contextlib.suppress(EndedError):
            yield self._deployment.run


def _chosen_definition(placed: Placed) -> Definition | None:
    """Return an input's definition, unless it only says what a generator's options say."""
    if isinstance(placed.element, MadeInput) and placed.definition:
        with contextlib.suppress(Error):
            if (own := placed.element.infer()) and own.holds_same_as(placed.definition):
                return None
    return placed.definition
