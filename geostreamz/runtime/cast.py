"""The feeds, steps and outputs at work in a run, and what an edit keeps of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from geostreamz.events.definition import Definition
from geostreamz.runtime.group import Feed
from geostreamz.runtime.meter import Meter
from geostreamz.runtime.plan import Plan, Planned
from geostreamz.runtime.stepping import StepRunner
from geostreamz.runtime.ticks import Message, Ports
from geostreamz.runtime.writing import OutputRunner


@dataclass
class Cast:
    """All that has state in a run, by the name of its element."""

    plan: Plan = field(default_factory=dict)
    feeds: dict[str, Feed] = field(default_factory=dict)
    steps: dict[str, StepRunner] = field(default_factory=dict)
    outputs: dict[str, OutputRunner] = field(default_factory=dict)

    @property
    def meters(self) -> Mapping[str, Meter]:
        """The meter of each element, in the plan's order."""
        members: dict[str, Feed | StepRunner | OutputRunner] = {**self.feeds, **self.steps, **self.outputs}
        return {name: members[name].meter for name in self.plan}

    @property
    def handlers(self) -> Mapping[str, Callable[[Message], Ports]]:
        """What each step and output does with a message."""
        runners: dict[str, StepRunner | OutputRunner] = {**self.steps, **self.outputs}
        return {name: runner.handle for name, runner in runners.items()}

    def resets_for(self, plan: Plan, kept_inputs: set[str]) -> Iterator[tuple[str, str]]:
        """Yield each step whose state cannot be carried into `plan`, with the reason."""
        for name, runner in self.steps.items():
            if runner.has_state and (reason := _why_reset(runner.planned, plan.get(name), kept_inputs)):
                yield name, reason

    def writer_for(self, planned: Planned, kept_inputs: set[str]) -> OutputRunner | None:
        """Return the output that can go on as `planned`."""
        for runner in self.outputs.values():
            if runner.can_serve(planned) and _goes_on(runner.planned, planned, kept_inputs):
                return runner
        return None


def _goes_on(before: Planned, after: Planned, kept_inputs: set[str]) -> bool:
    """Tell whether the events of `after` follow on from those of `before`."""
    return (before.supply.live and after.supply.live) or bool(kept_inputs & {*before.inputs} & {*after.inputs})


def _why_reset(before: Planned, after: Planned | None, kept_inputs: set[str]) -> str | None:
    if after is None or after.operator is None or before.operator is None:
        return "it is no longer part of the service"
    if before.placed.element.fingerprint() != after.placed.element.fingerprint():
        return "its options changed"
    reads = before.operator.reads | after.operator.reads
    if any(not _read_alike(definition, after.incoming[port], reads) for port, definition in before.incoming.items()):
        return "the fields that it reads changed"
    return None if _goes_on(before, after, kept_inputs) else "its input begins again"


def _read_alike(before: Definition | None, after: Definition | None, reads: frozenset[str]) -> bool:
    if before is None or after is None:
        return False
    first, second = (
        definition.keeping(sorted({*definition.role_fields, *(reads & definition.fields.keys())} or definition.fields))
        for definition in (before, after)
    )
    return first.holds_same_as(second)
