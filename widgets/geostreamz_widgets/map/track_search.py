"""Finding a track among the points on a map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz_widgets.map.data.positions import Points
from geostreamz_widgets.map.map_layer import track_ids
from geostreamz_widgets.shared import texts

Shown = Sequence[tuple[Points, str | None]]
"""Points, each set with the field that names its tracks."""

_MOST_MATCHES = 8


def matches(shown: Shown, text: str) -> list[list[str]]:
    """Return the id and the title of a few tracks that have `text` in either, the shortest first."""
    found: list[tuple[int, str, str]] = []
    for points, label in shown:
        definition, ids = points.events.definition, track_ids(points)
        named = label and label in definition and not pa.types.is_nested(points.events[label].type)
        for column in [ids, *([points.events[str(label)].cast(pa.string())] if named else [])]:
            rows = pc.indices_nonzero(pc.and_(pc.match_substring(column, text, ignore_case=True), ids.is_valid()))
            lengths = pc.utf8_length(column.take(rows)).to_numpy()
            for best in np.argsort(lengths, kind="stable")[:_MOST_MATCHES]:
                row = rows[best].as_py()
                found.append((lengths[best], ids[row].as_py(), _title(points, row, label)))
    return [list(pair) for pair in {track: title for _, track, title in sorted(found)}.items()][:_MOST_MATCHES]


def followed(shown: Shown, track: str) -> dict[str, Any]:
    """Return the `title` of a track, and the `pick` by which the browser knows it if it is on the map."""
    for points, label in shown:
        if (row := pc.index(track_ids(points), track).as_py()) >= 0:
            return {"id": track, "title": _title(points, row, label), "pick": [points.generation, int(points.ids[row])]}
    return {"id": track, "title": texts.as_text(track), "pick": None}


def details(shown: Shown, pick: list[int]) -> dict[str, Any] | None:
    """Return the title and the fields of a point."""
    for points, label in shown:
        if pick[0] == points.generation and len(rows := np.flatnonzero(points.ids == pick[1])):
            (row,) = points.events.data.take(rows).to_pylist()
            fields = [[name, texts.as_text(value)] for name, value in row.items()]
            title = texts.title(points.events.definition, row, label)
            return {"pick": pick, "id": track_ids(points)[rows[0]].as_py(), "title": title, "fields": fields}
    return None


def _title(points: Points, row: int, label: str | None) -> str:
    return texts.title(points.events.definition, points.events.data.slice(row, 1).to_pylist()[0], label)
