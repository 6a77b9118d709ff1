"""Checks that several steps make, of their definitions and of their rows."""

from collections.abc import Container, Mapping

from geostreamz.contracts.step import Emitter
from geostreamz.events.batch import NO_TIME, Batch
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.problems import Problems
from geostreamz.messages import Error

_HOW_TO_GIVE = {"track_id": "track_id=", "geometry": "x= and y=, or geometry="}
OTHER_INTO = "Choose another name with 'into'."
"""The fix, for `with_new_fields`, of a step whose option `into` names its new fields."""


def need_roles(definition: Definition, *roles: str) -> None:
    """Refuse a flow that lacks one of `roles`."""
    for role in roles:
        if getattr(definition, role) is None:
            raise Error(
                f"it needs events with the role {role}, and {definition.name!r} has none. "
                f"Give the definition {_HOW_TO_GIVE[role]}, and do not drop those fields upstream."
            )


def single_valued(definition: Definition, name: str) -> Field:
    """Return a field that events can be matched by."""
    field = definition.at(name)
    if field.many or field.type in ("group", "geometry"):
        raise Error(f"{name!r} is a {field.label}. Name a field that holds single values.")
    return field


def with_new_fields(definition: Definition, new: Mapping[str, Field], fix: str) -> Definition:
    """Return `definition` with fields added, none of which may overwrite one that is there."""
    if taken := [name for name in new if name in definition]:
        raise Error(f"it would overwrite the events' own {', '.join(map(repr, taken))}. {fix}")
    return definition.with_fields(new)


def timed(batch: Batch, out: Emitter) -> Batch:
    """Return the rows that have a time, and reject the others: those of a file with no time field."""
    timeless = batch.time == NO_TIME
    if timeless.any():
        out.reject(batch, Problems.where(timeless, "the event has no time. Give the definition time=."))
    return batch.filter(~timeless)


def free_name(name: str, taken: Container[str], prefix: str) -> str:
    """Return a name, with a prefix if it is taken."""
    while name in taken:
        name = prefix + name
    return name
