"""Records that have one geometry beside their values, as GeoJSON, Esri JSON and GeoRSS give them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from geostreamz.events.batch import Integers
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawColumns, axes_from_geometry, check_same_crs
from geostreamz.formats.decode.records import raw_records
from geostreamz.formats.decode.tables import with_axes


def geometry_name(definition: Definition | None) -> str:
    """Return the key under which a record should hold its geometry."""
    return definition.geometry if definition and isinstance(definition.geometry, str) else "geometry"


def feature_crs(definition: Definition | None) -> str | None:
    """Return the CRS in which a definition would take the geometry of a feature, if it takes it."""
    if definition is None:
        return None
    name = geometry_name(definition)
    return definition[name].crs if name in definition and definition[name].type == "geometry" else definition.crs


def raw_features(
    records: Sequence[Any],
    definition: Definition | None,
    positions: Integers,
    texts: Sequence[str],
    crs: str | None,
    source: str = "geometry",
) -> RawColumns:
    """Put such records into columns. Their points fill any coordinate fields that they lack."""
    raw, name = raw_records(records, definition, positions, texts), geometry_name(definition)
    if definition:
        sound = [record for record in records if isinstance(record, dict)]
        axes = axes_from_geometry(definition, set(chain.from_iterable(sound)))
        if axes or name in definition:
            check_same_crs(crs, feature_crs(definition), source)
        raw = with_axes(raw, [record[name] for record in sound], axes) if axes else raw
    return replace(raw, unknown=[key for key in raw.unknown if key != name], geometries={name: crs})
