"""What stands behind a service's name: the version that runs, and who watches it."""

import atexit
import contextlib
import threading
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from geostreamz.cluster.options import Cluster
from geostreamz.cluster.placing import Placing, check_sendable
from geostreamz.contracts.description import Description, upstream_of
from geostreamz.events.batch import Batch
from geostreamz.messages import Error, notify
from geostreamz.runtime.loop_thread import EndedError
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import Plan
from geostreamz.runtime.run import Run, StatePlace
from geostreamz.runtime.tasks.step import holds_nothing
from geostreamz.runtime.ticks import Tap, Taps
from geostreamz.service.model.advice import warnings_for
from geostreamz.service.model.earlier_plan import earlier_plan
from geostreamz.service.model.lineage import Describer, Node
from geostreamz.service.model.planner import make_plan, open_operators
from geostreamz.service.scheduled_runs import Series
from geostreamz.service.watch import Watch
from geostreamz.storage.folder import clear, has_state

_KEPT_NOTICES = 1_000


class Deployment:
    """There is one for each name, however often the cell that makes the service is run."""

    _all: ClassVar[dict[str, "Deployment"]] = {}

    def __init__(self, name: str) -> None:
        self.name = name
        self.newest: Any = None
        """The newest `Service` of this name."""
        self.run: Run | None = None
        self.committed: Description = {}
        self.sending = False
        self.series: Series | None = None
        self.placing: Placing | None = None
        """The cluster of the present or the last run."""
        self.notices: deque[str] = deque(maxlen=_KEPT_NOTICES)
        self._starting: Run | None = None  # its rows may flow, and make someone stop it, before it is `run`
        self._author: object = None
        self._folders_told: set[Path] = set()
        self._describer = Describer({})
        self._watches: list[Watch] = []
        self._lock = threading.RLock()

    @classmethod
    def named(cls, name: str) -> "Deployment":
        """Return the deployment of this name."""
        return cls._all.setdefault(name, cls(name))

    @classmethod
    def by_name(cls) -> dict[str, "Deployment"]:
        """Return every deployment of this process."""
        return cls._all.copy()

    @classmethod
    def forget(cls, name: str) -> None:
        """Let go of a name under which nothing runs."""
        cls._all.pop(name, None)

    @classmethod
    def stop_all(cls) -> None:
        """Stop every service, so that files are closed whole."""
        for deployment in list(cls._all.values()):
            deployment.stop(drain=True)

    @property
    def meters(self) -> Mapping[str, Meter]:
        """The meters of the present or the last run."""
        return self.run.meters if self.run else {}

    def notify(self, text: str) -> None:
        """Tell the user, and keep the notice for widgets."""
        self.notices.append(text)
        notify(text, self.name)

    def commit(
        self,
        author: object,
        describer: Describer,
        *,
        anew: bool,
        send: bool,
        batch_rows: int,
        state: StatePlace,
        cluster: Cluster | None,
    ) -> Run:
        """Check a description whole, then run it, or else change nothing."""
        with self._lock:
            physical = make_plan(describer.description, send=send, connect=True)
            plan, taps, names = self._with_watches(author, describer, physical)
            if anew and not plan:
                raise Error("there is nothing to run: no flow has an output. Add one with flow.output(...).")
            open_operators(plan)
            for warning in warnings_for(plan):
                self.notify(warning)
            goes_on = not anew and self._can_go_on(state)
            is_mended = not anew and self.run and not self.run.is_over and self.run.failed_steps
            running_on = self.placing.pool.options if (goes_on or is_mended) and self.placing else None
            if goes_on and cluster and cluster != running_on:
                raise Error("a running service keeps its cluster. Stop it first; with a state folder it then goes on.")
            if cluster := cluster or running_on:
                check_sendable(plan)
            if self.run and not goes_on:
                self.run.stop(drain=True)
            if state.folder and not state.is_chosen and state.folder not in self._folders_told:
                self._folders_told.add(state.folder)
                self.notify(
                    f"the service keeps its state in {state.folder}, and each start goes on from there. "
                    "reset() begins afresh, and state=False keeps no folder."
                )
            if not self._swap(plan, taps, again=True, state=state):
                self._begin(plan, taps, batch_rows, state, cluster)
            self._author, self._describer, self.committed = author, describer, describer.description
            self.sending = send
            _settle(names)
            assert self.run is not None
            return self.run

    def _can_go_on(self, state: StatePlace) -> bool:
        """Tell whether the run can take an edit. One with a failed step must go back to its last good state."""
        run = self.run
        if run is None or run.is_over or run.failed_steps:
            return False
        is_first_folder = not run.state.folder and not state.is_chosen and state.folder and not has_state(state.folder)
        return run.state.folder == state.folder or bool(is_first_folder)

    def reset(self, folder: Path | None, description: Description, batch_rows: int) -> None:
        """Forget the state that is kept in memory and in `folder`. If `description` was running, it begins again."""
        with self._lock:
            run, placing = self.run, self.placing
            was_running = run is not None and not run.is_over
            if run:
                run.stop(drain=True)
                run.left_in_memory = ()
                if waiting := sum(each.queued for each in run.meters.values() if each.logical.kind == "output"):
                    self.notify(f"the reset gives up the rows that waited for its outputs: {waiting:,}.")
            for each in {folder, run.state.folder if run and was_running else None}:
                if each:
                    clear(each, self.name)
            if was_running and description is self.committed:
                self.run_again(batch_rows, placing.pool.options if placing else None)

    def follow_schedule(self, series: Series) -> None:
        """Have a series take over from the run that has just begun, in place of any other."""
        if self.series:
            self.series.end()
        self.series = series
        series.start()

    def forget_ended_schedule(self) -> None:
        """Have a schedule that was stopped say nothing of the run that has just begun."""
        if self.series and not self.series.is_on:
            self.series = None

    def run_again(self, batch_rows: int, cluster: Cluster | None) -> None:
        """Run what was last committed, from its first row."""
        with self._lock:
            state = self.run.state if self.run else StatePlace(None)
            self.commit(
                self._author,
                self._describer,
                anew=True,
                send=self.sending,
                batch_rows=batch_rows,
                state=state,
                cluster=cluster,
            )

    def stop(self, *, drain: bool) -> None:
        """End the schedule and the run."""
        if self.series:
            self.series.end()
        starting = self._starting
        if run := starting if starting and starting.plan else self.run:
            run.stop(drain=drain)

    def announce(self, description: Description) -> None:
        """Show a description to those who follow the service. The lock is not held, so they may add watches."""
        for watch in self._watches.copy():
            if watch.on_start:
                with contextlib.suppress(Exception):  # a fault in a widget must not keep a service from starting
                    watch.on_start(description)

    def watch(self, watch: Watch) -> Watch:
        """Add a watch, and have its flow run if the service is running."""
        with self._lock:
            self._watches.append(watch)
            try:
                self._follow_watches()
            except BaseException:
                self._watches.remove(watch)
                raise
        return watch

    def unwatch(self, watch: Watch) -> None:
        """Remove a watch."""
        with self._lock:
            if watch in self._watches:
                self._watches.remove(watch)
                self._follow_watches()

    def current(self, node: Node, author: object) -> Batch:
        """Return what the step that runs as `node` holds open."""
        with self._lock:
            known = [watch.known_as[node] for watch in self._watches if node in watch.known_as]
            probe = Watch(lambda batch: None, None, None, node, author, self.unwatch)
            describer = Describer({}, self._describer.description)
            name = known[0] if known else _place(probe, describer, self._describer, current=author is self._author)
            run = self.run
        if run is None or name is None or name not in run.plan:
            raise Error(f"{node.name} has not run. Give its flow an output or a widget, and start the service.")
        if run.plan[name].operator is None:
            raise holds_nothing(name)
        return run.current(name)

    def _follow_watches(self) -> None:
        run = self.run
        if run is None or run.is_over:
            return
        plan, taps, names = self._with_watches(self._author, self._describer, run.plan)
        if plan == run.plan:
            run.tap(taps)
        else:
            open_operators(plan, skip=run.plan)
            self._swap(plan, taps, again=False)
        _settle(names)

    def _swap(self, plan: Plan, taps: Taps, *, again: bool, state: StatePlace | None = None) -> bool:
        with contextlib.suppress(EndedError):
            if self.run:
                self.run.swap(plan, taps, state, again=again)
                return True
        return False

    def _begin(self, plan: Plan, taps: Taps, batch_rows: int, state: StatePlace, cluster: Cluster | None) -> None:
        if self.run:
            self.run.wait(None)
        for watch in self._watches:
            if watch.on_restart:
                with contextlib.suppress(Exception):  # a fault in a widget must not keep a service from starting
                    watch.on_restart()
        stopped = self.run.left_in_memory if self.run and not state.is_chosen else ()  # a new named folder is empty
        placing = Placing(cluster, self.notify) if cluster else None
        try:
            run = Run(
                self.name,
                batch_rows,
                self.notify,
                state,
                placing,
                stopped,
                earlier_plan,
            )
        except BaseException:
            if placing:
                placing.close()
            raise
        try:
            self._starting = run
            run.swap(plan, taps, again=True)
            self.run, self.placing = run, placing
        except BaseException:
            run.stop(drain=False)
            raise
        finally:
            self._starting = None

    def _with_watches(self, author: object, committed: Describer, physical: Plan) -> tuple[Plan, Taps, "_Names"]:
        """Return the plan of all that an output or a watch reads, the taps on it, and where each watch is."""
        description = committed.description
        plan = dict(physical)
        read = [name for name, logical in description.items() if logical.kind == "output"]
        taps: dict[str, list[Tap]] = {}
        names: _Names = {}
        for watch in self._watches:
            describer = Describer({}, description)
            name = _place(watch, describer, committed, current=watch.author is author)
            names[watch] = (None, {})
            if name is None:
                continue
            wanted = upstream_of(describer.description, [name])
            lineage = {each: logical for each, logical in describer.description.items() if each in wanted}
            done = {each: plan[each] for each in lineage if each in plan and plan[each].logical == lineage[each]}
            try:
                plan |= make_plan(lineage, done=done, connect=True)
            except Error as error:
                if not watch.known_as:
                    raise
                self.notify(f"a widget's flow no longer fits the service, so it is not shown: {error}")
                continue
            port = watch.port or next(iter(plan[name].outgoing), "")
            if port in plan[name].outgoing:
                description = describer.description
                taps.setdefault(name, []).append((port, watch.show))
                read.append(name)
                names[watch] = (name, describer.names)
        needed = upstream_of(description, read)
        return {name: plan[name] for name in description if name in needed}, taps, names


_Names = dict[Watch, tuple[str | None, dict[Any, str]]]


def _place(watch: Watch, describer: Describer, committed: Describer, *, current: bool) -> str | None:
    """Add what a watch reads to a description, using the service's own elements wherever the names are the same."""
    if watch.node is None:
        return watch.wanted if watch.wanted in committed.description else None
    for node in watch.node.lineage():
        name = committed.names.get(node) or watch.known_as.get(node, node.name if node.named or not current else None)
        if name in committed.description and committed.description[name].kind == node.physical.logical.kind:
            describer.names[node] = name
    missing = [node for node in watch.node.lineage() if node not in describer.names and not node.sources]
    if missing and not current and watch.node not in describer.names:
        return None  # its input belongs to another description of this name
    return describer.add(watch.node)


def _settle(names: _Names) -> None:
    for watch, (name, known_as) in names.items():
        watch.name = name
        watch.known_as |= known_as


atexit.register(Deployment.stop_all)
