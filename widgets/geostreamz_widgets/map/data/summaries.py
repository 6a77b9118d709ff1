"""The flows whose rows are no positions of tracks: trips, stops, driven edges, the state of streets, and windows."""

from functools import lru_cache
from typing import Any

import geostreamz as gs
from geostreamz.extension import CELL, AnyFlow, AnyService


def is_streets(definition: gs.Definition | None) -> bool:
    """Tell whether rows are those of a coverage step. A street never grows old or silent."""
    return bool(definition and definition.time == "as_of" and "last_driven" in definition)


def is_cells(definition: gs.Definition | None) -> bool:
    """Tell whether rows are the windows of cells, of which a map shows the newest."""
    is_window = definition and definition.time == "window_end" and definition.geometry
    return bool(definition and is_window and any(CELL in field.tags for field in definition.fields.values()))


def statistic_of(definition: gs.Definition) -> str | None:
    """Return the field that shades cells by default: the first statistic that is a number, or else the count."""
    names = list(definition.fields)
    statistics = names[names.index("count") + 1 :] if "count" in names else names
    numbers = (name for name in statistics if definition[name].label in ("long", "double") and "revision" not in name)
    return next(numbers, "count" if "count" in names else None)


def is_stops(definition: gs.Definition) -> bool:
    """Tell whether rows are the stops of a trips step."""
    return definition.time == "stop_end"


def is_summary(definition: gs.Definition) -> bool:
    """Tell whether rows are of any of these kinds, and so no track that is in a fence."""
    return is_streets(definition) or _is_past(definition) or definition.time == "window_end"


def _is_past(definition: gs.Definition) -> bool:
    return definition.time in ("trip_end", "stop_end") or (definition.time == "left" and "edge_id" in definition)


def as_shown(batch: gs.Batch) -> gs.Batch:
    """Return rows that each stay on the map, and do not replace their track's last, with no track id."""
    definition = batch.definition
    if definition.track_id and _is_past(definition):
        batch = batch.filter(~batch.removals)
        return gs.Batch(_untracked(definition), batch.data, batch.stamps, batch.end)
    return batch


@lru_cache(maxsize=32)
def _untracked(definition: gs.Definition) -> gs.Definition:
    return definition.copy(track_id=None)


def drawn_for(source: Any) -> Any:
    """Return the flow to watch for a source. A coverage step's own rows come only at its end."""
    is_table = isinstance(source, AnyFlow) and is_streets(source.definition) and "changes" in source.ports
    return source["changes"] if is_table else source


def companions(source: Any) -> dict[str, Any]:
    """Return the flows that are drawn with a source, by name: a service's streets, trips and cells; a trip's stops."""
    if isinstance(source, AnyFlow):
        is_trips = source.definition and source.definition.time == "trip_end" and "stops" in source.ports
        return {f"stops of {source.name}": source["stops"]} if is_trips else {}
    found: dict[str, Any] = {}
    for name, logical in source.newest.description.items() if isinstance(source, AnyService) else ():
        is_shaded = isinstance(logical.element, gs.steps.Window) and is_cells(source.newest[name].definition)
        if is_shaded or isinstance(logical.element, gs.steps.Coverage | gs.steps.Trips):
            found |= {name: source.newest[name], **companions(source.newest[name])}
    return found
