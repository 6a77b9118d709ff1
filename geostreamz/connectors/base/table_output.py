"""What outputs to a database share: the two modes, and how fields and geometry fit a table's columns."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
import pyproj
import shapely
from pydantic import model_validator

from geostreamz.contracts.output import Sender
from geostreamz.contracts.python_objects import Names
from geostreamz.events.batch import Batch, geometry_column
from geostreamz.events.columns import flags
from geostreamz.events.convert.geometries import Shapes, as_shapes
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import WGS84, Field
from geostreamz.events.names import match_names
from geostreamz.events.problems import Problems
from geostreamz.geo.geodesy.crs import describe, transform_shapes
from geostreamz.geo.linework import all_finite
from geostreamz.messages import Error, about, suggest
from geostreamz.options import Holds

_KINDS = np.array([kind.name for kind in sorted(shapely.GeometryType) if kind >= 0])
_GATHER = {
    "MULTIPOINT": shapely.multipoints,
    "MULTILINESTRING": shapely.multilinestrings,
    "MULTIPOLYGON": shapely.multipolygons,
}


class TableOutput(Sender):
    """An output to a database table. Each write is one transaction."""

    mode: Literal["append", "latest"] = "append"
    """Add a row for each event, or keep one row for each key. An older event never replaces a newer one."""
    key: Annotated[Names, Holds.FIELD] = ()
    """The fields that identify a row in the mode latest. The track id unless set."""

    @model_validator(mode="after")
    def _key_fits_mode(self) -> Self:
        if self.key and self.mode != "latest":
            raise Error("'key' is for the mode 'latest'. Set 'mode' to 'latest', or leave 'key' out.")
        return self

    @property
    def most_rows(self) -> int:
        return 10_000

    def key_of(self, definition: Definition) -> tuple[str, ...]:
        """Return the fields that identify a row, which are none when appending."""
        if self.mode == "append":
            return ()
        if not (key := self.key or ((definition.track_id,) if definition.track_id else ())):
            raise Error("the mode 'latest' needs a key. Give the definition a track id, or set 'key'.")
        with about("key"):
            for name in key:
                if definition[name].many or definition[name].type in ("geometry", "group"):
                    raise Error(f"{name!r} is a {definition[name].label}. Name fields with plain values.")
        return tuple(dict.fromkeys(key))


def missing_keys(batch: Batch, key: Collection[str]) -> Problems:
    """Return the rows that lack a part of their key."""
    return Problems.first_of(Problems.where(flags(batch[name].is_null()), f"{name}: the key is empty.") for name in key)


def free_name(name: str, taken: Collection[str]) -> str:
    """Return a name for a column of our own that no field has."""
    while name in map(str.lower, taken):
        name += "_"
    return name


def main_geometry(definition: Definition) -> tuple[str, Field] | None:
    """Return the name and the type of the geometry column that a new table gets."""
    role = definition.geometry
    if isinstance(role, Coordinates):
        shape = "point_z" if role.z else "point"
        return free_name("geom", definition.fields), Field("geometry", shape=shape, crs=role.crs)
    return (role, definition[role]) if role else None


def epsg_code(crs: str) -> int:
    """Return the code of the CRS that a new column gets: that of the events, or WGS 84 if theirs has none."""
    return pyproj.CRS(crs).to_2d().to_epsg() or int(WGS84.partition(":")[2])


def columns_for(fields: Collection[str], columns: Collection[str]) -> dict[str, str]:
    """Return the column of each field, in whatever letter case the table has it."""
    found: dict[str, str] = match_names(fields, columns)
    for name in fields:
        if name not in found:
            near = suggest(name, [column for column in columns if column not in found.values()] or columns)
            raise Error(f"it has no column {name!r}. Add one, or leave the field out with select. {near}")
    return found


def check_required(required: Mapping[str, bool], filled: Collection[str]) -> None:
    """Refuse a table with a column that must have a value, and would get none."""
    for name, is_required in required.items():
        if is_required and name not in filled:
            raise Error(
                f"its column {name!r} needs a value, and the events have no such field. Add one with calculate."
            )


def wrong_column_type(name: str, field: Field, declared: str) -> Error:
    """Say that a column has the wrong type."""
    return Error(f"its column {name!r} is {declared}, and the field is {field.label}. Convert it with map_fields.")


@dataclass(frozen=True)
class GeometryColumn:
    """The geometry column of a table, and what it takes."""

    name: str
    source: str | None
    """The geometry field, or None for coordinate fields."""
    field: Field
    srid: int
    crs: str
    kind: str
    """Such as ``POINT``, or ``GEOMETRY`` for any."""
    heights: bool | None
    """Whether it demands z or forbids it, or None if it takes both."""

    def check(self, notify: Callable[[str], None]) -> None:
        """Refuse a column that could take no event, and say what is changed on the way to it."""
        if self.field.shape != "any" and self.kind not in ("GEOMETRY", "POINT", "MULTIPOINT"):
            raise Error(f"its column {self.name!r} holds {self.kind}, and the events are points. Choose another table.")
        if self.heights and self.field.shape == "point":
            raise Error(f"its column {self.name!r} demands heights, and the events have none. Give the definition a z.")
        if self.heights is False and self.field.shape != "point":
            notify(f"the column {self.name!r} has two dimensions, so any heights are left out of it.")
        if self.crs != self.field.crs:
            notify(f"{self.name!r} is transformed from {describe(self.field.crs)} to {describe(self.crs)}.")

    def shapes(self, batch: Batch) -> tuple[Shapes, Problems]:
        """Return each event's geometry as the column takes it, and the events whose geometry it cannot take."""
        shapes = as_shapes(batch[self.source] if self.source else geometry_column(batch.data, batch.definition))
        shapes[shapely.is_empty(shapes)] = None
        shapes = transform_shapes(shapes, self.field.crs, self.crs)
        present = ~shapely.is_missing(shapes)
        found = [Problems.where(present & ~all_finite(shapes), f"it has no place in {describe(self.crs)}.")]
        if self.heights is False:
            shapes = shapely.force_2d(shapes) if shapely.has_z(shapes).any() else shapes
        elif self.heights:
            found.append(Problems.where(present & ~shapely.has_z(shapes), "the column demands a height."))
        if self.kind != "GEOMETRY":
            kinds = _KINDS[shapely.get_type_id(shapes)]
            single = present & (kinds == self.kind.removeprefix("MULTI"))
            if self.kind in _GATHER and single.any():
                shapes[single] = _GATHER[self.kind](shapes[single][:, None])
            others = np.flatnonzero(present & ~single & (kinds != self.kind))
            found.append(
                Problems(others, [f"it is a {kind}, and the column holds {self.kind}." for kind in kinds[others]])
            )
        problems = Problems.first_of(found)
        shapes[problems.rows] = None
        return shapes, problems.prefixed(f"{self.name}: ")
