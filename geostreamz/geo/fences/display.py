"""A collection of fences as a table, for a terminal and for a notebook."""

from geostreamz.events.text_tables import as_lines, as_table
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.crs import describe

_MOST_ROWS = 10
_MOST_ATTRIBUTES = 4
_WIDEST_CELL = 40


def as_text(fences: FenceSet, label: str) -> str:
    """Return the first fences as aligned lines."""
    return as_lines(_title(fences, label), _rows(fences) if len(fences) else [])


def as_html(fences: FenceSet, label: str) -> str:
    """Return the first fences as an HTML table."""
    return as_table(_title(fences, label), _rows(fences))


def _title(fences: FenceSet, label: str) -> str:
    count = f"{len(fences):,} fence{'' if len(fences) == 1 else 's'}"
    shown = f", the first {_MOST_ROWS} shown" if len(fences) > _MOST_ROWS else ""
    return f"Geofences {label} ({count} in {describe(fences.crs)}{shown})"


def _rows(fences: FenceSet) -> list[list[str]]:
    attributes = fences.attribute_names[:_MOST_ATTRIBUTES]
    rows = [["category", "name", "shape", *attributes]]
    for position in range(min(len(fences), _MOST_ROWS)):
        fence = fences[position]
        shape = f"circle of {fence.circle.radius:,.10g} m" if fence.circle else fence.shape.geom_type
        values = ("" if fence.attributes[name] is None else str(fence.attributes[name]) for name in attributes)
        rows.append([fence.category, fence.name, shape, *values])
    return [[_shortened(cell) for cell in row] for row in rows]


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."
