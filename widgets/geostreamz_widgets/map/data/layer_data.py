"""The data of one layer of a map, and the watches that keep it current as the service is edited and restarted."""

import contextlib
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

import pandas as pd

import geostreamz as gs
from geostreamz.extension import AnyFlow, AnyService, Description, Link, Watch, is_finite, new_conditions, still_passing
from geostreamz_widgets.map.data import contents, summaries
from geostreamz_widgets.map.data.positions import Points, PositionStore
from geostreamz_widgets.map.data.transitions import TransitionLog


class ShownService(Protocol):
    """The part of a service, here or on a server, that a map reads."""

    @property
    def name(self) -> str: ...

    @property
    def status(self) -> str: ...

    def stats(self) -> pd.DataFrame: ...

    def held(self, step: str) -> gs.Batch: ...


class LayerData:
    """The positions, transitions and fences that a map has of a flow or a service.

    The thread that supplies it changes `positions`, so the timer's thread reads a copy.
    """

    def __init__(
        self, service: ShownService, new_positions: Callable[[], PositionStore], transitions: TransitionLog
    ) -> None:
        self.service, self.transitions = service, transitions
        self.fences: list[contents.UsedFences] = []
        self.kinds: list[str] = []
        self.steps: list[contents.StatefulStep] = []
        self._new_positions = new_positions
        self.positions: dict[str, PositionStore] = {}
        clocks = service.stats()["clock"].dropna()
        self._first_clock: int | None = int(clocks.max().timestamp() * 1e6) if len(clocks) else None

    def points(self) -> list[Points]:
        """Return the points of each flow that has any."""
        layers = (positions.read() for positions in self.positions.copy().values())
        return [points for points in layers if points and len(points.ids)]

    def clock(self) -> int | None:
        """Return the microseconds on the flows' clock when their points were read, else when this was made."""
        clocks = (store.clock for store in self.positions.copy().values())
        return max((clock for clock in clocks if clock is not None), default=self._first_clock)

    def thin(self) -> None:
        """Keep the batches that wait few, while no points are asked for."""
        for positions in self.positions.copy().values():
            positions.thin()

    def held(self, steps: Iterable[contents.StatefulStep]) -> list[tuple[contents.StatefulStep, gs.Batch]]:
        """Return what each of these steps holds open, if it has run. This waits for the service."""
        running = self.service.stats().index
        return [(step, self.service.held(step.name)) for step in steps if step.name in running]

    def restore(self, steps: Iterable[contents.StatefulStep], own_name: str | None = None) -> None:
        """Show the tracks that were inside a fence before the map was opened, or the service was started again."""
        for step, visits in self.held(step for step in steps if step.prefix is not None):
            if not len(visits):
                continue
            self.transitions.restore(step.prefix or "", visits)
            names = list(visits.definition.fields)
            events = visits.with_columns(visits.definition.keeping(names[: names.index(f"{step.prefix}fence")]))
            clocks = self.service.stats()["clock"].dropna()
            clock = int(clocks.max().timestamp() * 1e6) if len(clocks) else int(events.time.max())
            if len(step.reads) == 1 and (
                store := self.positions.get(contents.OWN if step.reads == [own_name] else step.reads[0])
            ):
                store.restore(events, clock)

    def close(self) -> None:
        """Stop watching."""


class LocalLayerData(LayerData):
    """The layer data of a flow or a service of this kernel. Its watches change under its lock, in any thread."""

    service: AnyService

    def __init__(
        self, source: AnyFlow | AnyService, new_positions: Callable[[], PositionStore], transitions: TransitionLog
    ) -> None:
        super().__init__(source.service if isinstance(source, AnyFlow) else source, new_positions, transitions)
        self._flow = source if isinstance(source, AnyFlow) else None
        self._lock = threading.RLock()
        self._watches: dict[tuple[str, str | None], Watch] = {}  # by element, and prefix if for transitions
        self._started, self._is_restored = self.service.started, False
        self._following: Watch | None = self.service.follow(self._follow, on_restart=self._clear)
        try:
            self._follow(current_description(self.service))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stop watching."""
        with self._lock:
            if self._following:
                for watch in (self._following, *self._watches.values()):
                    watch.close()
            self._following, self._watches, self.positions = None, {}, {}

    def _follow(self, description: Description) -> None:
        with self._lock:
            if self._following is None:
                return
            # Until `description` has started, the one before it may yet stay.
            coming, started = self._contents(description), self._contents(self.service.started)
            wanted: list[tuple[str, str | None]] = [(name, None) for name in coming.positions + started.positions]
            wanted += coming.transitions + started.transitions
            for key in wanted:
                if key not in self._watches:
                    self._watches[key] = self._watch(*key)
            for name, prefix in self._watches.keys() - set(wanted):
                self._watches.pop((name, prefix)).close()
                if prefix is None:
                    del self.positions[name]
            for name in coming.positions:
                lineage, end = (self._flow.description, self._flow.name) if self._flow else (description, name)
                store = self.positions[name]
                store.inputs, store.is_finite = contents.inputs_of(lineage, end), is_finite({**lineage, **description})
                store.origin = repr([self.service.name, store.inputs])
            self.fences, self.kinds = coming.fences, coming.kinds
            self.steps = contents.stateful_steps({**(self._flow.description if self._flow else {}), **description})
            self._follow_conditions()
            has_state = self.service.status in ("running", "paused", "failing")
            if not self._is_restored and (has_state or (self._shows_streets() and self.service.status != "new")):
                self._is_restored = True
                threading.Thread(target=self._restore, name="geostreamz preview", daemon=True).start()

    @property
    def _own_name(self) -> str | None:
        own = self._watches.get((contents.OWN, None))
        return own.name if own else None

    def _follow_conditions(self) -> None:
        """Take off the map what an edit now filters out."""
        before, self._started = self._started, self.service.started
        for name, store in self.positions.items():
            flow = self._own_name if name == contents.OWN else name
            lineage = self._flow.description if self._flow and flow not in self._started else {}
            if flow and (conditions := new_conditions(_with(before, lineage), _with(self._started, lineage), flow)):
                store.keep(partial(still_passing, conditions=conditions))

    def _restore(self) -> None:
        shown = {name or self._own_name for name, prefix in self._watches.copy() if prefix is not None}
        with contextlib.suppress(gs.Error):  # the run was edited or ended meanwhile
            self.restore([step for step in self.steps if step.name in shown], self._own_name)
            if self._flow and self._shows_streets() and (store := self.positions.get(contents.OWN)):
                streets = self.service.held(Link.parse(self._own_name or self._flow.name).name)
                store.restore(streets, streets.end)

    def _shows_streets(self) -> bool:
        return bool(self._flow and summaries.is_streets(self._flow.definition) and "changes" in self._flow.ports)

    def _contents(self, description: Description) -> contents.MapContents:
        if self._flow is None:
            return contents.of_service(description)
        own = self._watches.get((contents.OWN, None))
        name = own.name if own and own.name in description else None
        return contents.of_flow(self._flow, name or self._flow.name, description)

    def _watch(self, name: str, prefix: str | None) -> Watch:
        on_batch: Callable[[gs.Batch], None]
        if prefix is None:
            on_batch = self.positions.setdefault(name, self._new_positions()).add
        else:
            on_batch = partial(self.transitions.add, prefix)
        if self._flow and name == contents.OWN:
            return self._flow.watch(on_batch, all_removals=prefix is None)
        return self.service.watch(name, on_batch, all_removals=prefix is None)

    def _clear(self) -> None:
        for positions in self.positions.copy().values():
            positions.clear()
        self.transitions.clear()
        self._is_restored = False


def _with(description: Description, lineage: Description) -> Description:
    """Return a description with a flow that no output reads."""
    return {**description, **{name: logical for name, logical in lineage.items() if name not in description}}


def current_description(service: AnyService) -> Description:
    """Return what is running under the service's name, else what `start` would run."""
    return service.started if service.status in ("running", "paused", "failing") else service.newest.description
