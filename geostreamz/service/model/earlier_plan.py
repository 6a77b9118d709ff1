"""The plan that a checkpoint was taken of, made again so that an edit between two runs is an edit to a running service.

A start runs it first, when the edit resets a step. The events in the journal then meet the steps that they would have
met, and open visits and incidents are closed by the steps, and through the filters, that opened them.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

from geostreamz.contracts.description import Link, LogicalNode, upstream_of
from geostreamz.contracts.element import Element
from geostreamz.contracts.input import LiveInput, SourceContext
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.messages import Error, about
from geostreamz.outputs import File
from geostreamz.runtime.checkpoint.recovery import Recovery
from geostreamz.runtime.identity import Identity, digest
from geostreamz.runtime.plan import EarlierPlan, PhysicalNode, Plan, described
from geostreamz.service.model.element_types import model_for
from geostreamz.service.model.numbering import numbered
from geostreamz.service.model.planner import FENCES, open_operators, plan_element
from geostreamz.storage.record_table import definition_from


class _RemovedInput(LiveInput):
    """A stand-in, which gives no events, for an input that the new plan no longer has."""

    type: Literal["removed"] = "removed"

    def listen(self, context: SourceContext) -> Callable[[], None]:
        return lambda: None


def earlier_plan(recovery: Recovery) -> EarlierPlan | None:
    """Return the old steps, under their new names and with the new inputs and outputs, if any has state to close."""
    diff, plan = recovery.diff, recovery.plan
    old = {part["name"]: part for part in diff.old if "reads" in part and "set_aside" not in part}
    going_on = {part["name"]: name for name, part in recovery.parts.items() if old.get(part["name"]) is part}
    going_on = {previous: name for previous, name in going_on.items() if not _begins_another_file(recovery, name)}
    outputs = [name for name in going_on if old[name]["kind"] == "output"]
    closable, left = _upstream(old, outputs), [step for name in outputs for step in diff.steps_left(going_on[name])]
    closing = [*(part for part, _ in recovery.resets), *(part for part in left if part["state"])]
    if not any(part["name"] in closable and old[part["name"]] is part for part in closing):
        return None
    wanted = _upstream(old, list(going_on))
    earlier: dict[str, PhysicalNode] = {}
    parts: dict[str, Identity] = {}
    links: dict[str, Link] = {}  # what stands for each old element
    for part in (identity for name, identity in old.items() if name in wanted):
        new_name = diff.new_name(part)
        successor = plan[new_name] if new_name else None
        if part["kind"] == "input" and part["name"] not in going_on:
            new_name = successor = None
        sources = {
            port: tuple(Link(links[name].name, links[name].port or out) for name, out in reads)
            for port, reads in part["reads"].items()
        }
        if (element := _element(part, successor)) is None:
            passed = [link for several in sources.values() for link in several]
            if part["state"] or len(passed) > 1:
                raise Error(f"the removed step {part['name']} cannot be made again")
            links[part["name"]] = passed[0]  # such as a function of the user's that is gone
            continue
        name = new_name or next(
            candidate for candidate in numbered(part["name"]) if candidate not in plan and candidate not in earlier
        )
        logical = LogicalNode(name, element, sources, None, successor.logical.named if successor else False)
        with about(part["name"]):
            earlier[name] = _planned(logical, part, successor, earlier)
        links[part["name"]] = Link(name)
        if successor or part["kind"] == "step":
            parts[name] = part if _can_restore(earlier[name], part) else {**part, "state": None}
    open_operators(earlier)
    lacks_outputs = any(identity["kind"] == "output" and name not in going_on for name, identity in old.items())
    added = _new_branches(plan, earlier) if lacks_outputs else {}
    return EarlierPlan(earlier | (added or {}), parts, replays=added is not None)


def _new_branches(plan: Plan, earlier: Plan) -> dict[str, PhysicalNode] | None:
    """Return the new outputs with their new steps, or None if they do not fit the old steps.

    They may have taken the place of an old output, and so be owed the events in the journal.
    """
    outputs = [name for name, node in plan.items() if node.logical.kind == "output" and name not in earlier]
    needed = upstream_of(described(plan), outputs)
    added = {name: node for name, node in plan.items() if name in needed and name not in earlier}
    for name in {link.name for node in added.values() for link in node.logical.links} & earlier.keys():
        if (earlier[name].outgoing, earlier[name].inputs) != (plan[name].outgoing, plan[name].inputs):
            return None
    return added


def _begins_another_file(recovery: Recovery, name: str) -> bool:
    """Tell whether an output's file was taken away to make room for other columns, so it must get no old ones."""
    element, diff = recovery.plan[name].logical.element, recovery.diff
    is_gone = isinstance(element, File) and not (element.path.is_url or element.path.path.exists())
    return is_gone and diff.previous[name]["definitions"] != diff.new[name]["definitions"]


def _upstream(old: Mapping[str, Identity], names: list[str]) -> set[str]:
    """Return `names` and all that they read, but for those whose upstream is of a still earlier plan."""
    found: dict[str, set[str]] = {}
    for name, part in old.items():
        read = [source for links in part["reads"].values() for source, _ in links]
        if all(source in found for source in read):
            found[name] = {name}.union(*(found[source] for source in read))
    return set().union(*(found.get(name, ()) for name in names))


def _element(part: Identity, successor: PhysicalNode | None) -> Element | None:
    new = successor.logical.element if successor else None
    if part["kind"] != "step":
        return new or _RemovedInput()
    same_type = new if new and new.type == part["type"] else None
    if (options := part.get("plain_options")) is None or (new and digest(new.fingerprint()) == part["options"]):
        return same_type
    model = type(same_type) if same_type else model_for("step", part["type"])
    return model(**{name: _option(value, getattr(new, name, None)) for name, value in options.items()})


def _can_restore(physical: PhysicalNode, part: Identity) -> bool:
    """Tell whether a step can take its old state. One whose old options are unknown has the new, which may not fit."""
    if part.get("state") and part.get("plain_options") is None:
        try:
            physical.bind(physical.versions).restore(part["state"].read().tables)
        except Exception:  # noqa: BLE001 - a step may raise anything
            return False
    return True


def _option(value: Any, new: Any) -> Any:
    """Return an option's value. Fences get their contents from the checkpoint."""
    if isinstance(value, Mapping) and FENCES in value:
        return new if isinstance(new, Geofences) else Geofences(label=value[FENCES])
    return value


def _planned(logical: LogicalNode, part: Identity, successor: PhysicalNode | None, earlier: Plan) -> PhysicalNode:
    if part["kind"] == "input" and (metadata := part["definitions"]["out"]):
        definition = definition_from(metadata)
        is_same = successor and successor.input_definition and successor.input_definition.is_like(definition)
        logical = replace(logical, definition=successor.logical.definition if successor and is_same else definition)
    physical = plan_element(logical, {link: earlier[link.name] for link in logical.links}, connect=True)
    return replace(physical, withheld=part["withheld"], earlier_options=part["options"])
