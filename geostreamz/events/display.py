"""A definition as a table, for a terminal and for a notebook."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import TYPE_CHECKING

from geostreamz.events.field import Field

if TYPE_CHECKING:
    from geostreamz.events.definition import Definition

_HEADER = ("field", "type", "role", "details")
_WIDEST_DETAIL = 60


def as_text(definition: "Definition") -> str:
    """Return the definition as aligned lines."""
    rows = [_HEADER, *_rows(definition.fields, _roles(definition))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n  ".join([_title(definition), *lines])


def as_html(definition: "Definition") -> str:
    """Return the definition as an HTML table."""

    def line(tag: str, cells: tuple[str, ...]) -> str:
        inner = "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{inner}</tr>"

    body = "".join(line("td", row) for row in _rows(definition.fields, _roles(definition)))
    return (
        f'<table><caption style="text-align:left">{escape(_title(definition))}</caption>'
        f"<thead>{line('th', _HEADER)}</thead><tbody>{body}</tbody></table>"
    )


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
