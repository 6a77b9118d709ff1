"""The running sources and tasks that go on after an edit."""

from collections.abc import Container

from geostreamz.contracts.input import LiveInput
from geostreamz.runtime.dataflow import Tasks
from geostreamz.runtime.identity import Identity, identity_of, position_digest, source_digest
from geostreamz.runtime.plan import PhysicalNode, Plan, input_groups
from geostreamz.runtime.plan_diff import PlanDiff
from geostreamz.runtime.sources.live.live_source import LiveSource
from geostreamz.runtime.tasks.output import OutputTask
from geostreamz.runtime.tasks.sender import SenderTask
from geostreamz.runtime.tasks.step import StepTask


class ReusedTasks:
    """The running source or task that each element of a new plan goes on with, by a `PlanDiff`."""

    def __init__(self, old: Tasks, plan: Plan, *, restart_ended: bool, journals_begin: bool = False) -> None:
        """With `restart_ended`, inputs that have ended begin again, unless they are merged with one that goes on."""
        self._old, self.plan = old, plan
        self.diff = diff = PlanDiff(list(map(identity_of, old.plan.values())), plan, self._has_same_source)
        same = {
            name: old.sources[previous["name"]]
            for name, previous in diff.previous.items()
            if diff.has_same_source(name)
        }
        self.reopened: dict[str, LiveSource] = {}
        """The live sources that make way for another that goes on from their position, by their new names."""
        for name, previous in diff.previous.items():
            source, element = old.sources.get(previous["name"]), plan[name].logical.element
            if isinstance(source, LiveSource) and isinstance(element, LiveInput):
                is_edited = previous["source"] != source_digest(element)
                keeps_position = is_edited and position_digest(element) == position_digest(source.element)
                if journals_begin if name in same else keeps_position:
                    self.reopened[name] = source
        self.sources = {name: source for name, source in same.items() if name not in self.reopened}
        """The sources that go on, by their new names."""
        for group in input_groups(plan) if restart_ended else ():
            if all(same[name].ended for name in group if name in same) and self.reopened.keys().isdisjoint(group):
                self.sources = {name: source for name, source in self.sources.items() if name not in group}
        self.outputs: dict[str, OutputTask] = {}
        """The outputs that go on, by their new names. One that is down may go on to another destination."""
        for name, node in plan.items():
            task = self.before(name)
            if not (isinstance(task, OutputTask) and diff.continues_stream(name, self.sources)):
                continue
            if task.can_serve(node) or (isinstance(task, SenderTask) and task.can_hand_over(node)):
                self.outputs[name] = task

    def before(self, name: str) -> StepTask | OutputTask | None:
        """Return the step or the output whose place an element takes."""
        return self._old.all.get(self.diff.previous[name]["name"]) if name in self.diff.previous else None

    def step_before(self, name: str) -> StepTask | None:
        """Return the step whose counts, and whose state unless it is reset, this one goes on with."""
        goes_on = self.diff.is_same_step(name) and self.diff.continues_stream(name, self.sources)
        return self._old.steps.get(self.diff.previous[name]["name"]) if goes_on else None

    def new_names(self) -> list[str]:
        """Return the elements that go on with nothing that is running."""
        return [
            name for name in self.plan if not (name in self.sources or name in self.outputs or self.step_before(name))
        ]

    def resets(self) -> dict[str, str]:
        """Return the old name of each step whose state is discarded, with what to tell the user."""
        steps = self._old.steps
        stateful = (old for old in self.diff.old if old["name"] in steps and steps[old["name"]].has_state)
        return {
            old["name"]: f"{self.diff.new_name(old) or old['name']}: its state is reset, because {reason}."
            for old in stateful
            if (reason := self.diff.why_reset(old, self.sources))
        }

    def steps_left(self, resets: Container[str]) -> dict[str, set[str]]:
        """Return by its old name each output that goes on, with the steps that it leaves and that keep their state."""
        diff, steps, found = self.diff, self._old.steps, {}
        for name in (name for name, old in diff.previous.items() if old["kind"] == "output"):
            left = {old["name"] for old in diff.steps_left(name) if steps[old["name"]].has_state}
            if diff.continues_stream(name, self.sources) and (kept := {step for step in left if step not in resets}):
                found[diff.previous[name]["name"]] = kept
        return found

    def _has_same_source(self, node: PhysicalNode, old: Identity) -> bool:
        return old["kind"] == "input" and self._old.sources[old["name"]].can_serve(node)
