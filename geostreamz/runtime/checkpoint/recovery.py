"""What a plan takes over from an earlier run: from its checkpoint, or from what it left in memory."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from geostreamz.contracts.description import upstream_of
from geostreamz.contracts.input import Input, StoredInput
from geostreamz.events.batch import wall_clock
from geostreamz.runtime.identity import Identity, source_digest
from geostreamz.runtime.plan import PhysicalNode, Plan, described, input_groups
from geostreamz.runtime.plan_diff import REMOVED, PlanDiff
from geostreamz.runtime.sources.live.journals import Journal
from geostreamz.runtime.sources.replay import has_same_times
from geostreamz.runtime.versions import ResourceVersions
from geostreamz.storage.record_table import definition_from

_SET_ASIDE_FOR = 30 * 86_400 * 10**6  # microseconds


class Recovery:
    """The saved part and the journal of each element of a plan. Making one reads, and changes nothing."""

    def __init__(
        self, plan: Plan, new: Collection[str], saved: Sequence[Identity], journals: Sequence[Journal], *, files: bool
    ) -> None:
        """Only the elements that are `new` to the run take anything over.

        Without `files`, stored inputs begin at their first row unless they are merged with a live one.
        """
        self.plan, self._all_journals = plan, {journal.name: journal for journal in journals}
        known = {part.get("journal") for part in saved}
        unknown = [_identity_of(journal) for journal in journals if journal.name not in known]
        self.diff = diff = PlanDiff([*saved, *unknown], plan, self._has_same_source, only=new)
        self.signatures: dict[str, Any] = {}
        self.notices: list[str] = []
        live = [
            name
            for name, old in diff.previous.items()
            if old["kind"] == "input" and old["live"] and diff.new[name]["live"]
        ]
        self.journals = {
            name: self._all_journals[old["journal"]] for name in live if "journal" in (old := diff.previous[name])
        }
        self.resumed_inputs = set(live)
        for group in input_groups(plan):
            if files or any(plan[name].upstream.live for name in group):
                self._choose_resumed_inputs(group)
        self.parts = {name: old for name, old in diff.previous.items() if self._goes_on(name) and "counts" in old}
        """The part of each element whose events follow on from the earlier run's."""
        self.queues = {name: old["outbox"] for name, old in diff.previous.items() if old.get("outbox")}
        stateful = [part for part in saved if part.get("state") and (files or part["live"])]
        self.resets = [(old, reason) for old in stateful if (reason := diff.why_reset(old, self.resumed_inputs))]
        """The old steps whose state cannot go on and has yet to be closed, each with the reason."""
        self.queues_left = [part for part in saved if part.get("outbox") and not diff.new_name(part)]
        self.journals_left = [
            journal for journal in journals if all(journal is not other for other in self.journals.values())
        ]

    def has_same_destination(self, name: str) -> bool:
        """Tell whether an output writes where it did. Its folder may have been moved."""
        return any(self.diff.new[name][key] == self.diff.previous[name][key] for key in ("destination", "options"))

    def is_reset(self, name: str) -> bool:
        """Tell whether a step must not be given the state in its part."""
        return any(old is self.parts[name] for old, _ in self.resets)

    def note_resumed(self, parts: dict[str, Identity]) -> None:
        """Have these parts go on under these names, as the plan from before an edit. The edit will reset them."""
        self.parts |= parts
        self.resets = [(old, why) for old, why in self.resets if all(old is not part for part in parts.values())]

    def forget(self, names: Iterable[str]) -> None:
        """Drop what these elements have taken over, so that nothing takes it twice."""
        for name in names:
            for taken in (self.parts, self.queues, self.journals):
                taken.pop(name, None)

    def set_aside(self) -> list[Identity]:
        """Return the state of removed steps that no output was left to close, in case they come back soon."""
        now = wall_clock()
        removed = ({"set_aside": now, **old} for old, reason in self.resets if reason == REMOVED and old["live"])
        return [part for part in removed if now - part["set_aside"] < _SET_ASIDE_FOR]

    def reset_notices(self) -> list[str]:
        """Return what the user should hear of the state that is not used."""
        return [
            f"{old['name']}: {REMOVED}. Its state is kept for 30 days, in case it comes back."
            if reason == REMOVED and old["live"]
            else f"{self.diff.new_name(old) or old['name']}: its state is reset, because {reason}."
            for old, reason in self.resets
            if "set_aside" not in old or reason != REMOVED
        ]

    def _has_same_source(self, node: PhysicalNode, old: Identity) -> bool:
        assert isinstance(node.logical.element, Input)
        source = self._all_journals[old["journal"]].source if "journal" in old else old["source"]
        return bool(source == source_digest(node.logical.element))

    def _goes_on(self, name: str) -> bool:
        if (kind := self.plan[name].logical.kind) == "input":
            return name in self.resumed_inputs
        return self.diff.continues_stream(name, self.resumed_inputs) and (
            kind == "output" or self.diff.is_same_step(name)
        )

    def _choose_resumed_inputs(self, group: Sequence[str]) -> None:
        """Decide whether a group's stored inputs go on where they were."""
        diff = self.diff
        stored = {
            name: source
            for name in group
            if name in diff.new and isinstance(source := self.plan[name].logical.element, StoredInput)
        }
        self.signatures |= {name: source.signature() for name, source in stored.items()}
        known = [name for name in stored if diff.has_same_source(name)]
        able = set(filter(self._has_same_records, known))
        self.notices += [
            f"{name}: its records have changed since the checkpoint, so it begins at its first row."
            for name in known
            if name not in able
        ]
        if len(stored) == len(group) and len(able) < len(group):
            return
        if len(able) == len(group) and all(diff.previous[name]["ended"] for name in group):
            if not self._is_as_it_finished(group):
                self.notices.append(f"{group[0]}: the last run failed or was of other options, so it begins again.")
                return
            self.notices.append(f"{group[0]}: it has already run to its end. Remove the state folder to run it again.")
        self.resumed_inputs |= able

    def _has_same_records(self, name: str) -> bool:
        old = self.diff.previous[name]
        same_times = has_same_times(definition_from(old["definitions"]["out"]), self.plan[name].input_definition)
        return same_times and old["signature"] == self.signatures[name]

    def _is_as_it_finished(self, group: Sequence[str]) -> bool:
        plan, diff = self.plan, self.diff
        outputs = [name for name, node in plan.items() if node.logical.kind == "output" and node.inputs[0] in group]
        for name in upstream_of(described(plan), outputs):
            new, old, node = diff.new[name], diff.previous.get(name), plan[name]
            if old is None or old["failed"] or not diff.reads_the_same(new, old):
                return False
            if new["options"] != old["options"] or not _same_definitions(new, old):
                return False
            for key, resource in node.resources.items():
                saved = old["resources"].get(key)
                if saved and not ResourceVersions.first(resource, node.versions[key], 0).is_as_saved(saved):
                    return False
        return True


def _identity_of(journal: Journal) -> Identity:
    """Return what is known of the input of a journal that is newer than the checkpoint."""
    return {"name": journal.input, "kind": "input", "live": True, "journal": journal.name}


def _same_definitions(one: Identity, other: Identity) -> bool:
    new, old = (
        {port: definition_from(metadata) for port, metadata in identity["definitions"].items()}
        for identity in (one, other)
    )
    return new.keys() == old.keys() and all(new[port].is_like(old[port]) for port in new)
