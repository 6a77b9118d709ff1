"""One run of a service, from its start to its end, through any number of edits."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import AsyncIterator, Callable, Container, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Literal

from geostreamz.events.batch import Batch
from geostreamz.graph.description import upstream_of
from geostreamz.graph.input import MadeInput
from geostreamz.messages import Error, describe, suggest
from geostreamz.runtime.arrivals import Arrivals
from geostreamz.runtime.cast import Cast, Succession
from geostreamz.runtime.group import Feed, Group
from geostreamz.runtime.lanes import Lane
from geostreamz.runtime.live_feed import LiveFeed, resume_all
from geostreamz.runtime.loop_thread import EndedError, LoopThread
from geostreamz.runtime.made_feed import MadeFeed
from geostreamz.runtime.meter import Meter
from geostreamz.runtime.newcomers import Newcomers
from geostreamz.runtime.plan import Plan, Planned, input_groups
from geostreamz.runtime.sending import SendingRunner
from geostreamz.runtime.stepping import StepRunner
from geostreamz.runtime.stored_feed import StoredFeed
from geostreamz.runtime.ticks import Taps
from geostreamz.runtime.writing import OutputRunner

if TYPE_CHECKING:
    from geostreamz.runtime.nodes import Graph

Status = Literal["new", "running", "paused", "finished", "stopped", "failed"]

_PATIENCE_SECONDS = 3.0
_log = logging.getLogger(__name__)


class Run:
    """Its public methods are for other threads, and raise `EndedError` once it is over."""

    def __init__(self, name: str, batch_rows: int, notify: Callable[[str], None]) -> None:
        self.status: Status = "running"
        self.batch_rows = batch_rows
        self.meters: Mapping[str, Meter] = {}
        self.crashed: str | None = None
        """A fault in geostreamz itself that ended the run."""
        self._notify = notify
        self._thread = LoopThread(name)
        self._arrivals = Arrivals(self._thread.loop)
        self._over = threading.Event()
        self._changing = asyncio.Lock()
        self._cast = Cast()
        self._graph: Graph | None = None
        self._groups: list[Group] = []
        self._drivers: list[asyncio.Task[None]] = []
        self._endings: set[asyncio.Task[None]] = set()
        self._paused_at: int | None = None

    @property
    def plan(self) -> Plan:
        """What is running, or was when the run ended."""
        return self._cast.plan

    @property
    def is_over(self) -> bool:
        """Whether the run has ended."""
        return self._over.is_set()

    def swap(self, plan: Plan, taps: Taps, *, again: bool) -> None:
        """Run `plan` from the next batch on. With `again`, inputs that have ended begin again."""
        self._thread.call(partial(self._swap, plan, taps, again))

    def tap(self, taps: Taps) -> None:
        """Change who watches the plan that is running."""
        if self._graph:
            self._graph.taps = taps

    def pause(self, paused: bool) -> None:
        """Hold the inputs, or let them go on."""
        self._thread.call(partial(self._pause, paused))

    def set_speed(self, speed: float | None) -> None:
        """Change the pace of stored inputs."""

        async def change() -> None:
            for group in self._groups:
                group.set_speed(speed)
            self._arrivals.wake()

        self._thread.call(change)

    def live_feed(self, name: str) -> LiveFeed:
        """Return the feed of a live input."""
        feeds = {each: feed for each, feed in self._cast.feeds.items() if isinstance(feed, LiveFeed)}
        if name not in feeds:
            raise Error(f"no live input {name!r} is running. {suggest(name, feeds)}")
        return feeds[name]

    def set_rate(self, name: str, rate: float | None, blocksize: int | None) -> None:
        """Change the pace of an input that makes its records."""

        async def change() -> None:
            if isinstance(feed := self._cast.feeds.get(name), MadeFeed):
                feed.set_rate(rate, blocksize)
            self._arrivals.wake()

        self._thread.call(change)

    def flush(self) -> None:
        """Wait until all that live inputs have received, and all edits, have reached the outputs."""
        self._thread.call(self._flush)

    def current(self, step: str) -> Batch:
        """Return what a step holds open, or did when the run ended."""

        async def between_ticks() -> Batch:
            return self._cast.steps[step].current()

        with contextlib.suppress(EndedError):
            return self._thread.call(between_ticks)
        return self._cast.steps[step].current()

    def stop(self, *, drain: bool) -> None:
        """End the run. With `drain`, rows that have been received are first passed through."""
        if self._thread.is_inside():  # a sink that stops its own service cannot wait for itself
            threading.Thread(target=partial(self.stop, drain=drain), daemon=True).start()
            return
        for sender in self._senders():
            sender.hurry()
        try:
            self._thread.call(self._stop if drain else partial(self._end, "stopped", abandon=True))
        except EndedError:
            pass
        except KeyboardInterrupt:
            self.stop(drain=False)  # its inputs are closed by now, so it cannot go on
            raise
        self.wait(None)

    def wait(self, timeout: float | None) -> bool:
        """Wait for the run to end, and tell whether it has."""
        if self._over.wait(timeout):
            self._thread.join()
        return self.is_over

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        """Let one change at a time happen, and none after the end."""
        async with self._changing:
            if self.is_over:
                raise asyncio.CancelledError
            yield

    async def _swap(self, plan: Plan, taps: Taps, again: bool) -> None:
        async with self._alone():
            heirs = Succession(self._cast, plan, again=again)
            new, kept = Newcomers(self._cast, plan, heirs), self._lanes_kept(heirs)
            leaving = [each for each in self._senders() if each not in heirs.writers.values()]
            try:
                await new.connect(self._new_feed, self._new_sender)
                for sender in leaving:
                    sender.hurry()
                await self._come_to_rest(kept.values())
            except BaseException:
                for sender in leaving:
                    sender.hurry(False)
                self._drive()
                await new.abandon()
                raise
            finally:
                new.close()
            # From here on it must finish, even if the caller is interrupted.
            change = asyncio.ensure_future(self._change(plan, taps, heirs, new, kept))
            try:
                await asyncio.shield(change)
            except asyncio.CancelledError:
                await change
                raise
            except Exception as error:
                self._crash(error)
                raise

    def _senders(self) -> list[SendingRunner]:
        return [runner for runner in self._cast.outputs.values() if isinstance(runner, SendingRunner)]

    def _lanes_kept(self, heirs: Succession) -> dict[str, Lane]:
        """Return the queues that an edit need not wait for, since their destinations may be down."""
        lanes = self._graph.lanes if self._graph else {}
        return {name: lanes[each.planned.name] for name, each in heirs.writers.items() if each.planned.sends}

    def _new_feed(self, planned: Planned) -> LiveFeed:
        return LiveFeed(planned, self._meter(planned), self._arrivals, self.batch_rows)

    def _new_sender(self, planned: Planned) -> SendingRunner:
        return SendingRunner(planned, self._meter(planned), midway=bool(self._cast.plan), spoilt=self._spoilt)

    async def _come_to_rest(self, kept: Container[Lane] = ()) -> None:
        """Stop making ticks, and let all that has been received pass through."""
        for driver in self._drivers:
            driver.cancel()
        await asyncio.gather(*self._drivers, return_exceptions=True)
        self._drivers = []
        warning = "waiting for queued rows to pass a slow branch. To give them up, interrupt, then stop(drain=False)."
        impatience = self._thread.loop.call_later(_PATIENCE_SECONDS, self._notify, warning)
        try:
            await self._pass_through(kept)
        finally:
            impatience.cancel()

    async def _pass_through(self, kept: Container[Lane] = ()) -> None:
        self._discount_pause()
        for group in self._groups:
            await group.flush()
        if self._graph:
            await self._graph.drain(kept)

    async def _change(
        self, plan: Plan, taps: Taps, heirs: Succession, new: Newcomers, kept: Mapping[str, Lane]
    ) -> None:
        from geostreamz.runtime.nodes import Graph

        old = self._cast
        # 1. The old graph lets go: of inputs that are gone, and of state that cannot be carried over.
        gone = [feed for feed in old.feeds.values() if feed not in heirs.feeds.values()]
        for feed in gone:
            feed.close()
        for group in self._groups:
            group.follower.close()
            if any(feed in gone for feed in group.feeds.values()):
                await group.flush()
        resets = heirs.resets()
        for name, reason in resets.items():
            self._notify(f"{name}: its state is reset, because {reason}.")
        for group in self._groups if resets else ():
            await group.reset(resets)
        # 2. Outputs that are replaced close before any opens, since two may share a destination.
        if self._graph:
            await self._graph.drain(kept.values())
            for name, runner in old.outputs.items():
                if runner not in heirs.writers.values():
                    await self._graph.lanes[name].worker.do(partial(runner.close, complete=False))
            self._graph.close(kept.values())
        # 3. The new graph takes over.
        cast = Cast(plan)
        for name, planned in plan.items():
            if planned.placed.kind == "input":
                cast.feeds[name] = self._feed(planned, heirs.feeds.get(name), new.feeds.get(name))
            elif planned.operator:
                cast.steps[name] = self._step(planned, cast, heirs.step_before(planned), resets)
            else:
                cast.outputs[name] = self._output(planned, cast, heirs.writers.get(name), new.senders.get(name))
        for step in set(old.steps.values()) - set(cast.steps.values()):
            step.operator.release()
        self._cast, self.meters = cast, cast.meters
        self._graph = graph = Graph(plan, cast.handlers, self._crash, self.meters, kept)
        graph.taps = taps
        self._groups = [self._group(names, graph) for names in input_groups(plan)]
        for name, runner in cast.outputs.items():
            if name not in heirs.writers and name not in new.senders and not runner.finished:
                await graph.lanes[name].worker.do(runner.open)
        self._drive()

    def _meter(self, planned: Planned, old: Meter | None = None) -> Meter:
        if old is None:
            return Meter(planned.placed, self._notify)
        old.placed = planned.placed
        return old

    def _feed(self, planned: Planned, kept: Feed | None, listening: Feed | None) -> Feed:
        recommitted = self._cast.plan.get(planned.name) is not planned
        if kept:
            if recommitted:
                kept.go_on_as(planned)
            self._meter(planned, kept.meter)
        elif not listening and any(not feed.ended for feed in self._cast.feeds.values()):
            self._notify(f"{planned.name}: it is new to this run, so it begins at its first row.")
        kind = MadeFeed if isinstance(planned.placed.element, MadeInput) else StoredFeed
        return kept or listening or kind(planned, self._meter(planned))

    def _step(self, planned: Planned, cast: Cast, old: StepRunner | None, resets: Container[str]) -> StepRunner:
        if old and old.planned is planned:
            return old
        runner = StepRunner(planned, self._meter(planned, old.meter if old and not old.meter.error else None))
        runner.finished = all(cast.feeds[name].ended for name in planned.inputs)
        if old and old.has_state and old.planned.name not in resets:
            runner.operator.restore(old.operator.snapshot())
        return runner

    def _output(
        self, planned: Planned, cast: Cast, old: OutputRunner | None, connected: SendingRunner | None
    ) -> OutputRunner:
        if old:
            if connected and isinstance(old, SendingRunner):
                old.hand_over(connected)
            old.planned = planned
            self._meter(planned, old.meter)
            return old
        feeds = [cast.feeds[name] for name in planned.inputs]
        midway = any(feed.seq for feed in feeds)
        kind = SendingRunner if planned.sends else OutputRunner
        runner = connected or kind(planned, self._meter(planned), midway=midway, spoilt=self._spoilt)
        if all(feed.ended for feed in feeds):
            runner.finished = True
            runner.meter.notify("its input has ended, so it is left as it is. Call run() to begin again.")
        return runner

    def _group(self, names: Sequence[str], graph: "Graph") -> Group:
        group = Group({name: self._cast.feeds[name] for name in names}, graph, self._arrivals, self.batch_rows)
        group.paused_at = self._paused_at
        for runner in self._cast.steps.values():
            if runner.planned.inputs[0] in names and not runner.finished:
                group.follower.follow(runner.planned, runner.meter)
        return group

    def _spoilt(self, name: str) -> bool:
        upstream = upstream_of({each: planned.placed for each, planned in self.plan.items()}, [name])
        return any(self.meters[each].error or self.meters[each].rejected_everything for each in upstream)

    def _drive(self) -> None:
        self._drivers = [each for each in self._drivers if not each.done() and not each.cancelling()]
        if not self._drivers:
            self._drivers = [asyncio.create_task(self._drive_all())]

    async def _drive_all(self) -> None:
        if not self._groups or not self._graph:
            return
        try:
            async with asyncio.TaskGroup() as tasks:
                for group in self._groups:
                    tasks.create_task(group.drive())
            await self._graph.drain()
        except ExceptionGroup as faults:
            self._crash(faults.exceptions[0])
            return
        async with self._alone():
            await self._end("finished", abandon=False)

    async def _pause(self, paused: bool) -> None:
        async with self._alone():
            self._discount_pause()
            self._paused_at = self._arrivals.stamp() if paused else None
            self.status = "paused" if paused else "running"
            for group in self._groups:
                group.paused_at = self._paused_at
            for meter in self.meters.values():
                meter.paused = paused
            self._arrivals.wake()

    def _discount_pause(self) -> None:
        """Have the pause so far not count as silence, and what arrived in it count as heard now."""
        if self._paused_at is not None:
            live = [feed for feed in self._cast.feeds.values() if isinstance(feed, LiveFeed)]
            self._paused_at = resume_all(live, self._paused_at, self._arrivals)
            for group in self._groups:
                group.paused_at = self._paused_at

    async def _flush(self) -> None:
        async with self._alone():
            await self._pass_through()

    async def _stop(self) -> None:
        async with self._alone():
            for feed in self._cast.feeds.values():
                if isinstance(feed, LiveFeed):
                    feed.close()
            await self._come_to_rest()
            for group in self._groups:
                await group.stop()
            await self._come_to_rest()
            done = bool(self._groups) and all(group.ended for group in self._groups)
            await self._end("finished" if done else "stopped", abandon=False)

    def _crash(self, error: BaseException) -> None:
        _log.error("The service stopped on a fault in geostreamz.", exc_info=error)
        self.crashed = describe(error)
        self._endings.add(asyncio.ensure_future(self._end("failed", abandon=True)))

    async def _end(self, status: Status, *, abandon: bool) -> None:
        """Close everything. With `abandon`, an output that is stuck is not waited for long."""
        try:
            for driver in self._drivers:
                if driver is not asyncio.current_task():
                    driver.cancel()
            for group in self._groups:
                group.follower.close()
            for feed in self._cast.feeds.values():
                feed.close()
            for runner in self._cast.steps.values():
                runner.operator.given_up = True
                runner.operator.release()
            for sender in self._senders():
                sender.abandon()
            if graph := self._graph:
                closings = [
                    graph.lanes[name].worker.do(partial(runner.close, complete=False))
                    for name, runner in self._cast.outputs.items()
                ]
                graph.close()
                if closings:
                    await asyncio.wait(closings, timeout=_PATIENCE_SECONDS if abandon else None)
        finally:
            for meter in self.meters.values():
                meter.end()
            failed = any(meter.error or meter.rejected_everything for meter in self.meters.values())
            if not self.is_over:
                self.status = "failed" if failed else status
            self._thread.end()
            self._over.set()
