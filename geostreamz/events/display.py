"""A definition as a table, for a terminal and for a notebook."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from geostreamz.events.field import Field
from geostreamz.events.text_tables import as_lines, as_table

if TYPE_CHECKING:
    from geostreamz.events.definition import Definition

_HEADER = ("field", "type", "role", "details")
_WIDEST_DETAIL = 60


def as_text(definition: "Definition") -> str:
    """Return the definition as aligned lines."""
    return as_lines(_title(definition), [_HEADER, *_rows(definition.fields, _roles(definition))])


def as_html(definition: "Definition") -> str:
    """Return the definition as an HTML table."""
    return as_table(_title(definition), [_HEADER, *_rows(definition.fields, _roles(definition))])


def _title(definition: "Definition") -> str:
    kind, _, name = definition.owner.partition(":")
    origin = {"user": "yours", "input": f"inferred from {name}", "step": f"derived by {name}"}[kind]
    return f"Definition {definition.name} ({origin})"


def _roles(definition: "Definition") -> dict[str | None, str]:
    roles = {definition.track_id: "track id", definition.time: "time"}
    if isinstance(definition.geometry, str):
        return roles | {definition.geometry: "geometry"}
    crs = str(definition.crs)[:_WIDEST_DETAIL]
    return roles | {name: f"{axis} ({crs})" for name, axis in zip(definition.geometry_fields, "xyz", strict=False)}


def _rows(fields: Mapping[str, Field], roles: Mapping[str | None, str], prefix: str = "") -> Iterator[tuple[str, ...]]:
    for name, field in fields.items():
        options = field.model_dump(mode="json", exclude_defaults=True, exclude={"type", "many", "fields"})
        details = ", ".join(f"{option}: {str(value)[:_WIDEST_DETAIL]}" for option, value in options.items())
        yield prefix + name, field.label, roles.get(name, ""), details
        yield from _rows(field.fields or {}, {}, f"{prefix}{name}.")
