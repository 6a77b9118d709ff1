"""What runs under a service's name: its run, its schedule and its watches."""

import atexit
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar

from geostreamz.cluster.dask_workers import DaskWorkers, check_sendable
from geostreamz.cluster.options import Cluster
from geostreamz.cluster.schedule import Schedule
from geostreamz.contracts.description import Description
from geostreamz.events.batch import Batch
from geostreamz.loop_thread import EndedError
from geostreamz.messages import Error, notify, suggest
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import Plan
from geostreamz.runtime.reconfigure.reused_tasks import ReusedTasks
from geostreamz.runtime.run import Run, StatePlace
from geostreamz.runtime.tasks.step import holds_nothing
from geostreamz.service.model.advice import warnings_for
from geostreamz.service.model.earlier_plan import earlier_plan
from geostreamz.service.model.lineage import Describer, Node
from geostreamz.service.model.planner import make_plan, open_operators
from geostreamz.service.scheduled_runs import ScheduledRuns
from geostreamz.service.watch import Watch, WatchedPlan
from geostreamz.storage.folder import clear, has_state

_KEPT_NOTICES = 1_000


@dataclass(frozen=True)
class StartRequest:
    """A description to run, with the settings that `Service.start` or `Service.run` gave it."""

    author: object = None
    """The service that it is from."""
    describer: Describer = field(default_factory=Describer)
    send: bool = False
    batch_rows: int = 1
    state: StatePlace = field(default_factory=lambda: StatePlace(None))
    cluster: Cluster | None = None


class Deployment:
    """The running side of a service. There is one for each name, however often the service's cell is run.

    Any thread may read it. The thread that starts a run or changes the watches holds its lock.
    """

    by_name: ClassVar[dict[str, "Deployment"]] = {}
    """Every deployment of this process. Copy it before going over it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.newest: Any = None
        """The newest `Service` of this name, which a deployment only keeps."""
        self.run: Run | None = None
        self.started = StartRequest()
        """The last request that succeeded."""
        self.scheduled: ScheduledRuns | None = None
        self.dask_workers: DaskWorkers | None = None
        """The cluster of the present or the last run."""
        self.notices: deque[str] = deque(maxlen=_KEPT_NOTICES)
        self.watches: list[Watch] = []
        self._starting: Run | None = None  # its rows may flow, and make someone stop it, before it is `run`
        self._folders_told: set[Path] = set()
        self._lock = threading.RLock()

    @classmethod
    def named(cls, name: str) -> "Deployment":
        """Return the deployment of this name."""
        return cls.by_name.setdefault(name, cls(name))

    @classmethod
    def forget(cls, name: str) -> None:
        """Let go of a name under which nothing runs."""
        cls.by_name.pop(name, None)

    @classmethod
    def stop_all(cls) -> None:
        """Stop every service, so that files are closed whole."""
        for deployment in list(cls.by_name.values()):
            deployment.stop(drain=True)

    @property
    def meters(self) -> Mapping[str, Meter]:
        """The meters of the present or the last run."""
        return self.run.meters if self.run else {}

    @property
    def active_run(self) -> Run | None:
        """The run, unless it is over."""
        return run if (run := self.run) and not run.is_over else None

    @property
    def cluster(self) -> Cluster | None:
        """The cluster options of the present or the last run."""
        return dask_workers.pool.options if (dask_workers := self.dask_workers) else None

    def notify(self, text: str) -> None:
        """Tell the user, and keep the notice for widgets."""
        self.notices.append(text)
        notify(text, self.name)

    def start(self, request: StartRequest, *, anew: bool, every: timedelta | None = None) -> Run:
        """Check a description whole, then run it, or else change nothing. With `every`, go on running it."""
        schedule = Schedule(every, request.cluster, self.notify) if every else None
        try:  # the lock is not held yet, so those who follow the service may add watches
            self._tell_watches(lambda watch: watch.on_start(request.describer.description))
            run = self._commit(request, anew=anew)
        finally:
            self._tell_watches(lambda watch: watch.on_start(self.started.describer.description))
        if schedule:
            if self.scheduled:
                self.scheduled.end()
            self.scheduled = ScheduledRuns(self.name, schedule, self._run_again, self._last_run, self.notify)
            self.scheduled.start()
        elif self.scheduled and not self.scheduled.is_on:
            self.scheduled = None  # a schedule that was stopped says nothing of this run
        return run

    def stop(self, *, drain: bool) -> None:
        """End the schedule and the run."""
        if self.scheduled:
            self.scheduled.end()
        starting = self._starting
        if run := starting if starting and starting.plan else self.run:
            run.stop(drain=drain)

    def control(self, command: Callable[[Run], object]) -> bool:
        """Give the run a command, and tell whether there was one that could take it."""
        with contextlib.suppress(EndedError):
            if run := self.run:
                command(run)
                return True
        return False

    def reset(self, folder: Path | None, description: Description) -> None:
        """Forget the state that is kept in memory and in `folder`. If `description` was running, it begins again."""
        with self._lock:
            active = self.active_run
            if run := self.run:
                run.stop(drain=True)
                run.backend.left_in_memory = ()
                if waiting := sum(meter.queued for meter in run.meters.values() if meter.logical.kind == "output"):
                    self.notify(f"the reset gives up the rows that waited for its outputs: {waiting:,}.")
            for kept in filter(None, {folder, active.state.folder if active else None}):
                clear(kept, self.name)
            if active and description is self.started.describer.description:
                self._run_again(self.cluster)

    def watch(self, watch: Watch) -> Watch:
        """Add a watch, and have its flow run if the service is running."""
        watch.on_close = self._unwatch
        with self._lock:
            self.watches.append(watch)
            try:
                self._replan_for_watches()
            except BaseException:
                self.watches.remove(watch)
                raise
        return watch

    def current(self, node: Node, author: object) -> Batch:
        """Return what the step that runs as `node` holds open."""
        with self._lock:
            run, committed = self.run, self.started.describer
            name = next((watch.known_as[node] for watch in self.watches if node in watch.known_as), None)
            probe = Watch(target=node, author=author)
            name = name or probe.add_to(Describer(committed.description), committed, self.started.author)
        if run is None or name is None or name not in run.plan:
            raise Error(f"{node.name} has not run. Give its flow an output or a widget, and start the service.")
        return self.held(name)

    def held(self, name: str, *, closed_too: bool = False) -> Batch:
        """Return what the step of this name holds open, and perhaps what has closed lately."""
        if (run := self.run) is None or name not in run.plan:
            raise Error(f"no step {name!r} has run. {suggest(name, run.plan if run else ())}")
        if run.plan[name].operator is None:
            raise holds_nothing(name)
        with contextlib.suppress(EndedError):
            return run.call(run.dataflow.current, name, closed_too, exclusive=False)
        return run.dataflow.tasks.steps[name].current(closed_too)

    def resets(self, request: StartRequest) -> list[str]:
        """Return what a start of this would say of the running steps whose state it discards."""
        plan = make_plan(request.describer.description, send=request.send, connect=True)
        with self._lock:
            run, whole = self.active_run, self._watched(plan, request).plan
            return list(ReusedTasks(run.dataflow.tasks, whole, restart_ended=True).resets().values()) if run else []

    def _commit(self, request: StartRequest, *, anew: bool) -> Run:
        with self._lock:
            state, cluster = request.state, request.cluster
            watched = self._watched(make_plan(request.describer.description, send=request.send, connect=True), request)
            if anew and not watched.plan:
                raise Error("there is nothing to run: no flow has an output. Add one with flow.output(...).")
            open_operators(watched.plan)
            for warning in warnings_for(watched.plan):
                self.notify(warning)
            edited = None if anew else self.active_run
            has_failed = bool(edited and edited.failed_steps)  # so it must go back to its last good state
            goes_on = edited is not None and not has_failed and _keeps_folder(edited.state, state)
            running_on = self.cluster if goes_on or has_failed else None
            if goes_on and cluster and cluster != running_on:
                raise Error("a running service keeps its cluster. Stop it first; with a state folder it then goes on.")
            if cluster := cluster or running_on:
                check_sendable(watched.plan)
            if self.run and not goes_on:
                self.run.stop(drain=True)
            if state.folder and not state.is_chosen and state.folder not in self._folders_told:
                self._folders_told.add(state.folder)
                self.notify(
                    f"the service keeps its state in {state.folder}, and each start goes on from there. "
                    "reset() begins afresh, and state=False keeps no folder."
                )
            if not self.control(lambda run: run.swap(watched.plan, watched.taps, state, restart_ended=True)):
                self._begin(watched, replace(request, cluster=cluster))
            self.started = request
            watched.name_watches()
            return self._last_run()[0]

    def _begin(self, watched: WatchedPlan, request: StartRequest) -> None:
        if self.run:
            self.run.wait(None)
        self._tell_watches(lambda watch: watch.on_restart and watch.on_restart())
        state = request.state
        stopped = (
            self.run.backend.left_in_memory if self.run and not state.is_chosen else ()
        )  # a new named folder is empty
        dask_workers = DaskWorkers(request.cluster, self.notify) if request.cluster else None
        try:
            run = Run(self.name, request.batch_rows, self.notify, state, dask_workers, stopped, earlier_plan)
        except BaseException:
            if dask_workers:
                dask_workers.close()
            raise
        try:
            self._starting = run
            run.swap(watched.plan, watched.taps, restart_ended=True)
            self.run, self.dask_workers = run, dask_workers
        except BaseException:
            run.stop(drain=False)
            raise
        finally:
            self._starting = None

    def _run_again(self, cluster: Cluster | None) -> None:
        with self._lock:
            self._commit(replace(self.started, state=self._last_run()[0].state, cluster=cluster), anew=True)

    def _last_run(self) -> tuple[Run, DaskWorkers | None]:
        assert self.run is not None
        return self.run, self.dask_workers

    def _tell_watches(self, tell: Callable[[Watch], object]) -> None:
        for watch in self.watches.copy():
            with contextlib.suppress(Exception):  # a fault in a widget must not keep a service from starting
                tell(watch)

    def _unwatch(self, watch: Watch) -> None:
        with self._lock:
            if watch in self.watches:
                self.watches.remove(watch)
                self._replan_for_watches()

    def _replan_for_watches(self) -> None:
        if run := self.active_run:
            watched = self._watched(run.plan, self.started)
            if watched.plan != run.plan or not run.tap(watched.taps):
                open_operators(watched.plan, skip=run.plan)
                self.control(lambda run: run.swap(watched.plan, watched.taps, None, restart_ended=False))
            watched.name_watches()

    def _watched(self, plan: Plan, request: StartRequest) -> WatchedPlan:
        return WatchedPlan(plan, request.describer, request.author, self.watches, self.notify)


def _keeps_folder(now: StatePlace, wanted: StatePlace) -> bool:
    """Tell whether a run can go on in the state folder that is wanted: its own, or a first and empty default one."""
    is_first = not now.folder and not wanted.is_chosen and wanted.folder and not has_state(wanted.folder)
    return now.folder == wanted.folder or bool(is_first)


atexit.register(Deployment.stop_all)
