"""What a draft of a generator gives, and which of its parts is at fault."""

from typing import Any

import geostreamz as gs
from geostreamz.extension import FormError
from geostreamz_widgets.editors.previews import preview
from geostreamz_widgets.shared import texts

_PRIVATE_SERVICE = "geostreamz.widgets.generator"
_ROWS_SHOWN = 20


def try_draft(base: gs.inputs.Generator, draft: dict[str, Any]) -> tuple[gs.inputs.Generator | None, dict[str, Any]]:
    """Return `base` with the draft's fields and options, or None, and what to show beside them."""
    problems: dict[str, str] = {}
    try:
        base = gs.catalog.from_form(type(base), draft["options"], base)
    except FormError as error:
        problems = error.problems
    rows = [row for row in draft["fields"] if row["name"].strip() or row["text"].strip()]
    faults = _unfinished(rows)
    generator, shown = None, {}
    try:
        generator, definition = _built(base, [row for row in rows if row["id"] not in faults])
        if not faults and not problems:
            flow = gs.Service(_PRIVATE_SERVICE).input(generator, definition)
            shown["preview"] = texts.as_table(preview(flow, _ROWS_SHOWN))
        fields = dict(definition.fields)
    except gs.Error as error:
        generator, fields = None, _one_by_one(base, rows, faults)
        if not faults:
            problems[""] = str(error)
    types = {row["id"]: fields[row["name"]].label for row in rows if row["name"] in fields and row["id"] not in faults}
    shown |= {"types": types, "faults": faults, "problems": problems}
    return None if faults or problems else generator, shown


def _built(base: gs.inputs.Generator, rows: list[dict[str, str]]) -> tuple[gs.inputs.Generator, gs.Definition]:
    generator = base.copy(fields={row["name"]: row["text"] for row in rows})
    definition = generator.infer()
    assert definition is not None
    return generator, definition


def _unfinished(rows: list[dict[str, str]]) -> dict[str, str]:
    faults, names = {}, set()
    for row in rows:
        if not row["name"].strip():
            faults[row["id"]] = "a field needs a name."
        elif row["name"] in names:
            faults[row["id"]] = f"another field is called {row['name']!r}."
        elif not row["text"].strip():
            faults[row["id"]] = "give an expression, such as random(0, 100)."
        names.add(row["name"])
    return faults


def _one_by_one(base: gs.inputs.Generator, rows: list[dict[str, str]], faults: dict[str, str]) -> dict[str, gs.Field]:
    """Add to `faults` each row that cannot follow the sound ones before it, and return the fields of those."""
    sound: list[dict[str, str]] = []
    fields: dict[str, gs.Field] = {}
    for row in rows:
        if row["id"] not in faults:
            try:
                fields = dict(_built(base, [*sound, row])[1].fields)
                sound.append(row)
            except gs.Error as error:
                text = str(error).removeprefix("fields: ").removeprefix("fields.")
                faults[row["id"]] = text.removeprefix(f"{row['name']}: ")
    return fields
