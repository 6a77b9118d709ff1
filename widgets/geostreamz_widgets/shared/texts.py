"""Values as a person reads them."""

from datetime import datetime
from typing import Any

import pandas as pd
import shapely

import geostreamz as gs

_LONGEST = 200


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
    return str(error) if isinstance(error, gs.Error) else f"{type(error).__name__}: {error}"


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
