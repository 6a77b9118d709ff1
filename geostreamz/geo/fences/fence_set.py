"""One version of a collection of fences, which never changes and answers where things are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import ArrayLike

from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.convert.geometries import Shapes
from geostreamz.events.field import WGS84
from geostreamz.geo import antimeridian
from geostreamz.geo.fences.activity import Activity
from geostreamz.geo.fences.attributes import spliced
from geostreamz.geo.fences.heights import Heights
from geostreamz.geo.geodesy.circles import Circle
from geostreamz.geo.geodesy.crs import is_geographic, transform, transform_shapes
from geostreamz.geo.index.fence_index import EditedIndex, FenceIndex
from geostreamz.geo.index.grid import Pairs
from geostreamz.geo.linework import all_finite, object_array
from geostreamz.messages import Error, suggest

_EQUAL_AREA = "EPSG:6933"


@dataclass(frozen=True)
class Fence:
    """One fence. Its category and name identify it."""

    category: str
    name: str
    shape: shapely.Geometry
    """The shape, in the collection's CRS."""
    attributes: Mapping[str, Any]
    circle: Circle | None = None
    """The centre and radius, if the fence was made as a circle."""

    def __hash__(self) -> int:
        return hash((self.category, self.name))


class FenceSet:
    """One version of a collection of fences, in a fixed order. It is immutable, and several threads may use it at once.

    `Geofences.current` returns one. A fence that an edit leaves alone keeps its shape object.
    """

    def __init__(
        self,
        crs: str,
        categories: pa.StringArray,
        names: pa.StringArray,
        shapes: Shapes,
        circles: Shapes,
        columns: Mapping[str, pa.Array],
        index: FenceIndex | EditedIndex | None = None,
    ) -> None:
        shapes.flags.writeable = circles.flags.writeable = False
        self.crs = crs
        self.categories = categories
        self.names = names
        self.shapes = shapes
        self.circles = circles
        self._columns = dict(columns)
        self.activity = Activity.of(columns, names)
        self.index = index or FenceIndex(shapes)
        self._areas = np.full(len(shapes), np.nan)

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, position: int) -> Fence:
        shape = self.shapes[position]
        attributes = {name: column[position].as_py() for name, column in self._columns.items()}
        category, name = self.categories[position].as_py(), self.names[position].as_py()
        return Fence(category, name, shape, MappingProxyType(attributes), self.circles[position])

    def __reduce__(self) -> tuple[Any, ...]:
        return FenceSet, (self.crs, self.categories, self.names, self.shapes, self.circles, self._columns)

    @property
    def attributes(self) -> pa.Table:
        """The attributes, one row for each fence."""
        return pa.table(self._columns)

    @property
    def attribute_names(self) -> tuple[str, ...]:
        """The names of the attributes."""
        return tuple(self._columns)

    def attribute(self, name: str) -> pa.Array:
        """Return one attribute of every fence: booleans, longs, doubles, dates or text."""
        if name not in self._columns:
            raise Error(f"the fences have no attribute {name!r}. {suggest(name, self._columns)}")
        return self._columns[name]

    @cached_property
    def heights(self) -> Heights | None:
        """Their floors and ceilings, if they have attributes of those names."""
        return Heights.of(self._columns, self.names)

    @property
    def areas(self) -> Floats:
        """The area of each fence, in square metres on the ellipsoid."""
        areas = self._areas.copy()
        if (unknown := np.isnan(areas)).any():
            # By way of degrees, where shapes are cut at the antimeridian.
            in_degrees = transform_shapes(self.shapes[unknown], self.crs, WGS84)
            areas[unknown] = shapely.area(transform_shapes(in_degrees, WGS84, _EQUAL_AREA))
            self._areas = areas.copy()
        return areas

    def matching(self, pattern: str) -> Flags:
        """Tell which fences match ``category/name``, each half a regular expression or ``*``."""
        return selected(self.categories, self.names, pattern)

    def locate(self, x: ArrayLike, y: ArrayLike, crs: str) -> Pairs:
        """Return the row and the fence of every point in a fence, sorted by row and then fence.

        The boundary is inside. NaN and infinity are in no fence.
        """
        return self.index.locate(*transform(x, y, crs, self.crs))

    def locate_shapes(self, shapes: Shapes, crs: str) -> Pairs:
        """Return the row and the fence of every shape that meets a fence, sorted as by `locate`."""
        return self.index.locate_shapes(self.in_own_crs(shapes, crs))

    def in_own_crs(self, shapes: Shapes, crs: str) -> Shapes:
        """Return shapes as they are tested against the fences, or None for one that has no place among them."""
        shapes = transform_shapes(shapes, crs, self.crs)
        shapes[~all_finite(shapes)] = None
        return antimeridian.cut(shapes) if crs == self.crs and is_geographic(crs) else shapes

    def rows_at_once(self, rows: int) -> int:
        """Return how many of so many events to locate in one call, for the pairs to take little memory."""
        return self.index.rows_at_once(rows)

    def prepare(self) -> None:
        """Build the grid index now, and wait for it. Answers are the same with and without it."""
        self.index.prepare()

    def take(self, positions: Integers) -> "FenceSet":
        """Return a set of the fences at some positions."""
        categories, names = self.categories.take(positions), self.names.take(positions)
        columns = {name: column.take(positions) for name, column in self._columns.items()}
        return FenceSet(self.crs, categories, names, self.shapes[positions], self.circles[positions], columns)

    def reshaped(self, shapes: Shapes) -> "FenceSet":
        """Return the same fences with other shapes."""
        return FenceSet(self.crs, self.categories, self.names, shapes, self.circles, self._columns)

    def replacing(self, position: int, fence: Fence | None) -> "FenceSet":
        """Return a set with a fence replaced, removed (None) or appended (at the set's length)."""
        new = [] if fence is None else [fence]

        def objects(old: Shapes, values: Sequence[Any]) -> Shapes:
            return np.concatenate([old[:position], object_array(values), old[position + 1 :]])

        columns = self._columns | {
            name: pa.nulls(len(self), pa.string())
            for added in new
            for name in added.attributes
            if name not in self._columns
        }
        shapes = objects(self.shapes, [added.shape for added in new])
        same_shape = fence is not None and position < len(self) and fence.shape is self.shapes[position]
        edited = FenceSet(
            self.crs,
            spliced("category", self.categories, position, [added.category for added in new]),
            spliced("name", self.names, position, [added.name for added in new]),
            shapes,
            objects(self.circles, [added.circle for added in new]),
            {
                name: spliced(name, column, position, [added.attributes.get(name) for added in new])
                for name, column in columns.items()
            },
            self.index if same_shape else self.index.edited(shapes, position, removed=fence is None),
        )
        edited._areas = np.concatenate([self._areas[:position], [np.nan] * len(new), self._areas[position + 1 :]])
        return edited


def selected(categories: pa.Array, names: pa.Array, pattern: str) -> Flags:
    """Tell which pairs of a category and a name match a pattern."""
    if not isinstance(pattern, str):
        raise Error(f"a fence pattern is text, such as 'terminal/Pier.*', not {pattern!r:.80}.")
    category, name = pattern.split("/", 1) if "/" in pattern else ("*", pattern)
    return _matches(categories, category, pattern) & _matches(names, name, pattern)


def _matches(texts: pa.StringArray, expression: str, pattern: str) -> Flags:
    if expression == "*":
        return np.ones(len(texts), bool)
    try:
        # Tried bare first: inside our brackets, a stray bracket of its own could pair up.
        pc.match_substring_regex(pa.array([""]), expression)
        return np.asarray(pc.match_substring_regex(texts, f"^(?s:{expression})$"), bool)
    except pa.ArrowInvalid as error:
        raise Error(
            f"{pattern!r} is not a fence pattern ({error}). Write category/name, where each half is "
            "a regular expression or a lone *, such as 'terminal/Pier.*'."
        ) from None
