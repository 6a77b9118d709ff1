"""A definition as the editor's form holds it, and back.

A form may be wrong in any way. Each field is a row with an id, by which roles and problems name it.
"""

import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import geostreamz as gs

Form = dict[str, Any]
Problems = dict[str, dict[str, str]]
"""By a row's id or a role: the `control` that is at fault, and the `text`."""

ROLES = ("track_id", "time", "geometry", "x", "y", "z")
_NUMBERS = ("short", "integer", "long", "float", "double")
_OWN_OPTIONS = {"date": ("format", "timezone", "time_of_day", "unit"), "geometry": ("shape", "crs")}
_DECIMAL_COMMA = re.compile(r'(?<![^\s])-?[\d.]+,\d+(?![\d"])')
_WGS84 = "EPSG:4326"


def form_of(definition: gs.Definition | None) -> Form:
    """Return the form of a definition, or an empty one."""
    form: Form = {"name": "events", "owner": "user", "fields": [], "crs": _WGS84, **dict.fromkeys(ROLES, "")}
    if definition is None:
        return form
    rows = _rows(_own_fields(definition), itertools.count())
    ids = {name: row["id"] for name, row in by_path(rows).items()}
    roles = {"track_id": definition.track_id, "time": definition.time}
    if isinstance(place := definition.geometry, gs.Coordinates):
        roles |= {"x": place.x, "y": place.y, "z": place.z}
        form |= {"geometry": "xy", "crs": place.crs}
    else:
        roles["geometry"] = place
    form |= {role: ids[name] for role, name in roles.items() if name}
    return form | {"name": definition.name, "owner": definition.owner, "fields": rows}


def definition_of(form: Form) -> tuple[gs.Definition | None, Problems]:
    """Return the definition, or None and what is wrong."""
    problems: Problems = {}
    fields = _fields(form["fields"], problems)
    if not form["name"].strip():
        _blame(problems, "name", "name", "a definition needs a name.")
    if problems or not fields:
        return None, problems
    names = {row["id"]: name for name, row in by_path(form["fields"]).items()}
    roles: dict[str, Any] = {role: names.get(form[role]) for role in ROLES}
    axes = {axis: roles.pop(axis) for axis in "xyz"}
    if form["geometry"] == "xy":
        if missing := next((axis for axis in "xy" if not axes[axis]), None):
            _blame(problems, missing, missing, f"choose the field that holds {missing}.")
        else:
            with _blaming(problems, "crs", "crs"):
                roles["geometry"] = gs.Coordinates(**axes, crs=form["crs"].strip() or _WGS84)
    for role, given in roles.items():
        try:
            gs.Definition(fields=fields, **{role: given})
        except gs.Error as error:
            named, _, reason = str(error).partition(": ")
            at_fault, text = (named, reason) if named in ROLES else ("y", str(error))
            _blame(problems, at_fault, at_fault, text)
    if problems:
        return None, problems
    return gs.Definition(form["name"], fields=fields, owner=form["owner"], **roles), {}


def by_path(rows: list[Form], lead: str = "") -> dict[str, Form]:
    """Return the rows that may have a role: the fields, and under dotted names the members of groups."""
    groups = (row for row in rows if row["type"] == "group" and not row.get("many"))
    members = {
        path: row
        for group in groups
        for path, row in by_path(group.get("members", []), f"{lead}{group['name']}.").items()
    }
    return members | {lead + row["name"]: row for row in rows}


def _own_fields(definition: gs.Definition) -> Mapping[str, gs.Field]:
    """Return the fields without those that a member's role adds, so that a member is edited in one place."""
    own = {
        name: field for name, field in definition.fields.items() if not ("." in name and name in definition.role_fields)
    }
    with contextlib.suppress(gs.Error):
        if len(own) < len(definition.fields) and definition.copy(fields=own) == definition:
            return own
    return definition.fields


def listed(text: str) -> list[str]:
    """Return the items of a text that commas part.

    >>> listed('511, "n,a",')
    ['511', 'n,a']
    """
    return [
        item.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for item in row if item.strip()
    ]


def as_list(items: Any) -> str:
    """Return the text that `listed` reads."""
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(items)
    return text.getvalue()


def _rows(fields: Mapping[str, gs.Field], numbers: Iterator[int]) -> list[Form]:
    return [
        {
            "id": f"f{next(numbers)}",
            "name": name,
            "type": field.type,
            "many": field.many,
            "column": field.column or "",
            "nulls": ", ".join(as_list([code]) for code in field.nulls)
            if field.decimal == ","
            else as_list(field.nulls),
            "tags": as_list(field.tags),
            "marks": "" if (field.decimal, field.thousands) == (".", None) else field.decimal + (field.thousands or ""),
            "height": field.unit if field.unit in ("m", "ft") else "",
            "zeros": "" if field.leading_zeros else "rejected",
            **{option: getattr(field, option) or "" for option in _OWN_OPTIONS.get(field.type, ())},
            "members": _rows(field.fields or {}, numbers),
        }
        for name, field in fields.items()
    ]


def _fields(rows: list[Form], problems: Problems) -> dict[str, gs.Field]:
    fields, seen = {}, set()
    for row in rows:
        if not row["name"].strip():
            _blame(problems, row["id"], "name", "a field needs a name.")
        elif row["name"] in seen:
            _blame(problems, row["id"], "name", f"another field is called {row['name']!r}.")
        seen.add(row["name"])
        if field := _field(row, problems):
            fields[row["name"]] = field
    return fields


def _field(row: Form, problems: Problems) -> gs.Field | None:
    kind = row["type"]
    options: dict[str, Any] = {
        name: row[name].strip() for name in _OWN_OPTIONS.get(kind, ()) if row.get(name, "").strip()
    }
    options |= {"many": bool(row.get("many")), "tags": listed(row.get("tags", ""))}
    codes = row.get("nulls", "")
    if kind in _NUMBERS and row.get("marks", "").startswith(","):
        codes = _DECIMAL_COMMA.sub(r'"\g<0>"', codes.replace(";", ", "))
    options["nulls"] = [_code(code) for code in listed(codes)]
    if row.get("column", "") not in ("", row["name"]):
        options["column"] = row["column"]
    if kind in _NUMBERS and (marks := row.get("marks")):
        options |= {"decimal": marks[0], "thousands": marks[1:] or None}
    if kind in _NUMBERS and row.get("zeros"):
        options["leading_zeros"] = False
    if kind in (*_NUMBERS, "geometry") and row.get("height"):
        options["unit"] = row["height"]
    if kind == "group":
        options["fields"] = _fields(row.get("members", []), problems)
        if not row.get("members"):
            _blame(problems, row["id"], "type", "a group needs a member. Add one.")
        if not options["fields"]:
            return None
    with _blaming(problems, row["id"], "format"):
        return gs.Field(kind, **options)
    return None


def _code(text: str) -> int | float | str:
    for kind in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            if str(number := kind(text)) == text and math.isfinite(number):
                return number
    return text


def _blame(problems: Problems, place: str, control: str, text: str) -> None:
    problems.setdefault(place, {"control": control, "text": text})


@contextlib.contextmanager
def _blaming(problems: Problems, place: str, control: str) -> Iterator[None]:
    try:
        yield
    except gs.Error as error:
        option, _, reason = str(error).partition(": ")
        _blame(problems, place, *((option, reason) if option in gs.Field.model_fields else (control, str(error))))
