"""The feeds, steps and outputs at work in a run, and which of them go on after an edit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import chain

from geostreamz.events.definition import Definition
from geostreamz.graph.description import Link
from geostreamz.runtime.group import Feed
from geostreamz.runtime.meter import Meter
from geostreamz.runtime.plan import Plan, Planned, input_groups
from geostreamz.runtime.sending import SendingRunner
from geostreamz.runtime.stepping import StepRunner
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
    def senders(self) -> dict[str, SendingRunner]:
        """The outputs that reach another system."""
        return {name: runner for name, runner in self.outputs.items() if isinstance(runner, SendingRunner)}

    @property
    def runners(self) -> Mapping[str, StepRunner | OutputRunner]:
        """The steps and the outputs."""
        return {**self.steps, **self.outputs}


class Succession:
    """What each element of a new plan takes over from a cast.

    Generated names shift as elements come and go. So an input succeeds the one with its source, and
    an unnamed step the one with its options and its upstream. Only a chosen name is trusted.
    """

    def __init__(self, cast: Cast, plan: Plan, *, again: bool) -> None:
        """With `again`, inputs that have ended begin again, unless they are merged with one that goes on."""
        self._cast, self._plan = cast, plan
        self._was: dict[str, str] = {}  # the old name of each new element that has one
        inputs = [planned for planned in plan.values() if planned.placed.kind == "input"]
        self._match(inputs, cast.feeds, self._input_tests())
        self.feeds = {name: cast.feeds[old] for name, old in self._was.items()}
        """The feeds that go on, by their new names."""
        for group in input_groups(plan) if again else ():
            if all(self.feeds[name].ended for name in group if name in self.feeds):
                self.feeds = {name: feed for name, feed in self.feeds.items() if name not in group}
        self._match(inputs, cast.feeds, [lambda new, old: new.name == old.name])
        for planned in plan.values():
            if planned.operator:
                self._match([planned], cast.steps, self._step_tests())
        self.writers: dict[str, OutputRunner] = {}
        """The outputs that go on, by their new names. One that is down may go on to another destination."""
        for name, planned in plan.items():
            if planned.placed.kind == "output" and (runner := self._writer_for(planned)):
                self.writers[name] = runner

    def step_before(self, planned: Planned) -> StepRunner | None:
        """Return the step whose counts, and whose state unless it is reset, this one goes on with."""
        old = self._cast.steps.get(self._was.get(planned.name, ""))
        return old if old and self._goes_on(old.planned, planned) else None

    def resets(self) -> dict[str, str]:
        """Return the old name of each step whose state is discarded, with the reason."""
        now = {old: self._plan[name] for name, old in self._was.items()}
        reasons = {name: self._why_reset(runner.planned, now.get(name)) for name, runner in self._cast.steps.items()}
        return {name: reason for name, reason in reasons.items() if reason and self._cast.steps[name].has_state}

    def _writer_for(self, planned: Planned) -> OutputRunner | None:
        runners = [each for each in self._cast.outputs.values() if self._goes_on(each.planned, planned)]
        mended = (each for each in runners if isinstance(each, SendingRunner) and each.can_hand_over(planned))
        able = chain((each for each in runners if each.can_serve(planned)), mended)
        return next((each for each in able if each not in self.writers.values()), None)

    def _match(self, new: list[Planned], old: Mapping[str, object], tests: list["_Test"]) -> None:
        """Pair elements that are still free, by the first test, then by the second, and so on."""
        for test in tests:
            for planned in new:
                taken = set(self._was.values())
                found = (name for name in old if name not in taken and test(planned, self._cast.plan[name]))
                if planned.name not in self._was and (name := next(found, None)):
                    self._was[planned.name] = name

    def _input_tests(self) -> list["_Test"]:
        def serves(new: Planned, old: Planned) -> bool:
            return self._cast.feeds[old.name].can_serve(new)

        return [
            lambda new, old: new.placed == old.placed and serves(new, old),
            lambda new, old: new.placed.definition == old.placed.definition and serves(new, old),
            serves,
        ]

    def _step_tests(self) -> list["_Test"]:
        def same(new: Planned, old: Planned) -> bool:
            if new.placed.named or old.placed.named:
                return new.name == old.name
            sources = {
                port: tuple(Link(self._was.get(link.name, ""), link.port) for link in links)
                for port, links in new.placed.sources.items()
            }
            return sources == old.placed.sources and _same_options(new, old)

        return [
            lambda new, old: same(new, old) and new.placed.element == old.placed.element,
            lambda new, old: same(new, old) and new.name == old.name,
            same,
        ]

    def _goes_on(self, before: Planned, after: Planned) -> bool:
        """Tell whether the events of `after` follow on from those of `before`."""
        if before.supply.live and after.supply.live:
            return True
        return any(self._was[name] in before.inputs for name in after.inputs if name in self.feeds)

    def _why_reset(self, before: Planned, after: Planned | None) -> str | None:
        if after is None or after.operator is None or before.operator is None:
            return "it is no longer part of the service"
        if not _same_options(before, after):
            return "its options changed"
        reads = before.operator.reads | after.operator.reads
        if not all(read_alike(each, after.incoming[port], reads) for port, each in before.incoming.items()):
            return "the fields that it reads changed"
        return None if self._goes_on(before, after) else "its input begins again"


_Test = Callable[[Planned, Planned], bool]


def _same_options(one: Planned, other: Planned) -> bool:
    return one is other or one.placed.element.fingerprint() == other.placed.element.fingerprint()


def read_alike(before: Definition | None, after: Definition | None, reads: frozenset[str]) -> bool:
    """Tell whether two definitions agree in their roles, and in the fields that a step reads."""
    if before is None or after is None:
        return False
    first, second = (
        each.keeping(sorted({*each.role_fields, *(reads & each.fields.keys())} or each.fields))
        for each in (before, after)
    )
    return first.holds_same_as(second)
