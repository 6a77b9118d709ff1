"""Values as a person reads them."""

import re
from datetime import datetime
from typing import Any

import pandas as pd
import shapely

import geostreamz as gs

_LONGEST = 200
# The engine's advice is for a cell. Each pattern is followed by the same advice for someone with a form.
_ADVICE = (
    (r"See withheld\(\), and start with send=True to send", "Press Send for real to send"),
    (r" reset\(\) begins afresh, and state=False keeps no folder\.", ""),
    (r"active_until(.*)active_from", r"Until\1From"),
    (r"See rejects\(\)", "See its rejects"),
    (
        r"rejects\(\) now holds only its newest rejects(.*)give flow.rejects",
        r"only its newest rejects are kept\1give them",
    ),
    (r"Call run\(\) to begin", "Press Stop and Start to begin"),
    (r"Call run\(\) for", "Press Stop and Start for"),
    (r"Add one with flow\.output\(\.\.\.\)", "Add one"),
    (
        r"Give it one, such as gs\.Definition\.infer\(some_records\)",
        "Choose the input's Edit definition…, which can infer one from the records that arrive while it runs",
    ),
    (r"Give some records: preview\(sample=\[\.\.\.\]\)", "Its rows show once it has started and records arrive"),
    (r": Memory\(last=10_000\)", " under Last, such as 10000"),
    (r"gs\.outputs\.GeoPackage.*?type: geopackage", "the type geopackage"),
    (r", such as fields=\{'n': 'event_number\(\)'\}", ", such as n = event_number()"),
    (r"with one of adds=.*", "under Adds, such as speed: double, or under Returns."),
    (r"choose='priority' and priority='ATTRIBUTE'", "the choice priority and an attribute under Priority"),
    (r"prefix='(\w+)'", r"\1"),
    (r"x= and y=, or geometry=", "x and y, or a geometry"),
    (r"Give the definition (time|track)(_id)?=", r"Give a field of the definition that role"),
    (r"Give it fences=", "Choose some under Fences"),
    (r"it is given record=", "it has a folder under Record"),
    (
        r"Give the field (a 'format'|'decimal' and 'thousands'), as in fields=.*",
        "Choose how it is written, with Edit definition…",
    ),
    (r"Write it in Python, as an apply step", "Give it the type of a step that does the same, or apply"),
)


def as_text(value: Any) -> str:
    """Return a value in a line or two.

    >>> as_text([31.0, 22.224000000000004, None])
    '31, 22.224, '
    """
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    match value:
        case float():
            return f"{value:.15g}" if value.is_integer() else f"{value:.10g}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S} UTC"
        case list():
            text = ", ".join(map(as_text, value[:_LONGEST]))
        case dict():
            text = ", ".join(f"{name}: {as_text(item)}" for name, item in value.items())
        case bytes():
            text = shapely.from_wkb(value).wkt
        case _:
            text = str(value)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"


def counted(count: int, noun: str) -> str:
    """Return a number of things.

    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


def reason(error: BaseException) -> str:
    """Return an exception as a sentence, for where no cell can show it."""
    return for_a_form(str(error)) if isinstance(error, gs.Error) else f"{type(error).__name__}: {error}"


def for_a_form(message: str) -> str:
    """Return a message of the engine with no advice to write Python.

    >>> for_a_form("Set a prefix, such as prefix='zone_'.")
    'Set a prefix, such as zone_.'
    """
    for pattern, advice in _ADVICE:
        message = re.sub(pattern, advice, message)
    return message


def roles(definition: gs.Definition) -> dict[str, str]:
    """Return the role of each field that has one."""
    axes = ("geometry",) if isinstance(definition.geometry, str) else ("x", "y", "z")
    named = [(definition.track_id, "track id"), (definition.time, "time")]
    return {name: role for name, role in [*named, *zip(definition.geometry_fields, axes, strict=False)] if name}


def title(definition: gs.Definition, row: dict[str, Any], label: str | None) -> str:
    """Return what an event's track is called: its `label` field, else its id."""
    return as_text(row.get(label or "")) or as_text(row.get(definition.track_id or "")) or definition.name


def as_table(frame: pd.DataFrame) -> dict[str, Any]:
    """Return a few rows as texts, for `table` in static/parts.js."""
    return {
        "columns": [as_text(name) for name in frame.columns],
        "numeric": [pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes],
        "rows": [[as_text(value) for value in row] for row in frame.itertuples(index=False)],
    }
