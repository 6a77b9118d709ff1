"""What each element of a plan takes over from a checkpoint, which may be of a service that was edited since."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from geostreamz.graph.description import upstream_of
from geostreamz.graph.input import StoredInput
from geostreamz.runtime.cast import read_alike
from geostreamz.runtime.identity import identity_of
from geostreamz.runtime.journals import Journal
from geostreamz.runtime.plan import Plan, Planned, described, input_groups
from geostreamz.runtime.replay import has_same_times
from geostreamz.runtime.versions import Held
from geostreamz.storage.ledger import definition_from

Saved = Mapping[str, Any]
"""One element's part of a checkpoint."""
_Test = Callable[[Saved, Saved], bool]


class Recovery:
    """It reads, and changes nothing. The rules are those of an edit to a running service."""

    def __init__(self, plan: Plan, new: Collection[str], saved: Sequence[Saved], journals: Sequence[Journal]) -> None:
        """Only the elements that are `new` to the run can take anything over."""
        self.parts: dict[str, Saved] = {}
        self.journals: dict[str, Journal] = {}
        self.resets: dict[str, str] = {}
        """Why each step that has a part cannot go on with it."""
        self.signatures: dict[str, Any] = {}
        self.notices: list[str] = []
        self._plan, self._saved = plan, saved
        self._now = {name: identity_of(planned) for name, planned in plan.items() if name in new}
        self._match_journals(journals)
        self._match("input", [_same("name", "source"), _same("source")])
        for name in self._now:  # one by one, since a step is known by what it reads
            self._match("step", [self._same_step, self._same_name], only=name)
        alike = [("name", "type", "destination"), ("type", "destination"), ("options",), ("name", "type")]
        self._match("output", [_same("withheld", *keys) for keys in alike])
        self._going_on = set(self.journals)
        for group in input_groups(plan):
            self._judge(group)
        for name, part in self.parts.items():
            if part["kind"] == "step" and part["state"] and (reason := self._why_reset(plan[name], part)):
                self.resets[name] = reason
                self.notices.append(f"{name}: its state is reset, because {reason}.")
        free = [each for each in saved if not self._is_taken(each)]
        self.notices += [
            f"{each['name']}: its state is reset, because it is no longer part of the service."
            for each in free
            if each.get("state")
        ]
        self.outboxes_left = [each for each in free if each.get("outbox")]
        self.journals_left = [each for each in journals if all(each is not other for other in self.journals.values())]

    def going_on(self, name: str) -> Saved | None:
        """Return an element's part, if its events follow on from those that the checkpoint saw."""
        planned, part = self._plan[name], self.parts.get(name)
        if part is None or planned.placed.kind == "input":
            return part if name in self._going_on else None
        inputs = (self.parts[each]["name"] for each in planned.inputs if each in self._going_on and each in self.parts)
        follows = (part["live"] and planned.supply.live) or any(each in part["inputs"] for each in inputs)
        return part if follows else None

    def has_same_destination(self, name: str) -> bool:
        """Tell whether an output writes where it did. Its folder may have been moved."""
        now, part = self._now[name], self.parts[name]
        return _same("destination")(now, part) or _same("options")(now, part)

    def _is_taken(self, part: Saved) -> bool:
        return any(part is each for each in self.parts.values())

    def _match(self, kind: str, tests: Sequence[_Test], only: str | None = None) -> None:
        for test in tests:
            for name, now in self._now.items():
                if (
                    now["kind"] == kind
                    and only in (name, None)
                    and name not in self.parts
                    and name not in self.journals
                ):
                    free = (each for each in self._saved if each["kind"] == kind and not self._is_taken(each))
                    if part := next((each for each in free if "journal" not in each and test(now, each)), None):
                        self.parts[name] = part

    def _match_journals(self, journals: Sequence[Journal]) -> None:
        """An input whose options have changed keeps its journal if it keeps its name."""
        live = {name: now for name, now in self._now.items() if now["kind"] == "input" and now["live"]}
        for test in (_same("name", "source"), _same("source"), _same("name")):
            for name, now in live.items():
                for each in journals:
                    free = name not in self.journals and all(each is not other for other in self.journals.values())
                    if free and test(now, {"name": each.input, "source": each.source}):
                        self.journals[name] = each
        parts = {each["journal"]: each for each in self._saved if "journal" in each}
        self.parts |= {name: parts[each.name] for name, each in self.journals.items() if each.name in parts}

    def _same_step(self, now: Saved, part: Saved) -> bool:
        if self._plan[now["name"]].placed.named:
            return bool(now["name"] == part["name"])
        return now["options"] == part["options"] and self._reads_the_same(now, part)

    def _same_name(self, now: Saved, part: Saved) -> bool:
        return _same("name", "options")(now, part)

    def _reads_the_same(self, now: Saved, part: Saved) -> bool:
        was = {name: each["name"] for name, each in self.parts.items()}
        reads = {port: [[was.get(name), out] for name, out in links] for port, links in now["reads"].items()}
        return bool(reads == part["reads"])

    def _judge(self, group: Sequence[str]) -> None:
        """Decide whether a group's stored inputs go on where they were."""
        stored = {
            name: source
            for name in group
            if name in self._now and isinstance(source := self._plan[name].placed.element, StoredInput)
        }
        self.signatures |= {name: source.signature() for name, source in stored.items()}
        able = {name for name in stored if name in self.parts and self._has_same_records(name)}
        self.notices += [
            f"{name}: its records have changed since the checkpoint, so it begins at its first row."
            for name in stored
            if name in self.parts and name not in able
        ]
        if len(stored) == len(group) and len(able) < len(group):
            return
        if len(able) == len(group) and all(self.parts[name]["ended"] for name in group):
            if not self._is_as_it_finished(group):
                self.notices.append(f"{group[0]}: the last run failed or was of other options, so it begins again.")
                return
            self.notices.append(f"{group[0]}: it has already run to its end. Remove the state folder to run it again.")
        self._going_on |= able

    def _has_same_records(self, name: str) -> bool:
        part = self.parts[name]
        same_times = has_same_times(definition_from(part["definitions"]["out"]), self._plan[name].carried)
        return same_times and part["signature"] == self.signatures[name]

    def _is_as_it_finished(self, group: Sequence[str]) -> bool:
        outputs = [
            name for name, each in self._plan.items() if each.placed.kind == "output" and each.inputs[0] in group
        ]
        for name in upstream_of(described(self._plan), outputs):
            now, part, planned = self._now[name], self.parts.get(name), self._plan[name]
            if part is None or part["failed"] or not self._reads_the_same(now, part):
                return False
            if not _same("options")(now, part) or not _same_definitions(now, part):
                return False
            for each, resource in planned.resources.items():
                saved = part["resources"].get(each)
                if saved and not Held.first(resource, planned.versions[each], 0).is_as_saved(saved):
                    return False
        return True

    def _why_reset(self, planned: Planned, part: Saved) -> str | None:
        assert planned.operator is not None
        if part["options"] != self._now[planned.name]["options"]:
            return "its options changed"
        for port, facts in part["definitions"].items():
            if not read_alike(definition_from(facts), planned.incoming.get(port), planned.operator.reads):
                return "the fields that it reads changed"
        return None if self.going_on(planned.name) else "its input begins again"


def _same(*keys: str) -> _Test:
    return lambda now, part: all(now[key] == part[key] for key in keys)


def _same_definitions(now: Saved, part: Saved) -> bool:
    new, old = ({port: definition_from(facts) for port, facts in each["definitions"].items()} for each in (now, part))
    return new.keys() == old.keys() and all(new[port].is_like(old[port]) for port in new)
