"""The comparison of a plan with the one before it. It alone decides what keeps its state, live or across a restart."""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from functools import partial
from itertools import groupby

from geostreamz.contracts.description import upstream_of
from geostreamz.events.definition import Definition
from geostreamz.events.field import field_at
from geostreamz.runtime.identity import Identity, identity_of
from geostreamz.runtime.plan import PhysicalNode, Plan, described
from geostreamz.storage.record_table import definition_from

_Test = Callable[[Identity, Identity], bool]
"""Takes a new element and an old one."""
REMOVED = "it is no longer part of the service"


class PlanDiff:
    """The pairing of each element of a plan with the old one that it follows.

    Generated names shift as elements come and go, and users rename things. So an input is known by its source, a step
    by its options and by what it reads, and an output by its destination. Failing that, a chosen name counts, and
    last of all an element's place.
    """

    def __init__(
        self,
        old: Sequence[Identity],
        plan: Plan,
        has_same_source: Callable[[PhysicalNode, Identity], bool],
        only: Collection[str] | None = None,
    ) -> None:
        """With `only`, the other elements of the plan have been paired already."""
        self.old, self.plan = old, plan
        self.new = {name: identity_of(node) for name, node in plan.items() if only is None or name in only}
        self.previous: dict[str, Identity] = {}
        """The old element that each new one follows, by the new name."""
        self._replacing: set[str] = set()  # the steps that only take the place of another
        self._has_same_source = has_same_source
        self._old_outputs, self._new_outputs = _destinations(old), _destinations(self.new.values())
        self._pair_inputs()
        self._pair_steps()
        self._pair_outputs()

    def new_name(self, old: Identity) -> str | None:
        """Return the name of the element that follows an old one."""
        return next((name for name, followed in self.previous.items() if followed is old), None)

    def has_same_source(self, name: str) -> bool:
        """Tell whether an input gives the records that the one before it did."""
        return name in self.previous and self._has_same_source(self.plan[name], self.previous[name])

    def reads_the_same(self, new: Identity, old: Identity) -> bool:
        """Tell whether two elements have the same links, to elements that stayed or kept their chosen names."""
        return bool(self._old_links(new, self._replacing) == old["reads"])

    def continues_stream(self, name: str, resumed_inputs: Container[str]) -> bool:
        """Tell whether the events of a step or an output follow on from those of the one before it."""
        if (old := self.previous.get(name)) is None:
            return False
        inputs = (self.previous[source]["name"] for source in self.plan[name].inputs if source in resumed_inputs)
        return bool(old["live"] and self.new[name]["live"]) or any(source in old["inputs"] for source in inputs)

    def is_same_step(self, name: str) -> bool:
        """Tell whether a step is the one before it, perhaps with other options. It then goes on with its counts."""
        return name in self.previous and name not in self._replacing

    def why_reset(self, old: Identity, resumed_inputs: Container[str]) -> str | None:
        """Return why an old step's state cannot go on, or None if it can."""
        if (name := self.new_name(old)) is None:
            return REMOVED
        node = self.plan[name]
        assert node.operator is not None
        if old["options"] != self.new[name]["options"]:
            return "its options changed"
        if name in self._replacing:
            return "a step above it changed"
        for port, metadata in old["definitions"].items():
            is_same = metadata == self.new[name]["definitions"].get(port)
            if not (is_same or read_alike(definition_from(metadata), node.incoming.get(port), node.operator.reads)):
                return "the fields that it reads changed"
        return None if self.continues_stream(name, resumed_inputs) else "its input begins again"

    def steps_left(self, output: str) -> list[Identity]:
        """Return the old steps whose rows reached the output before this one, and do not reach this one."""
        above, still = {self.previous[output]["name"]}, upstream_of(described(self.plan), [output])
        for old in (
            element for element in reversed(self.old) if element["name"] in above and "set_aside" not in element
        ):
            above.update(name for links in old.get("reads", {}).values() for name, _ in links)
        steps = (old for old in self.old if old["kind"] == "step" and old["name"] in above and "set_aside" not in old)
        return [old for old in steps if self.new_name(old) not in still]

    def _pair_inputs(self) -> None:
        def source(new: Identity, old: Identity) -> bool:
            return self._has_same_source(self.plan[new["name"]], old)

        tests = [
            _all(source, _same("name", "definitions")),
            _all(source, self._has_chosen_name),
            _all(source, _same("definitions")),
            _all(source, _same("name")),
            source,
            _same("name"),
        ]
        self._pair(self._of_kind("input"), tests)

    def _pair_steps(self) -> None:
        def shares_outputs(new: Identity, old: Identity) -> bool:
            return bool(self._new_outputs[new["name"]] & self._old_outputs.get(old["name"], set()))

        def comes_back(new: Identity, old: Identity) -> bool:
            return "set_aside" in old and _same("name", "options")(new, old)

        alike = _all(_same("options"), self.reads_the_same)
        tests = [
            self._has_chosen_name,
            _all(alike, shares_outputs, _same("name")),
            _all(alike, shares_outputs),
            _all(alike, _same("name")),
            alike,
            comes_back,
        ]
        steps, depths = self._of_kind("step"), dict.fromkeys(self.plan, 0)
        for name, node in self.plan.items():
            depths[name] = 1 + max((depths[link.name] for link in node.logical.links), default=0)
        self._pair(steps, tests[:1])
        for _, level in groupby(sorted(steps, key=depths.__getitem__), depths.__getitem__):
            self._pair(list(level), tests[1:])  # a step is known by what it reads, so those come first
        rest = [name for name in steps if name not in self.previous]
        in_place = _all(_same("type"), lambda new, old: "set_aside" not in old, shares_outputs)
        self._pair(rest, [_all(in_place, _same("options")), in_place, _all(_same("type"), self._has_same_place)])
        self._replacing.update(name for name in rest if name in self.previous)

    def _pair_outputs(self) -> None:
        keys = [("name", "type", "destination"), ("type", "destination"), ("options",), ("name", "type")]
        tests = [
            *(_same("withheld", *shared) for shared in keys),
            _all(_same("withheld", "type"), self._has_same_place),
        ]
        self._pair(self._of_kind("output"), tests)

    def _of_kind(self, kind: str) -> list[str]:
        return [name for name, identity in self.new.items() if identity["kind"] == kind]

    def _pair(self, names: Sequence[str], tests: Sequence[_Test]) -> None:
        """Pair elements that are still free, by the first test, then by the second, and so on."""
        taken = set(map(id, self.previous.values()))
        for test in tests:
            for new in (self.new[name] for name in names if name not in self.previous):
                free = (old for old in self.old if old["kind"] == new["kind"] and id(old) not in taken)
                if old := next((old for old in free if test(new, old)), None):
                    self.previous[new["name"]] = old
                    taken.add(id(old))

    def _has_chosen_name(self, new: Identity, old: Identity) -> bool:
        return self.plan[new["name"]].logical.named and new["name"] == old["name"]

    def _has_same_place(self, new: Identity, old: Identity) -> bool:
        return bool(self._old_links(new) == old["reads"])

    def _old_links(self, new: Identity, but: Container[str] = ()) -> object:
        """Return an element's links with the old names of what it reads."""
        names = {name: old["name"] for name, old in self.previous.items() if name not in but}
        return {port: [[names.get(name), out] for name, out in links] for port, links in new["reads"].items()}


def _same(*keys: str) -> _Test:
    return lambda new, old: all(new[key] == old.get(key) for key in keys)


def _all(*tests: _Test) -> _Test:
    return lambda new, old: all(test(new, old) for test in tests)


def _destinations(elements: Iterable[Identity]) -> dict[str, set[str]]:
    """Return the destinations that the events of each element reach."""
    reached: dict[str, set[str]] = {}
    for element in reversed(list(elements)):
        own = reached.setdefault(element["name"], set())
        if "destination" in element:  # all Memory outputs have one destination
            own.add(element["destination"] + (element["name"] if element["type"] in ("memory", "streamz") else ""))
        for name, _ in (link for links in element.get("reads", {}).values() for link in links):
            reached.setdefault(name, set()).update(own)
    return reached


def read_alike(before: Definition, after: Definition | None, reads: frozenset[str]) -> bool:
    """Tell whether two definitions agree in their roles, and in the fields that a step reads."""
    if after is None:
        return False
    first, second = (
        definition.keeping(
            sorted({*definition.role_fields, *filter(partial(field_at, definition.fields), reads)} or definition.fields)
        )
        for definition in (before, after)
    )
    return first.holds_same_as(second)
