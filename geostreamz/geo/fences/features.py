"""Rows of shapes and columns, from a file or from the user's objects, made into valid fences."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from geostreamz.events.batch import Integers
from geostreamz.events.columns import Flags, plain
from geostreamz.events.convert.geometries import Shapes, as_shapes
from geostreamz.events.convert.values import convert
from geostreamz.events.field import WGS84, Field, crs_name
from geostreamz.events.geoarrow import geometry_columns
from geostreamz.geo import antimeridian
from geostreamz.geo.fences.attributes import HEIGHTS, HOURS, as_column, as_text, distinct_texts
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.limits import limit_columns, with_limits
from geostreamz.geo.geodesy.crs import describe, is_geographic, is_same, transform_shapes
from geostreamz.geo.linework import all_finite, made_valid, mended, object_array, simple_parts
from geostreamz.messages import Error, suggest

_MOST_NAMES_LISTED = 20


@dataclass(frozen=True)
class Features:
    """The shapes and columns of a source of fences, not yet named, checked or repaired."""

    shapes: Shapes
    columns: Mapping[str, pa.Array] = field(default_factory=dict)
    crs: str | None = None
    """The CRS that the source states."""
    usual_crs: str | None = None
    """The CRS of a source of this kind that states none, unless the user gives one."""
    circles: Shapes | None = None
    """For each row, its `Circle` or None."""
    attribute_names: Mapping[str, str] = field(default_factory=dict)
    """The true names of attributes that a file had to store under others."""


def features_of(source: Any) -> Features:
    """Return the features of a GeoDataFrame, a GeoSeries, an Arrow table, or a dict or list of shapely geometries."""
    if isinstance(source, pd.DataFrame | pd.Series):
        return _features_of_frame(source)
    if hasattr(source, "__arrow_c_stream__"):
        return _features_of_arrow(pa.table(source))
    if isinstance(source, str | bytes) or hasattr(source, "__fspath__"):
        raise Error(f"{source!r} is not a collection of shapes. To read a file, use Geofences.read(path).")
    if isinstance(source, shapely.Geometry):
        source = [source]
    if not isinstance(source, Iterable):
        raise Error(f"fences come from a GeoDataFrame, or a dict or list of shapely shapes, not {source!r}.")
    named = isinstance(source, Mapping)
    shapes = object_array(source.values() if isinstance(source, Mapping) else source)
    if not (fit := shapely.is_valid_input(shapes)).all():
        raise Error(f"a fence should be a shapely geometry, not {repr(shapes[~fit][0])[:80]}.")
    columns = {"name": pa.array(map(as_text, source), pa.string())} if named else {}
    return Features(shapes, columns, usual_crs=WGS84)


def _features_of_frame(frame: Any) -> Features:
    try:
        geometry, crs = frame.geometry, frame.crs
    except AttributeError:
        raise Error("this table has no geometry. Give a GeoDataFrame with a geometry column.") from None
    columns = {}
    if frame.index.name is not None:
        columns[str(frame.index.name)] = as_column(frame.index)
    if isinstance(frame, pd.DataFrame):
        columns |= {str(name): as_column(values) for name, values in frame.items() if name != geometry.name}
    if pd.api.types.is_string_dtype(frame.index) and "name" not in map(str.casefold, columns):
        columns["name"] = as_column(frame.index)
    return Features(object_array(np.asarray(geometry)), columns, crs_name(crs) if crs else None)


def _features_of_arrow(table: pa.Table) -> Features:
    stated = geometry_columns(table.schema)
    if (main := next(iter(stated), "geometry")) not in table.schema.names:
        raise Error("this table has no geometry. Give it a GeoArrow column, or WKB or WKT in one called 'geometry'.")
    shapes, problems = convert(plain(table[main]), Field("geometry"))
    if problems:
        raise Error(f"row {problems.rows[0] + 1}: {problems.reasons[0]}")
    columns = {name: as_column(plain(table[name])) for name in table.schema.names if name != main}
    return Features(as_shapes(shapes), columns, stated.get(main))


class FeatureKeys(NamedTuple):
    """The names and the categories of some features, with the columns that they are from."""

    name_column: str | None
    category_column: str | None
    names: list[Any]
    categories: list[str]
    notices: list[str]


def keys_of(features: Features, name: str | None, category: str | None, label: str) -> FeatureKeys:
    """Name each feature, by the columns that are chosen or else by the usual ones."""
    columns, count, notices = features.columns, len(features.shapes), []
    if name is None and "name" in map(str.casefold, columns):
        name = next(title for title in ("name", *columns) if title in columns and title.casefold() == "name")
    name, category = column_named("name", name, features), column_named("category", category, features)

    # A bare row number could be taken for a value of the source's own, such as the number of a district.
    lead = "row " if columns else ""
    names = [f"{lead}{row + 1}" for row in range(count)] if name is None else _texts(columns[name])
    if name is None and columns and count:
        notices.append(f"the fences are named by their rows. Set 'name' to one of: {', '.join(columns):.300}.")
    if (unnamed := np.array([not text for text in names], bool)).any():
        names = [text or f"unnamed {row + 1}" for row, text in enumerate(names)]
        notices.append(f"features with no {name!r} are named by their row: {listed(names, unnamed)}.")
    categories = [label] * count if category is None else [text or label for text in _texts(columns[category])]
    return FeatureKeys(name, category, names, categories, notices)


def gather(
    features: Features,
    *,
    name: str | None,
    category: str | None,
    limits: Mapping[str, str | None],
    crs: str | None,
    label: str,
) -> tuple[FenceSet, list[str], dict[str, str]]:
    """Return one fence for each category and name, and notices of what was skipped or mended.

    Also return the attributes in which the features of one fence differ, each with such a fence. `limits` has the
    options that say which columns hold times and heights.
    """
    crs = _settle_crs(features, crs)
    columns, count = features.columns, len(features.shapes)
    name, category, names, categories, notices = keys_of(features, name, category, label)

    present = shapely.get_num_coordinates(features.shapes) > 0
    if not present.all():
        if not present.any():
            raise Error("no feature has a geometry, so there are no fences.")
        notices.append(f"skipped features with no geometry: {listed(names, ~present)}.")
    shapes, mended = repair(features.shapes, names, crs, crs)

    keys = pa.array(categories, pa.string()), pa.array(names, pa.string())
    first, repeated = _alike(*keys, np.flatnonzero(present))
    circles = np.full(count, None) if features.circles is None else features.circles.copy()
    for rows in repeated:
        shapes[rows[0]], circles[rows[0]] = join(shapes[rows], crs), None
    if repeated:
        shared = listed(names, np.isin(np.arange(count), [rows[0] for rows in repeated]))
        notices.append(f"features of one name are joined, so {present.sum():,} give {len(first):,} fences: {shared}.")
    renamed = features.attribute_names
    columns = {renamed.get(title, title): column for title, column in columns.items() if title not in (name, category)}
    mixed = _mixed(columns, repeated, names)
    for limit, title in limit_columns(columns, limits).items():
        if title in mixed and limit in (*HEIGHTS, HOURS):
            raise Error(
                f"the features called {mixed[title]!r} differ in their {limit}, so they cannot be one fence. "
                "Set 'name' or 'category' to a column that tells them apart."
            )
    keys = keys[0].take(first), keys[1].take(first)
    attributes, more = with_limits({title: column.take(first) for title, column in columns.items()}, keys[1], limits)
    return FenceSet(crs, *keys, shapes[first], circles[first], attributes), notices + more + mended, mixed


def _mixed(columns: Mapping[str, pa.Array], repeated: Sequence[Integers], names: Sequence[str]) -> dict[str, str]:
    """Return the columns that differ within some group of rows, each with the name of such a row."""
    if not repeated:
        return {}
    rows, firsts = np.concatenate(repeated), np.repeat([rows[0] for rows in repeated], list(map(len, repeated)))
    codes = {title: distinct_texts(column)[1] for title, column in columns.items()}
    return {title: names[row] for title, own in codes.items() for row in rows[own[rows] != own[firsts]][:1]}


def _alike(categories: pa.Array, names: pa.Array, rows: Integers) -> tuple[Integers, list[Integers]]:
    """Return the first of `rows` with each category and name, and all the rows of each that has several."""
    category, name = (texts.dictionary_encode().indices.to_numpy()[rows] for texts in (categories, names))
    fences, _ = pd.factorize(category.astype(np.int64) << 32 | name)
    rows, counts = rows[np.argsort(fences, kind="stable")], np.bincount(fences)
    starts = np.cumsum(counts) - counts
    return rows[starts], [rows[starts[fence] :][: counts[fence]] for fence in np.flatnonzero(counts > 1)]


def _settle_crs(features: Features, given: str | None) -> str:
    if features.crs and given and not is_same(features.crs, given):
        raise Error(
            f"'crs' is {describe(given)}, but the fences state that they are in {describe(features.crs)}. "
            "Leave 'crs' out: it is for fences that state none, and events are transformed as needed."
        )
    crs = features.crs or given or features.usual_crs
    if crs is None:
        raise Error("the fences state no CRS. Give 'crs', such as 'EPSG:4326' for longitude and latitude.")
    return crs


def column_named(option: str, wanted: str | None, features: Features) -> str | None:
    """Return the column that an option names, in whatever case."""
    if wanted is None or wanted in features.columns:
        return wanted
    alike = [title for title in features.columns if title.casefold() == str(wanted).casefold()]
    if len(alike) == 1:
        return alike[0]
    if not features.columns and not len(features.shapes):
        return None  # An empty GeoJSON file has no way to list its columns.
    raise Error(f"{option}: there is no column {wanted!r}. {suggest(str(wanted), features.columns)}")


def _texts(column: pa.Array) -> list[str]:
    """Return a column as text, empty where a value is missing or blank."""
    texts = column.to_numpy(zero_copy_only=False) if column.type == pa.string() else map(as_text, column.to_pylist())
    return [text if text and not text.isspace() else "" for text in texts]


def listed(names: Sequence[str], chosen: Flags) -> str:
    """Return the chosen names as a short list for a message."""
    distinct = list(dict.fromkeys(names[position] for position in np.flatnonzero(chosen).tolist()))
    more = len(distinct) - _MOST_NAMES_LISTED
    return ", ".join(map(repr, distinct[:_MOST_NAMES_LISTED])) + (f" and {more:,} more" if more > 0 else "")


def repair(shapes: Shapes, names: Sequence[str], source: str, target: str) -> tuple[Shapes, list[str]]:
    """Return valid shapes in `target` for shapes in `source`, and notices of what that took."""
    notices = []
    shapes, copied = shapes.copy(), (shapely.get_coordinate_dimension(shapes) > 2) | shapely.is_prepared(shapes)
    shapes[copied] = shapely.force_2d(shapes[copied])
    rings = shapely.get_type_id(shapes) == shapely.GeometryType.LINEARRING
    shapes[rings] = object_array(shapely.LineString(ring) for ring in shapes[rings])
    if not (finite := all_finite(shapes)).all():
        raise Error(f"the shape of {listed(names, ~finite)} has a coordinate that is not a finite number.")
    if is_geographic(source):
        _check_degrees(shapes, names, source)
        if (crossing := antimeridian.crosses(shapes)).any():
            shapes = antimeridian.cut(shapes)
            notices.append(
                f"taken to cross the antimeridian, and cut there: {listed(names, crossing)}. "
                "To go the long way round, keep each edge within 180 degrees of longitude."
            )
    if (invalid := ~shapely.is_valid(shapes) & ~shapely.is_missing(shapes)).any():
        reason = shapely.is_valid_reason(shapes[invalid][0])
        notices.append(f"repaired the invalid shape of {listed(names, invalid)} ({reason}).")
        shapes[invalid] = made_valid(shapes[invalid])
    if source != target:
        shapes = transform_shapes(shapes, source, target)
        if not (finite := all_finite(shapes)).all():
            raise Error(
                f"{listed(names, ~finite)} cannot be transformed from {describe(source)} to the fences' "
                f"{describe(target)}. Check its coordinates and its 'crs'."
            )
        shapes = mended(shapes)
    return _settled(shapes, target), notices


def join(shapes: Shapes, crs: str) -> shapely.Geometry:
    """Return one valid shape that covers several. Parts that stand apart keep their exact vertices."""
    parts, _ = simple_parts(shapes)
    polygons = (shapely.get_dimensions(parts) == 2).all()
    if polygons and (whole := shapely.multipolygons(parts)).is_valid:
        return whole
    return _settled(object_array([shapely.union_all(parts)]), crs)[0]


def _settled(shapes: Shapes, crs: str) -> Shapes:
    """Shorten long edges that an overlay has parted from the antimeridian, lest they read as crossing."""
    if is_geographic(crs):
        long = antimeridian.crosses(shapes)
        shapes[long] = shapely.segmentize(shapes[long], 180)
    return shapes


def _check_degrees(shapes: Shapes, names: Sequence[str], crs: str) -> None:
    beyond = (np.abs(shapely.bounds(shapes)) > np.array([360, 90, 360, 90]) + antimeridian.SLACK).any(axis=1)
    if beyond.any():
        first = int(np.argmax(beyond))
        vertices = shapely.get_coordinates(shapes[first])
        x, y = vertices[np.argmax((np.abs(vertices) / [360, 90]).max(axis=1))]
        swapped = ", or put longitude first if x and y are swapped" if abs(x) <= 90 and abs(y) <= 180 else ""
        raise Error(
            f"the fence {names[first]!r} has the point ({x:.10g}, {y:.10g}), which cannot be degrees in "
            f"{describe(crs)}. Give the 'crs' that its coordinates are in{swapped}."
        )
