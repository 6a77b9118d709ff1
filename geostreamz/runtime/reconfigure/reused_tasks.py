"""The feeds, steps and outputs at work in a run, and which of them go on after an edit."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from geostreamz.contracts.input import LiveInput
from geostreamz.runtime.identity import Identity, identity_of, position_digest, source_digest
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.runtime.plan import PhysicalNode, Plan, input_groups
from geostreamz.runtime.plan_diff import PlanDiff
from geostreamz.runtime.scheduler import Source
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.tasks.output import OutputTask
from geostreamz.runtime.tasks.sender import SenderTask
from geostreamz.runtime.tasks.step import StepTask


@dataclass
class Tasks:
    """All that has state in a run, by the name of its element."""

    plan: Plan = field(default_factory=dict)
    feeds: dict[str, Source] = field(default_factory=dict)
    steps: dict[str, StepTask] = field(default_factory=dict)
    outputs: dict[str, OutputTask] = field(default_factory=dict)

    @property
    def meters(self) -> Mapping[str, Meter]:
        """The meter of each element, in the plan's order."""
        members: dict[str, Source | StepTask | OutputTask] = {**self.feeds, **self.steps, **self.outputs}
        return {name: members[name].meter for name in self.plan}

    @property
    def senders(self) -> dict[str, SenderTask]:
        """The outputs that reach another system."""
        return {name: runner for name, runner in self.outputs.items() if isinstance(runner, SenderTask)}

    @property
    def runners(self) -> Mapping[str, StepTask | OutputTask]:
        """The steps and the outputs."""
        return {**self.steps, **self.outputs}

    @property
    def deferring(self) -> dict[str, StepTask | SenderTask]:
        """The steps and the outputs that may leave rows for a later run or edit."""
        return {**self.steps, **self.senders}


class Succession:
    """The running feeds, steps and outputs that each element of a new plan goes on with, by a `PlanDiff`."""

    def __init__(self, cast: Tasks, plan: Plan, *, again: bool, journals_begin: bool = False) -> None:
        """With `again`, inputs that have ended begin again, unless they are merged with one that goes on."""
        self._cast = cast
        self.diff = diff = PlanDiff(list(map(identity_of, cast.plan.values())), plan, self._has_same_source)
        same = {name: cast.feeds[old["name"]] for name, old in diff.was.items() if diff.has_same_source(name)}
        self.reopened = {name: feed for name, feed in same.items() if journals_begin and isinstance(feed, LiveSource)}
        """The live feeds that make way for another that goes on from their position, by their new names."""
        for name, old in diff.was.items():
            feed, source = cast.feeds.get(old["name"]), plan[name].logical.element
            if isinstance(feed, LiveSource) and isinstance(source, LiveInput) and name not in same:
                is_edited = old["source"] != source_digest(source)
                if is_edited and position_digest(source) == position_digest(feed.source):
                    self.reopened[name] = feed
        self.feeds = {name: feed for name, feed in same.items() if name not in self.reopened}
        """The feeds that go on, by their new names."""
        for group in input_groups(plan) if again else ():
            if all(same[name].ended for name in group if name in same) and self.reopened.keys().isdisjoint(group):
                self.feeds = {name: feed for name, feed in self.feeds.items() if name not in group}
        self.writers: dict[str, OutputTask] = {}
        """The outputs that go on, by their new names. One that is down may go on to another destination."""
        for name, node in plan.items():
            runner = self.before(name)
            if not (isinstance(runner, OutputTask) and diff.follows_on(name, self.feeds)):
                continue
            if runner.can_serve(node) or (isinstance(runner, SenderTask) and runner.can_hand_over(node)):
                self.writers[name] = runner

    def before(self, name: str) -> StepTask | OutputTask | None:
        """Return the step or the output whose place an element takes."""
        return self._cast.runners.get(self.diff.was[name]["name"]) if name in self.diff.was else None

    def step_before(self, name: str) -> StepTask | None:
        """Return the step whose counts, and whose state unless it is reset, this one goes on with."""
        goes_on = self.diff.is_same_step(name) and self.diff.follows_on(name, self.feeds)
        return self._cast.steps.get(self.diff.was[name]["name"]) if goes_on else None

    def resets(self) -> dict[str, str]:
        """Return the old name of each step whose state is discarded, with what to tell the user."""
        steps = self._cast.steps
        stateful = (old for old in self.diff.old if old["name"] in steps and steps[old["name"]].has_state)
        return {
            old["name"]: f"{self.diff.new_name(old) or old['name']}: its state is reset, because {reason}."
            for old in stateful
            if (reason := self.diff.why_reset(old, self.feeds))
        }

    def partings(self, resets: Container[str]) -> dict[str, set[str]]:
        """Return by its old name each output that goes on, with the steps that it leaves and that keep their state."""
        diff, steps, found = self.diff, self._cast.steps, {}
        for name in (name for name, old in diff.was.items() if old["kind"] == "output"):
            left = {old["name"] for old in diff.steps_left(name) if steps[old["name"]].has_state}
            if diff.follows_on(name, self.feeds) and (kept := {each for each in left if each not in resets}):
                found[diff.was[name]["name"]] = kept
        return found

    def _has_same_source(self, node: PhysicalNode, old: Identity) -> bool:
        return old["kind"] == "input" and self._cast.feeds[old["name"]].can_serve(node)
