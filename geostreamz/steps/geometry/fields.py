"""Where a step finds its geometry, and where it puts the result."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.events.batch import Batch, Floats
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes, as_wkb
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import WGS84, Field
from geostreamz.events.problems import Problems
from geostreamz.expressions.functions.geometry import position_field
from geostreamz.geo.geodesy.crs import describe, transform
from geostreamz.geo.geodesy.reshaping import centroids
from geostreamz.messages import Error, about
from geostreamz.options import Holds
from geostreamz.steps.base.checks import OTHER_INTO, need_roles, with_new_fields

FieldName = Annotated[str | None, Holds.FIELD]


def wkb_of(shapes: Shapes) -> pa.Array:
    """Return shapes as a column, in which an empty shape is null."""
    return as_wkb(np.where(shapely.is_empty(shapes), np.array(None), shapes))


class GeometryField:
    """A geometry of the events: the one with the role, a geometry field, or x and y fields."""

    def __init__(self, source: Definition, where: str | Coordinates | None, option: str = "field") -> None:
        self.source = source
        if where is None:
            need_roles(source, "geometry")
        with about(option):
            if isinstance(where, str) and source[where].label != "geometry":
                raise Error(f"{where!r} has the type {source[where].label}; it should be geometry.")
            self.view = source if where is None else source.copy(geometry=where)
        self.crs = str(self.view.crs)
        self.has_points = self.view.has_points

    def of(self, batch: Batch) -> Batch:
        """Return the events with this geometry in the role."""
        return Batch(self.view, batch.data, batch.stamps, batch.end)

    def shapes(self, batch: Batch) -> Shapes:
        """Return each event's geometry, or None."""
        return self.of(batch).shapes()

    def centres(self, batch: Batch) -> tuple[Floats, Floats]:
        """Return each event's point, or the centroid of its line or polygon. NaN where it has none."""
        return self.of(batch).points() if self.has_points else centroids(self.shapes(batch), self.crs)

    def in_degrees(self, batch: Batch) -> tuple[Floats, Floats, Problems]:
        """Return the `centres` in WGS 84, and the rows whose centre is not on the globe, which are NaN."""
        old_x, old_y = self.centres(batch)
        x, y = transform(old_x, old_y, self.crs, WGS84)
        sound = (np.abs(x) <= 360) & (np.abs(y) <= 90)
        return np.where(sound, x, np.nan), np.where(sound, y, np.nan), self.off_globe(~sound & ~np.isnan(old_x))

    def heights(self, batch: Batch) -> pa.Array:
        """Return each point's z. It is null for a point without one, a line and a polygon."""
        role = self.view.geometry
        if isinstance(role, Coordinates):
            return batch[role.z].cast(pa.float64(), safe=False) if role.z else pa.nulls(len(batch), pa.float64())
        if self.view[str(role)].shape == "point_z":
            return pc.struct_field(batch[str(role)], "z")
        return pa.array(shapely.get_z(self.shapes(batch)), from_pandas=True)

    def point_column(self, batch: Batch, x: Floats, y: Floats, missing: Flags, kind: pa.DataType) -> pa.Array:
        """Return points as a geometry column, with the events' heights if `kind` has room for them."""
        axes = [pa.array(x), pa.array(y), *([self.heights(batch)] if kind.num_fields == 3 else [])]
        return pa.StructArray.from_arrays(axes, type=kind, mask=pa.array(missing))

    def off_globe(self, rows: Flags) -> Problems:
        """Return the problems of rows whose geometry cannot be put on the globe."""
        return Problems.where(
            rows, f"{', '.join(self.view.geometry_fields)}: this is no place in {describe(self.crs)}."
        )

    @property
    def field(self) -> Field:
        """A field that could hold this geometry."""
        return position_field(self.view)


class GeometryTarget:
    """The field for a geometry made from a `GeometryField`. It takes the role, unless another geometry has that."""

    def __init__(self, place: GeometryField, into: str | None, shape: str) -> None:
        self._place, source, old = place, place.source, place.view.geometry
        self._name = into or (old if isinstance(old, str) else "geometry" if shape == "any" else None)
        if self._name is None:
            self.definition = source
            return
        if into or not isinstance(old, str):
            new = {self._name: place.field.copy(shape=shape)}
            definition = with_new_fields(source, new, OTHER_INTO)
        else:
            definition = source.with_fields({old: source[old].copy(shape=shape)})
        self.definition = definition.copy(geometry=self._name) if source.geometry in (old, None) else definition

    def with_shapes(self, batch: Batch, shapes: Shapes) -> Batch:
        """Return the events with these shapes. An empty shape is no geometry."""
        return self.with_wkb(batch, wkb_of(shapes))

    def with_wkb(self, batch: Batch, column: pa.Array) -> Batch:
        """Return the events with this column of shapes."""
        return batch.with_columns(self.definition, {str(self._name): column})

    def with_points(self, batch: Batch, x: Floats, y: Floats) -> Batch:
        """Return the events with these points in a geometry field. NaN is no geometry."""
        kind = self.definition[str(self._name)].arrow_type
        column = self._place.point_column(batch, x, y, np.isnan(x), kind)
        return batch.with_columns(self.definition, {str(self._name): column})

    def with_own_points(self, batch: Batch, kept: Flags) -> Batch:
        """Return events, which are points, with their own point where `kept` marks them and else with none."""
        if self._name is not None:
            x, y = self._place.centres(batch)
            return self.with_points(batch, np.where(kept, x, np.nan), y)
        columns: Mapping[str, pa.Array] = {
            name: pc.if_else(kept, batch[name], None) for name in self._place.view.geometry_fields
        }
        return batch.with_columns(self.definition, columns)
