"""What the card beside a map says of a fence or a track, for static/card.js. Each waits for the service."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import geostreamz as gs
from geostreamz.extension import FenceUse
from geostreamz_widgets.map import track_search
from geostreamz_widgets.map.data.layer_data import LayerData
from geostreamz_widgets.map.data.positions import Points, PositionStore
from geostreamz_widgets.map.map_layer import MapLayer, track_ids
from geostreamz_widgets.map.outlines import newest_of_each, selection_for
from geostreamz_widgets.shared import texts

Card = dict[str, Any]
_MOST_ROWS, _MOST_TRANSITIONS, _MOST_CHARTED = 100, 10, 500
_CHARTED = ("short", "integer", "long", "float", "double", "boolean", "string")


def of_fence(
    layers: Sequence[MapLayer], shown: track_search.Shown, collection: gs.Geofences, alone: Any, use: FenceUse
) -> Card:
    """Return who is inside a fence and since when, by the geofence steps that use it, or else by the map's points."""
    fence, inside, is_followed = alone[0], [], False
    for data, label in {layer.data.service.name: (layer.data, layer.style.label) for layer in layers}.values():
        # A server's fences are fetched anew after each edit.
        steps = [step for step in data.steps if step.fences is not None and step.fences.label == collection.label]
        for step, visits in data.held(step for step in steps if step.prefix is not None):
            is_followed, start = True, f"{step.prefix}visit_start"
            names, categories = visits[f"{step.prefix}fence"], visits[f"{step.prefix}fence_category"]
            own = visits.filter(np.asarray(pc.and_(pc.equal(names, fence.name), pc.equal(categories, fence.category))))
            inside.append((own.take(np.asarray(pc.sort_indices(own[start]), np.int64)), label, start))
    if not is_followed:
        batches, label = newest_of_each([points for points, _ in shown]), shown[0][1] if shown else None
        inside = [
            (events.take(selection_for(alone, use, events.definition).locate(events)[0]), label, "")
            for events in batches
        ]
    rows, count = dict[object, list[Any]](), 0
    for events, label, start in inside:
        count += len(events)
        for row in events.data[:_MOST_ROWS].to_pylist():
            track = texts.as_text(row.get(events.definition.track_id or ""))
            since = f"since {texts.as_text(row[start])}" if row.get(start) else ""
            entry = [texts.title(events.definition, row, label), since, track_search.followed(shown, track)["pick"]]
            count -= rows.setdefault(track or object(), entry) is not entry  # two steps may follow one track
    notes = [f"The first {len(rows):,} are listed."] * (count > len(rows))
    notes += ["By the positions on the map. Only a running geofence step can say since when."] * (not is_followed)
    attributes = [[name, texts.as_text(value)] for name, value in fence.attributes.items() if value is not None]
    return {
        "title": fence.name,
        "sections": [_section(f"Inside ({count:,})", list(rows.values()), "Nobody.", " ".join(notes))],
        "fields": [["category", fence.category], *attributes],
    }


def of_track(layers: Sequence[MapLayer], shown: track_search.Shown, pick: list[int], field: str | None) -> Card:
    """Return a track's fences, open incidents and latest transitions, with a chart of one field."""
    for layer, store, points in _sources(layers, shown):
        if pick[0] == points.generation and len(rows := np.flatnonzero(points.ids == pick[1])):
            if (track := track_ids(points)[rows[0]].as_py()) is None:
                break
            return {"sections": list(_sections(layer.data, store, track)), "chart": _chart(store, points, track, field)}
    return {"sections": []}


def _sources(layers: Sequence[MapLayer], shown: track_search.Shown) -> Iterator[tuple[MapLayer, PositionStore, Points]]:
    for layer in layers:
        for store in layer.data.positions.copy().values():
            yield from ((layer, store, points) for points, _ in shown if points.generation == store.generation)


def _sections(data: LayerData, store: PositionStore, track: str) -> Iterator[dict[str, Any]]:
    held = data.held(step for step in data.steps if set(step.inputs) & set(store.inputs))
    fences, incidents = [], []
    for step, rows in held:
        for row in _of_track(rows, track).data[:_MOST_ROWS].to_pylist():
            if step.prefix is None:
                since = row["timestamp"] and row["timestamp"] - timedelta(milliseconds=row["duration"] or 0)
                incidents.append([f"{row['name']} ({row['alertType']})", f"since {texts.as_text(since)}"])
            else:
                fences.append([row[f"{step.prefix}fence"], f"since {texts.as_text(row[f'{step.prefix}visit_start'])}"])
    if any(step.prefix is None for step, _ in held):
        yield _section("Open incidents", incidents, "None.")
    if any(step.prefix is not None for step, _ in held):
        yield _section("Inside", fences, "No fence.")
        own = [transition for transition in data.transitions.read() if transition.track_id == track]
        latest = [[f"{one.kind} {one.fence}", one.time] for one in own[: -_MOST_TRANSITIONS - 1 : -1]]
        yield _section("Recent transitions", latest, "None among the map's latest.")


def _section(title: str, rows: list[list[Any]], when_empty: str, note: str = "") -> dict[str, Any]:
    return {"title": title, "rows": rows, "note": note if rows else f"{when_empty} {note}".strip()}


def _of_track(rows: gs.Batch, track: str) -> gs.Batch:
    ids = rows[name].cast(pa.string()) if (name := rows.definition.track_id) else pa.nulls(len(rows), pa.string())
    return rows.filter(np.asarray(pc.equal(ids, track).fill_null(fill_value=False)))


def _chart(store: PositionStore, points: Points, track: str, field: str | None) -> dict[str, Any] | None:
    """Return the seconds and the values of a field. Texts are charted by their places among the `labels`."""
    definition = points.events.definition
    fields = [name for name, own in definition.fields.items() if own.label in _CHARTED and name != definition.track_id]
    if not fields:
        return None
    if field not in fields:
        field = min(fields, key=lambda name: (name in definition.geometry_fields, definition[name].type != "double"))
    pairs = [
        (moment / 1e6, value)
        for events in (_of_track(batch, track) for batch in store.recent() if field in batch.definition)
        for moment, value in zip(events.sure_times().tolist(), events[field].to_pylist(), strict=True)
        if value is not None
    ]
    pairs = sorted(pairs, key=lambda pair: pair[0])[-_MOST_CHARTED:]
    labels = sorted({value for _, value in pairs}) if definition[field].type in ("string", "boolean") else []
    pairs = [(moment, labels.index(value)) for moment, value in pairs] if labels else pairs
    return {"fields": fields, "field": field, "points": pairs, "labels": list(map(texts.as_text, labels))}
