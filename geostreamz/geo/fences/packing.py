"""Versions of a set of fences as Arrow tables. A version after an edit is stored as what the edit changed."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.circles import Circle
from geostreamz.geo.linework import object_array


def pack(fences: FenceSet, before: FenceSet | None) -> dict[str, pa.Table]:
    """Return the fences, less those at the start and at the end that `before` has too."""
    head = tail = 0
    if before is not None and before.crs == fences.crs and before.attributes.schema == fences.attributes.schema:
        shared = min(len(before), len(fences))
        head = _alike(before, fences, np.arange(shared), np.arange(shared))
        back = np.arange(1, shared - head + 1)
        tail = _alike(before, fences, len(before) - back, len(fences) - back)
    span = slice(head, len(fences) - tail)
    own = {
        "category": fences.categories[span],
        "name": fences.names[span],
        "shape": pa.array(shapely.to_wkb(fences.shapes[span]), pa.large_binary()),
        "circle": pa.array([circle and list(circle) for circle in fences.circles[span]], pa.list_(pa.float64())),
    }
    return {
        "kept": pa.table({"crs": [fences.crs], "head": [head], "tail": [tail]}),
        "fences": pa.table(own),
        "attributes": pa.table({name: fences.attribute(name)[span] for name in fences.attribute_names}),
    }


def unpack(tables: Mapping[str, pa.Table], before: FenceSet | None) -> FenceSet:
    """Undo `pack`, given the same `before`."""
    crs, head, tail = tables["kept"].to_pylist()[0].values()
    own, attributes = tables["fences"], tables["attributes"]
    texts = [own[name].combine_chunks() for name in ("category", "name")]
    columns = [attributes[name].combine_chunks() for name in attributes.column_names]
    objects = [
        shapely.from_wkb(object_array(own["shape"].to_pylist())),
        object_array([circle and Circle(*circle) for circle in own["circle"].to_pylist()]),
    ]
    if before is not None and (head or tail):
        first, last = slice(head), slice(len(before) - tail, len(before))
        pairs = zip(_columns(before), [*texts, *columns], strict=True)
        joined = [pa.concat_arrays([old[first], new, old[last]]) for old, new in pairs]
        texts, columns = joined[:2], joined[2:]
        olds = before.shapes, before.circles
        objects = [np.concatenate([old[first], new, old[last]]) for old, new in zip(olds, objects, strict=True)]
    return FenceSet(
        crs, texts[0], texts[1], objects[0], objects[1], dict(zip(attributes.column_names, columns, strict=True))
    )


def _columns(fences: FenceSet) -> list[pa.Array]:
    return [fences.categories, fences.names, *map(fences.attribute, fences.attribute_names)]


def _alike(one: FenceSet, other: FenceSet, ones: np.ndarray, others: np.ndarray) -> int:
    """Return how many of these pairs of fences are the same, before the first that is not."""
    ids = [np.fromiter(map(id, shapes), np.int64, len(shapes)) for shapes in (one.shapes[ones], other.shapes[others])]
    same = (ids[0] == ids[1]) & (one.circles[ones] == other.circles[others])
    for old, new in zip(_columns(one), _columns(other), strict=True):
        old, new = old.take(ones), new.take(others)
        same &= np.asarray(pc.coalesce(pc.equal(old, new), pc.and_(old.is_null(), new.is_null())))
    return len(same) if same.all() else int(np.argmin(same))
