"""Test a flow without running a service: feed it rows, move the clock, and collect what it gives."""

import weakref
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from geostreamz.contracts.durations import DurationLike, microseconds, parse_duration
from geostreamz.contracts.input import LiveInput, SourceContext
from geostreamz.contracts.step import InputStatus
from geostreamz.events.batch import NO_TIME
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import Records, TypedRecords
from geostreamz.formats.to_frames import to_convertible_pandas
from geostreamz.messages import Error, notify, suggest
from geostreamz.runtime.inline import InlineRun
from geostreamz.runtime.tasks.step import holds_nothing
from geostreamz.runtime.ticks import Signal, Update
from geostreamz.runtime.versions import Version
from geostreamz.service.inspect import reports
from geostreamz.service.inspect.preview import collected, parse, plan_for
from geostreamz.service.service import Flow, Service

__all__ = ["Harness", "source"]


class _HarnessInput(LiveInput):
    """An input that stands for the rows that a `Harness` feeds."""

    type: Literal["test"] = "test"

    def listen(self, context: SourceContext) -> Callable[[], None]:
        raise Error("gs.testing.source is for a Harness. A service needs a real input.")


def source(definition: Definition, name: str = "source") -> Flow:
    """Return a flow to build on, whose events a `Harness` will feed."""
    return Service("geostreamz.testing").input(_HarnessInput(), definition, name=name)


class Harness:
    """A run of the steps that lead to a flow, in this thread, on rows fed in place of its inputs.

    Rows pass in the order in which they are fed, and the clock follows their times.

    Examples
    --------
    >>> import geostreamz as gs
    >>> harness = gs.testing.Harness(gs.testing.source(gs.Definition(fields={"n": "long"})).filter("n > 1"))
    >>> harness.feed([{"n": 1}, {"n": 2}])
    >>> harness.rows()["n"].tolist()
    [2]
    """

    def __init__(self, flow: Flow) -> None:
        self._outlet = flow._outlet()
        plan, self._name, self._port = plan_for(self._outlet)
        self._run = InlineRun(plan, notify)
        self._updates: list[Update] = []
        self._subscriptions: list[Callable[[], None]] = []
        self._subscribe()
        weakref.finalize(self, _end_all, self._subscriptions)

    def feed(self, records: Records | Mapping[str, Any], *, to: str | None = None) -> None:
        """Pass a record, a list of them or a DataFrame through, as one batch. `to` names one of several inputs."""
        inputs = self._run.inputs
        if to not in inputs and (to is not None or len(inputs) > 1):
            raise Error(f"say which input to feed with to=. {suggest(to or '', inputs)}")
        name = to or inputs[0]
        self._push({name: parse(records, self._run.plan[name].input_definition)}, Signal())

    def advance(self, by: DurationLike | None = None, *, to: str | datetime | None = None) -> None:
        """Move the clock on `by` a duration, or `to` a time (in UTC unless it has a zone). Timers fire."""
        self._catch_up()
        if (by is None) == (to is None):
            raise Error("give either a duration or to=.")
        if by is not None and self._run.clock == NO_TIME:
            raise Error("the clock has not begun. Feed a row with a time, or use to=.")
        if by is None:
            clock = pd.Timestamp(to).as_unit("us").asm8.view("i8")
        else:
            clock = self._run.clock + microseconds(parse_duration(by))
        self._run.clock = max(self._run.clock, int(clock))
        self._push({}, Signal())

    def outage(self, duration: DurationLike) -> None:
        """Move the clock on as if every input had been down for this long, which does not count as silence."""
        self._catch_up()
        length = microseconds(parse_duration(duration))
        for down, lost in ((True, 0), (False, length)):
            self._run.clock += lost
            news = [
                InputStatus(name, source, down, self._run.clock, lost) for source, name in enumerate(self._run.inputs)
            ]
            self._push({}, Signal(statuses=news))

    def restart(self) -> None:
        """Go on with new steps, restored from snapshots of the old ones."""
        self._catch_up()
        self._run.use(plan_for(self._outlet)[0])
        self._subscribe()

    def finish(self) -> None:
        """End the inputs."""
        self._push({}, Signal(ended=frozenset(self._run.inputs)))

    def rows(self, port: str | None = None) -> pd.DataFrame:
        """Return all that the flow has given so far, or that another `port` of its last step has."""
        self._catch_up()
        ports = self._run.plan[self._name].outgoing
        if port is not None and port not in ports:
            raise Error(f"there is no port {port!r}. {suggest(port, ports)}")
        return collected(self._run, self._name, port or self._port)

    def current(self) -> pd.DataFrame:
        """Return what the last step holds open, as `Flow.current` does."""
        self._catch_up()
        if self._name not in self._run.steps:
            raise holds_nothing(self._name)
        rows = self._run.steps[self._name].current()
        return to_convertible_pandas(pa.table(rows.data), rows.definition)

    def rejects(self) -> pd.DataFrame:
        """Return the rejects of every element."""
        return reports.rejects_frame(self._run.meters, None)

    def stats(self) -> pd.DataFrame:
        """Return the counts of every element, as `Service.stats` does."""
        self._catch_up()
        return reports.stats_frame(self._run.meters)

    def _subscribe(self) -> None:
        _end_all(self._subscriptions)
        for step, physical in self._run.plan.items():
            for name, resource in physical.resources.items():
                self._subscriptions.append(resource.subscribe(partial(_queue, self._updates, step, name)))

    def _catch_up(self) -> None:
        while self._updates:
            self._run.push({}, Signal(update=self._updates.pop(0)))

    def _push(self, records: Mapping[str, TypedRecords], signal: Signal) -> None:
        self._catch_up()
        self._run.push(records, signal)


def _queue(updates: list[Update], step: str, resource: str, version: Any) -> None:
    updates.append(Update(step, resource, Version(version, 0)))


def _end_all(subscriptions: list[Callable[[], None]]) -> None:
    while subscriptions:
        subscriptions.pop()()
