"""A service: inputs, steps and outputs under one name."""

import contextlib
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias, final

import pandas as pd

from geostreamz.cluster.options import Cluster
from geostreamz.cluster.worker_pool import Change
from geostreamz.connectors.python.streamz_input import copied_records
from geostreamz.contracts.description import Description, Link, LogicalNode, kind_of
from geostreamz.contracts.durations import DurationLike, parse_duration
from geostreamz.contracts.element import IN, Element
from geostreamz.contracts.input import GeneratedInput, Input
from geostreamz.contracts.pacing import Pacing, Surges
from geostreamz.contracts.step import Step
from geostreamz.events.batch import BATCH_ROWS, Batch
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.locations import Location
from geostreamz.loop_thread import EndedError, result_of
from geostreamz.messages import Error, about, describe, suggest
from geostreamz.resources.actions import Action
from geostreamz.runtime.run import Run, StatePlace, Status
from geostreamz.service.alerts import AlertMethods, alert_rows, alerts_frame, work
from geostreamz.service.capacity.planning import plan_capacity
from geostreamz.service.capacity.result import Capacity, Demand
from geostreamz.service.deployment import Deployment, StartRequest
from geostreamz.service.files.loading import read_service_file
from geostreamz.service.files.python_code import service_to_python
from geostreamz.service.files.saving import write_service_file
from geostreamz.service.flow import BaseFlow
from geostreamz.service.inspect import reports
from geostreamz.service.model.advice import unchecked, unread, warnings_for
from geostreamz.service.model.building import build
from geostreamz.service.model.draft import Draft
from geostreamz.service.model.lineage import Node, Outlet
from geostreamz.service.model.planner import files_read, make_plan
from geostreamz.service.resending import resend
from geostreamz.service.state_folders import default_folder, default_place
from geostreamz.service.watch import Watch

State: TypeAlias = str | PathLike[str] | Literal[False] | None


@final
class Flow(BaseFlow):
    """A stream of events of one definition, on their way through a service.

    A flow is an immutable value. Each step returns a new flow, checked at once, and nothing runs
    until a flow has an output or a widget and the service is started. Every step takes `name`,
    which keeps its state across edits above it; the options are those of its class in `gs.steps`.
    """

    _service: "Service"

    @property
    def service(self) -> "Service":
        """The service that it was built for."""
        return self._service


class Service(AlertMethods):
    """The description of a service, and the handle on whatever runs under its name.

    Making a `Service` begins a new description. What is running under that name goes on, until
    `start` swaps the new description in. The description is its own, and is edited from one thread at a time.
    All that runs is shared by the services of its name, and any thread may read or control it.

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

    @classmethod
    def from_streamz(
        cls, stream: Any, name: str = "pipeline", *, batch_rows: int = BATCH_ROWS, state: State = None
    ) -> "Service":
        """Return a service that does what a streamz pipeline does, as far as a stream or each of a list of them.

        Its elements have the names of the nodes. Each first `define` is a ``push`` input, which `put` replaces with a
        connector. A `map` or a `filter` is an `apply` step. The pipeline is not touched, and its state stays with it.
        """
        from geostreamz.service.pipelines.conversion import describe_streams  # streamz is slow to import

        with about("from_streamz"):
            description, notices = describe_streams(stream if isinstance(stream, list | tuple) else [stream])
            draft = Draft().as_described(description, connect=True)
            for element, node in draft.describer.nodes.items():
                if node.problem:
                    raise Error(f"{element}: {node.problem}")
        service = cls(name, batch_rows=batch_rows, state=state)
        service._draft = draft
        for notice in notices:
            service._deployment.notify(notice)
        return service

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write a service file, with in-memory fences and tables, and a notebook's functions, in files beside it.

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
        self._deployment.reset(folder, self.description)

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
        return {*self._files, *(path for node in make_plan(self.description).values() for path in files_read(node))}

    @property
    def started(self) -> Description:
        """The elements as the last `start` or `run` under this name found them."""
        return self._deployment.started.describer.description

    @property
    def sending(self) -> bool:
        """Whether the last `start` or `run` under this name was given `send`."""
        return self._deployment.started.send

    @property
    def started_with(self) -> dict[str, Any]:
        """The `cluster` and `every` of the last `start` or `run` under this name, as keywords for `start`."""
        scheduled = self._deployment.scheduled
        return dict(scheduled.schedule.given) if scheduled else {"every": None, "cluster": self._deployment.cluster}

    @property
    def error(self) -> str | None:
        """Why it is failing, why the last scheduled run failed, or else what ended the run if no one element did."""
        run, scheduled = self._deployment.run, self._deployment.scheduled
        if scheduled and scheduled.failure:
            return scheduled.failure
        if run and not run.is_over and (failed := run.failed_steps):
            return f"the step {failed[0]} has failed. Start the service again to go on from its last good state."
        return describe(run.crashed) if run and run.crashed else None

    @property
    def status(self) -> Status:
        """One of new, running, paused, failing, finished, stopped, failed and scheduled."""
        run, scheduled = self._deployment.run, self._deployment.scheduled
        status = run.status if run else "new"
        if run and status == "running" and run.failed_steps:
            return "failing"
        if scheduled is None or status in ("running", "paused"):
            return status
        return "scheduled" if scheduled.is_on else "stopped" if status == "finished" else status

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
            definition = definition or source.infer(name=name or source.hint or source.type)
            node = build(source.settled(definition) if definition else source, name, {}, definition)
        self._include(node)
        return Flow(self, (Outlet(node),))

    def __getitem__(self, name: str) -> Flow:
        """Return the flow of an input or a step, or with ``name.port`` that of one of its ports."""
        link = Link.parse(name)
        if self._draft.node(link.name).waits:
            draft = self._draft.as_described(self.description, connect=True)
            for above in (above for above in draft.node(link.name).lineage() if above.problem):
                raise Error(f"{above.name}: {above.problem}")
            self._draft = draft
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
            draft = self._draft.as_described({**self.description, name: logical}, connect=True)
            if problem := draft.node(name).problem:
                raise Error(problem)
        self._draft = draft

    def problems(self) -> dict[str, str]:
        """Return why each element that does not fit in its place does not. `start` refuses such a description."""
        nodes = self._draft.describer.nodes.items()
        return {name: node.problem for name, node in nodes if node.problem and not node.waits}

    def check(self) -> list[str]:
        """Raise for whatever would keep the service from starting, and return warnings. This changes nothing."""
        description = self.description
        plan = make_plan(description)
        return [*warnings_for(plan), *unchecked(description, plan), *unread(description)]

    def resets(self) -> list[str]:
        """Return which running steps would lose their state at the next `start`, and why. This changes nothing."""
        return self._deployment.resets(self._request(self.sending, None))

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
        if every is not None and any(node.upstream.endless for node in make_plan(self.description).values()):
            raise Error("every: a schedule is for inputs that end, and one of these is live or loops.")
        if every is None and cluster is None and self.status == "scheduled":
            cluster = self.started_with["cluster"]
        interval = None if every is None else parse_duration(every)
        self._deployment.start(self._request(send, cluster), anew=every is not None, every=interval)

    def run(self, *, send: bool = False, cluster: Any = None) -> pd.DataFrame:
        """Run from the first row or the last checkpoint to the end, and return `stats`. A failure is raised."""
        run = self._deployment.start(self._request(send, cluster), anew=True)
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

    def stop(self, *, drain: bool = True) -> None:
        """Stop the inputs, and close the outputs. Rows on their way get through first, if `drain` is set."""
        self._deployment.stop(drain=drain)

    def pause(self) -> None:
        """Hold the inputs. Time while they are held does not count as silence, and fence edits still apply."""
        self._deployment.control(lambda run: run.call(run.dataflow.pause, True))

    def resume(self) -> None:
        """Let the inputs go on after `pause`."""
        self._deployment.control(lambda run: run.call(run.dataflow.pause, False))

    def set_speed(self, speed: float | None) -> None:
        """Replay the files and frames that have times at `speed`, or at full speed, until the next `start`."""
        if speed is not None and not (isinstance(speed, int | float) and 0 < speed < math.inf):
            raise Error(f"speed should be a number above 0, or None for full speed, not {speed!r}.")
        self._deployment.control(lambda run: run.call(run.dataflow.set_speed, speed, exclusive=False))

    def push(self, name: str, records: Any) -> None:
        """Hand a running live input a dict, a list of them, a DataFrame or an Arrow table.

        This waits for room and, with a state folder, until they are on the disk.
        """
        source, records = self._active_run().dataflow.live_source(name), copied_records(records)
        if (taken := source.offer(records)) < len(records):
            raise Error(f"the input {name} stopped after it had taken {taken:,} of {len(records):,} records.")
        with about(f"input {name}"):
            result_of(source.kept())

    def resend(self, element: str, records: Any = None) -> int:
        """Have a running element try its rejects again, or mended `records` in their place. Return how many."""
        with contextlib.suppress(EndedError):
            return resend(self._active_run(), element, records)
        raise Error(f"the service {self.name} has ended.")

    def set_rate(self, name: str, rate: float | None, *, blocksize: int | None = None) -> None:
        """Have a running generator make `rate` events a second, or with None all it can, until the next `start`."""
        elements = self.started or self._draft.description
        generators = [key for key, logical in elements.items() if isinstance(logical.element, GeneratedInput)]
        if name not in generators:
            raise Error(f"there is no generator {name!r}. {suggest(name, generators)}")
        checked = Pacing(rate=rate, blocksize=1 if blocksize is None else blocksize)
        pace = checked.rate, blocksize and checked.blocksize
        self._deployment.control(lambda run: run.call(run.dataflow.set_rate, name, *pace, exclusive=False))

    def flush(self) -> None:
        """Wait until all that live inputs have received so far, and every fence edit, has reached the outputs."""
        self._deployment.control(lambda run: run.call(run.dataflow.flush))

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the run to end, for at most `timeout` seconds, and tell whether it has."""
        if (scheduled := self._deployment.scheduled) and scheduled.is_on:
            scheduled.join(threading.TIMEOUT_MAX if timeout is None else timeout)  # or Ctrl-C might not end it
            return not scheduled.is_alive()
        run = self._deployment.run
        return run.wait(timeout) if run else True

    def stats(self) -> pd.DataFrame:
        """Return each element's counts, its `rate` in events a second, and the `seconds` that it has spent.

        For each, `in` equals `accepted` + `filtered` + `late` + `rejected`.
        """
        return reports.stats_frame(self._deployment.meters)

    def rejects(self, element: str | None = None, *, last: int | None = None, with_time: bool = False) -> pd.DataFrame:
        """Return the rejects of one element or of all, each with its reason and its record.

        With `last`, only that many of each element's newest.
        """
        return reports.rejects_frame(self._deployment.meters, element, last, with_time)

    def latest(self, element: str, port: str | None = None) -> pd.DataFrame:
        """Return the newest 50 rows that have left an element, or one of its ports. ``in`` gives those that came."""
        return reports.latest_frame(self._deployment.meters, element, port)

    def held(self, step: str) -> Batch:
        """Return the rows of `Flow.current` as a batch, for whichever step ran under this name."""
        return self._deployment.held(step)

    def alerts(self, *, last: int | None = None) -> pd.DataFrame:
        """Return the incidents that are open or have ended lately. The newest that are not acknowledged come first."""
        return alerts_frame(alert_rows(self._deployment, last))

    def links(self) -> pd.DataFrame:
        """Return each running link: its `source`, `port` and `target`, and the `rows` that it has carried."""
        run = self._deployment.run
        return reports.links_frame(run.plan if run else {}, self._deployment.meters)

    def received(self, name: str) -> list[Any]:
        """Return the newest records of a live input as they came, 1,000 at most, to infer a definition from."""
        return reports.received(self._deployment.meters, name)

    def withheld(self) -> pd.DataFrame:
        """Return the newest of what outputs would have sent, had the service been started with `send`."""
        rows = [(name, text) for name, meter in self._deployment.meters.items() for text in meter.withheld.copy()]
        return pd.DataFrame(rows, columns=["element", "message"], dtype="string")

    def workers(self) -> list[str]:
        """Return the addresses of the workers that it runs on now. There are none without a cluster."""
        dask_workers = self._deployment.dask_workers
        return list(dask_workers.pool.workers) if dask_workers and self._deployment.active_run else []

    def scaling(self) -> pd.DataFrame:
        """Return each change in the number of workers: its `time`, how many `before` and `after`, and the `reason`."""
        dask_workers = self._deployment.dask_workers
        return pd.DataFrame(
            list(dask_workers.pool.changes.copy()) if dask_workers else [], columns=list(Change._fields)
        )

    def notices(self) -> list[str]:
        """Return what the service has told the user, oldest first."""
        return list(self._deployment.notices.copy())

    def watch(
        self,
        name: str,
        on_batch: Callable[[Batch], None],
        *,
        on_restart: Callable[[], None] | None = None,
        all_removals: bool = False,
    ) -> Watch:
        """Like `Flow.watch`, for whichever element has this name at each `start`."""
        return self._deployment.watch(Watch(on_batch, on_restart, *Link.parse(name), all_removals))

    def follow(self, on_start: Callable[[Description], None], *, on_restart: Callable[[], None] | None = None) -> Watch:
        """Be told of each `start` or `run` under this name, in time to `watch` its elements from their first row.

        `on_start` is called twice, in the thread that starts: with the description that is about to
        run, and then with `started`, which is the old one if the start failed.
        """
        return self._deployment.watch(Watch(on_restart=on_restart, on_start=on_start))

    def __repr__(self) -> str:
        lines = [
            f"  {logical.kind:6} {name}" + (f"  <- {', '.join(map(str, logical.links))}" if logical.sources else "")
            for name, logical in self.description.items()
        ]
        return "\n".join([f"Service {self.name} ({self.status})", *lines])

    def _work(self, action: Action) -> None:
        work(self._deployment, action)

    def _state_place(self) -> StatePlace:
        if self._state is not None:
            return StatePlace(self._state or None, is_chosen=bool(self._state))
        return default_place(self.name, self.description, self._deployment.run)

    def _include(self, node: Node) -> None:
        self._draft, notices = self._draft.with_node(node)
        for notice in notices:
            self._deployment.notify(notice)

    def _request(self, send: bool, cluster: Any) -> StartRequest:
        chosen = None if cluster is None else Cluster.of(cluster)
        return StartRequest(self, self._draft.describer, send, self.batch_rows, self._state_place(), chosen)

    def _active_run(self) -> Run:
        if (run := self._deployment.active_run) is None:
            raise Error(f"the service {self.name} is not running. Start it first.")
        return run


def _chosen_definition(logical: LogicalNode) -> Definition | None:
    """Return an input's definition, unless it only says what a generator's options say."""
    if isinstance(logical.element, GeneratedInput) and logical.definition:
        with contextlib.suppress(Error):
            if (own := logical.element.infer()) and own.holds_same_as(logical.definition):
                return None
    return logical.definition
