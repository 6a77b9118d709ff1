"""The user's collection of fences, which may be edited while services read it."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from datetime import timedelta
from functools import singledispatch
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from geostreamz.events.field import WGS84, crs_name
from geostreamz.extras import needed
from geostreamz.geo.fences import display, export
from geostreamz.geo.fences.attributes import as_text
from geostreamz.geo.fences.features import Features, features_of, gather, repair
from geostreamz.geo.fences.fence_set import Fence, FenceSet
from geostreamz.geo.fences.limits import OPTIONS, edited_limits
from geostreamz.geo.fences.versions import Versions
from geostreamz.geo.geodesy.circles import Circle
from geostreamz.geo.linework import object_array
from geostreamz.locations import Location
from geostreamz.messages import Error, notify, suggest
from geostreamz.options import Options


@singledispatch
def read_fences(source: Any, **options: Any) -> "Geofences":
    """Do the work of `Geofences.read`. The module that knows a kind of source registers its reader."""
    raise NotImplementedError


class Geofences:
    """A collection of named shapes that events are tested against. Any thread may edit them at any time.

    Parameters
    ----------
    source
        A GeoDataFrame or GeoSeries, an Arrow table with a GeoArrow column, a dict of names and
        shapely geometries, a list of geometries, or nothing. `Geofences.read` reads a file.
    name, category
        The columns that identify a fence. The other columns become attributes.
    active_from, active_until, hours, floor, ceiling
        The columns that say when a fence is active, and between which heights, if they have other names.
    timezone
        The zone of the hours, or the column with each fence's own.
    height_unit
        ``m`` or ``ft``, for floors and ceilings that are bare numbers.
    crs
        The CRS of a source that states none. Shapely geometries are in EPSG:4326 unless it is set.
    label
        What the collection is called, and the category of fences that are given none.

    Examples
    --------
    >>> fences = Geofences({"yard": shapely.box(4.0, 52.0, 4.1, 52.1)})
    >>> fences.add_circle("buoy", 4.2, 52.0, 500, category="marks", depth=12)
    >>> fences
    Geofences fences (2 fences in EPSG:4326)
      category  name  shape            depth
      fences    yard  Polygon
      marks     buoy  circle of 500 m  12
    """

    def __init__(
        self,
        source: Any = None,
        *,
        name: str | None = None,
        category: str | None = None,
        active_from: str | None = None,
        active_until: str | None = None,
        hours: str | None = None,
        timezone: str | None = None,
        floor: str | None = None,
        ceiling: str | None = None,
        height_unit: str | None = None,
        crs: Any = None,
        label: str = "fences",
    ) -> None:
        limits = {option: value for option, value in locals().items() if option in OPTIONS}
        if not isinstance(label, str):
            raise Error(f"label: it should be text, not {label!r:.80}.")
        self.label = label
        self.notices: list[str] = []
        self.mixed_attributes: Mapping[str, str] = {}
        """The attributes that differed among features that were joined, each with the name of such a fence."""
        crs = None if crs is None else crs_name(crs)
        plain = not (isinstance(source, Features | FenceSet | pd.Series) or hasattr(source, "__arrow_c_stream__"))
        self._crs_of_edits: str = crs if plain and crs else WGS84
        if not isinstance(source, FenceSet):
            features = source if isinstance(source, Features) else features_of([] if source is None else source)
            source, notices, self.mixed_attributes = gather(
                features, name=name, category=category, limits=limits, crs=crs, label=label
            )
            self._tell(notices)
        self._versions = Versions(source)
        self._origin: tuple[Any, FenceSet | None] = None, None
        self.followed: Any = None
        """What keeps the fences in step with their source, if they were read with `refresh`."""

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str] | Options,
        *,
        name: str | None = None,
        category: str | None = None,
        active_from: str | None = None,
        active_until: str | None = None,
        hours: str | None = None,
        timezone: str | None = None,
        floor: str | None = None,
        ceiling: str | None = None,
        height_unit: str | None = None,
        crs: Any = None,
        layer: str | None = None,
        format: Any = None,
        geometry: str | None = None,
        x: str | None = None,
        y: str | None = None,
        radius: str | float | None = None,
        refresh: str | float | timedelta | None = None,
    ) -> "Geofences":
        """Read a file in any format, zipped or gzipped too, or its URL, an `Sql` or a `FeatureLayer`.

        The options up to `crs` are those of the class. `crs` is for a file that states none, and `layer` for a
        file that holds several. A table's shapes are in the column `geometry`, or its points in `x`
        and `y`. A `radius`, which is a column or a distance, makes a circle of each point. With
        `refresh`, a running service looks this often for changes.
        """
        given = {key: value for key, value in locals().items() if key not in ("cls", "path") and value is not None}
        return read_fences(path, **given)

    @property
    def crs(self) -> str:
        """The CRS that the fences are kept in."""
        return self.current().crs

    @property
    def origin(self) -> Any:
        """The file or layer that the fences came from; None if there is none, or after an edit."""
        file, version = self._origin
        return file if version is self.current() else None

    @origin.setter
    def origin(self, file: Any) -> None:
        self._origin = file, self.current()

    @property
    def source(self) -> Any:
        """What `origin` was before any edit."""
        return self._origin[0]

    def current(self) -> FenceSet:
        """Return the present version, which later edits leave as it is."""
        return self._versions.current

    def subscribe(self, callback: Callable[[FenceSet], None]) -> Callable[[], None]:
        """Call `callback` with each new version, in order, in the thread that edits.

        Returns the function that unsubscribes.
        """
        return self._versions.subscribe(callback)

    def editing(self) -> AbstractContextManager[None]:
        """Make the edits in a ``with`` block one version. If the block fails, none of them is made."""
        return self._versions.editing()

    def add(
        self,
        name: Any,
        shape: shapely.Geometry,
        *,
        category: str | None = None,
        crs: Any = None,
        attributes: Mapping[str, Any] | None = None,
        **more_attributes: Any,
    ) -> None:
        """Add a fence, or replace the one of that name. Other keywords are its attributes."""
        name = _text("name", name)
        shape = self._fitted(name, shape, self._crs_given(crs))
        self._put(name, category, shape, None, _given(attributes) | more_attributes)

    def add_circle(
        self,
        name: Any,
        x: float,
        y: float,
        radius: float,
        *,
        category: str | None = None,
        crs: Any = None,
        attributes: Mapping[str, Any] | None = None,
        **more_attributes: Any,
    ) -> None:
        """Add or replace a circle round longitude `x` and latitude `y`, with `radius` in metres."""
        name, circle = _text("name", name), Circle.checked((x, y, radius), self._crs_given(crs))
        shape = self._fitted(name, circle.outline(self.crs), self.crs)
        self._put(name, category, shape, circle, _given(attributes) | more_attributes)

    def change(
        self,
        name: Any,
        shape: shapely.Geometry | None = None,
        *,
        category: str | None = None,
        circle: tuple[float, float, float] | None = None,
        new_name: Any = None,
        new_category: str | None = None,
        crs: Any = None,
        attributes: Mapping[str, Any] | None = None,
        **more_attributes: Any,
    ) -> None:
        """Change what is given of a fence, and keep the rest and its place in the order.

        `category` says which fence is meant where several share the name. `circle` is
        ``(x, y, radius)``. Other keywords set attributes.
        """
        if shape is not None and circle is not None:
            raise Error("give a fence 'shape' or 'circle', not both.")
        with self.editing():
            fences = self._versions.draft
            position = _find(fences, name, category)
            old = fences[position]
            if old.circle and "radius" in more_attributes:
                raise Error(f"to resize {old.name!r}, give circle=(x, y, radius).")
            name = old.name if new_name is None else _text("name", new_name)
            category = old.category if new_category is None else _text("category", new_category)
            if _positions(fences, name, category) not in ([], [position]):
                raise Error(f"there is already a fence {f'{category}/{name}'!r}. Remove it first.")
            if circle is not None:
                new_circle = Circle.checked(circle, self._crs_given(crs))
                shape = self._fitted(name, new_circle.outline(self.crs), self.crs)
            elif shape is not None:
                shape, new_circle = self._fitted(name, shape, self._crs_given(crs)), None
            else:
                shape, new_circle = old.shape, old.circle
            values = edited_limits(name, old.attributes, _given(attributes) | more_attributes)
            self._versions.draft = fences.replacing(position, Fence(category, name, shape, values, new_circle))

    def remove(self, name: Any, *, category: str | None = None) -> None:
        """Remove a fence. `category` says which is meant where several share the name."""
        with self.editing():
            fences = self._versions.draft
            self._versions.draft = fences.replacing(_find(fences, name, category), None)

    def replace(self, fences: "Geofences") -> None:
        """Make these the same as `fences`, in one edit. A running step looks again only at those that differ."""
        if not isinstance(fences, Geofences):
            raise Error(f"replace takes a Geofences, not {type(fences).__name__}. Make one with gs.Geofences(...).")
        with self.editing():
            old, new = self._versions.draft, fences.current()
            self.notices += [notice for notice in fences.notices if notice not in self.notices]
            known = dict(zip(shapely.to_wkb(old.shapes), old.shapes, strict=True)) if old.crs == new.crs else {}
            shapes = map(known.get, shapely.to_wkb(new.shapes), new.shapes)
            self._versions.draft = new.reshaped(object_array(shapes))

    def select(self, pattern: str) -> "Geofences":
        """Return a copy of the fences that match ``category/name``; each half is a regular expression."""
        fences = self._versions.draft
        chosen = Geofences(fences.take(np.flatnonzero(fences.matching(pattern))), label=self.label)
        chosen._crs_of_edits = self._crs_of_edits
        return chosen

    def to_geojson(self) -> dict[str, Any]:
        """Return a FeatureCollection in WGS 84. A circle's properties include `centre` and `radius`."""
        return export.to_geojson(self._versions.draft)

    def to_arrow(self) -> pa.Table:
        """Return a row for each fence: its `name`, `category`, attributes and `geometry`, which is GeoArrow's WKB."""
        return export.to_arrow(self._versions.draft)

    def to_geopandas(self) -> Any:
        """Return the rows of `to_arrow` as a GeoDataFrame, with the fences' CRS."""
        return needed("geopandas", "geopandas").GeoDataFrame.from_arrow(self.to_arrow())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a GeoPackage (``.gpkg``), which keeps everything, or GeoJSON (``.geojson``) in WGS 84.

        The file that they were read from stays as it is but for the edits, with its columns, layers and CRS.
        """
        file, fences = Location.of(path).path.resolve(), self._versions.draft
        if self.source and (source := self.source.written_back(fences, file)):
            self._origin = source, fences
        else:
            export.save(fences, file)

    def __len__(self) -> int:
        return len(self._versions.draft)

    def __iter__(self) -> Iterator[Fence]:
        fences = self._versions.draft
        return (fences[position] for position in range(len(fences)))

    def __getitem__(self, name: Any) -> Fence:
        fences = self._versions.draft
        return fences[_find(fences, name, None)]

    def __contains__(self, name: Any) -> bool:
        return bool(_meant(self._versions.draft, as_text(name) or "", None))

    def __repr__(self) -> str:
        return display.as_text(self._versions.draft, self.label)

    def _repr_html_(self) -> str:
        return display.as_html(self._versions.draft, self.label)

    def _crs_given(self, crs: Any) -> str:
        return self._crs_of_edits if crs is None else crs_name(crs)

    def _fitted(self, name: str, shape: Any, crs: str) -> shapely.Geometry:
        if not isinstance(shape, shapely.Geometry) or shape.is_empty:
            raise Error(f"the shape of {name!r} should be a shapely geometry with points, not {shape!r:.80}.")
        shapes, notices = repair(object_array([shape]), [name], crs, self.crs)
        self._tell(notices)
        return shapes[0]

    def _put(self, name: str, category: Any, shape: Any, circle: Circle | None, attributes: Mapping[str, Any]) -> None:
        with self.editing():
            fences = self._versions.draft
            if category is None:
                elsewhere = _positions(fences, name, None) and not _positions(fences, name, self.label)
                category = fences[_find(fences, name, None)].category if elsewhere else self.label
            fence = Fence(_text("category", category), name, shape, edited_limits(name, {}, attributes), circle)
            (position,) = _positions(fences, name, fence.category) or [len(fences)]
            self._versions.draft = fences.replacing(position, fence)

    def _tell(self, notices: list[str]) -> None:
        for notice in notices:
            text = f"{self.label}: {notice}"
            notify(text)
            if text not in self.notices:
                self.notices.append(text)


def _text(option: str, value: Any) -> str:
    text = None if isinstance(value, shapely.Geometry) else as_text(value)
    if not text or text.isspace():
        raise Error(f"a fence's {option} should be text or a number, not {value!r:.80}.")
    return text


def _given(attributes: Any) -> dict[str, Any]:
    try:
        return {} if attributes is None else {**attributes}
    except TypeError:
        raise Error(f"attributes: it should be a dict, such as {{'depth': 12}}, not {attributes!r:.80}.") from None


def _positions(fences: FenceSet, name: str, category: str | None) -> list[int]:
    same = pc.equal(fences.names, name)
    if category is not None:
        same = pc.and_(same, pc.equal(fences.categories, category))
    return list(pc.indices_nonzero(same).to_pylist())


def _meant(fences: FenceSet, name: str, category: str | None) -> list[int]:
    """Return the positions of the fences with a name, or else with that ``category/name``."""
    found = _positions(fences, name, category)
    if found or category is not None:
        return found
    slashes = [place for place, letter in enumerate(name) if letter == "/"]
    return [position for place in slashes for position in _positions(fences, name[place + 1 :], name[:place])]


def _find(fences: FenceSet, name: Any, category: Any) -> int:
    name, category = _text("name", name), as_text(category)
    found = _meant(fences, name, category)
    if len(found) == 1:
        return found[0]
    full_names = pc.binary_join_element_wise(fences.categories, fences.names, "/")
    if found:
        choices = ", ".join(map(repr, full_names.take(found).to_pylist()))
        raise Error(f"several fences are called {name!r}: {choices}. Say which category is meant.")
    wanted = name if category is None else f"{category}/{name}"
    known = full_names if "/" in wanted else fences.names
    raise Error(f"there is no fence {wanted!r}. {suggest(wanted, known.to_pylist())}")
