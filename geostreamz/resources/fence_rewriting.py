"""Writes edited fences back to the file that they came from, which otherwise stays as it was."""

import glob
import gzip
import json
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyogrio
import shapely

from geostreamz.geo.fences.export import check_not_open
from geostreamz.geo.fences.features import FeatureKeys
from geostreamz.geo.fences.fence_set import Fence, FenceSet
from geostreamz.geo.geodesy.crs import transform_shapes
from geostreamz.messages import Error, about

_DRIVERS = {".gpkg": "GPKG", ".shp": "ESRI Shapefile", ".fgb": "FlatGeobuf"}
_GEOJSON = (".geojson", ".json")
_PARTS_OF_A_SHAPEFILE = (".shx", ".dbf", ".prj", ".cpg")
_SPATIAL_INDEXES = (".sbn", ".sbx", ".qix")  # of a Shapefile. They would be out of date.


class RowEdit(NamedTuple):
    """A row of the file as it is to be."""

    row: int | None
    """The row that it was, or None for a new one."""
    values: dict[str, Any]
    """Those of its columns that change."""
    shape: shapely.Geometry | None
    """Its shape, if that changes."""


def row_edits(
    before: FenceSet, after: FenceSet, keys: FeatureKeys, titles: Mapping[str, str], label: str
) -> list[RowEdit]:
    """Return the rows that make a file of the fences `before` one of those `after`.

    `titles` has the column of each attribute that has another name there.
    """
    after = after if after.crs == before.crs else after.reshaped(transform_shapes(after.shapes, after.crs, before.crs))
    old, new = (
        {(fence.category, fence.name): fence for fence in map(side.__getitem__, range(len(side)))}
        for side in (before, after)
    )
    added = {key: fence for key, fence in new.items() if key not in old}
    heirs = {key: new[key] for key in old if key in new}
    likeness: Callable[[Fence], object]
    for likeness in (lambda fence: (fence.shape.wkb, *fence.attributes.items()), lambda fence: fence.shape.wkb):
        alike = {likeness(fence): key for key, fence in added.items()}  # a renamed fence keeps its row
        for key in (key for key in old if key not in heirs and likeness(old[key]) in alike):
            heirs[key] = added.pop(alike.pop(likeness(old[key])))

    def changes(was: Fence | None, now: Fence) -> dict[str, Any]:
        values = now.attributes.items()
        found = {titles.get(name, name): value for name, value in values if value != (was and was.attributes.get(name))}
        if not was or was.name != now.name:
            found[keys.name_column or "name"] = now.name
        if now.category != (was.category if was else None if keys.category_column else label):
            found[keys.category_column or "category"] = now.category
        return found

    edits, reshaped = [], set[tuple[str, str]]()
    for row, key in enumerate(zip(keys.categories, keys.names, strict=True)):
        if key not in old:  # it has no shape, and so was no fence
            edits.append(RowEdit(row, {}, None))
        elif (heir := heirs.get(key)) and key not in reshaped:
            is_same = heir.shape.equals_exact(old[key].shape, 0)
            reshaped.update(() if is_same else [key])  # its first row then has all its parts
            edits.append(RowEdit(row, changes(old[key], heir), None if is_same else heir.shape))
    edits += [RowEdit(None, changes(None, fence), fence.shape) for fence in added.values()]
    if not keys.name_column and (len(edits) != len(keys.names) or any("name" in edit.values for edit in edits)):
        for edit in (edit for edit in edits if edit.row is not None):
            edit.values.setdefault("name", keys.names[edit.row or 0])  # their row numbers would no longer name them
    return edits


def rewrite(path: Path, edits: Sequence[RowEdit], layer: str | None, encoding: str | None) -> None:
    """Change a file. A failure leaves it as it was."""
    check_not_open(path)
    with about(path.name), tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as scratch:
        parts = list(path.parent.glob(f"{glob.escape(path.stem)}.*")) if path.suffix.lower() == ".shp" else [path]
        for part in (part for part in parts if part == path or part.suffix.lower() in _PARTS_OF_A_SHAPEFILE):
            shutil.copy(part, scratch)
        (_rewrite_zip if path.suffix.lower() == ".zip" else _rewrite_file)(
            Path(scratch, path.name), edits, layer, encoding
        )
        for part in Path(scratch).iterdir():
            part.replace(path.parent / part.name)
        for index in (part for part in parts if part.suffix.lower() in _SPATIAL_INDEXES):
            index.unlink()


def _rewrite_zip(path: Path, edits: Sequence[RowEdit], layer: str | None, encoding: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
        files = [file for file in Path(folder).rglob("[!.]*") if file.suffix.lower() in (*_DRIVERS, ".geojson")]
        chosen = files if len(files) == 1 else [file for file in files if layer in (file.stem, file.name)]
        if len(chosen) != 1:
            raise Error("it is not clear which of its files to change. Save the fences under another name.")
        rewrite(chosen[0], edits, layer if chosen[0].suffix.lower() == ".gpkg" and len(files) == 1 else None, encoding)
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(filter(Path.is_file, Path(folder).rglob("*"))):
                archive.write(file, file.relative_to(folder))


def _rewrite_file(path: Path, edits: Sequence[RowEdit], layer: str | None, encoding: str | None) -> None:
    if path.name.lower().removesuffix(".gz").endswith(_GEOJSON):
        _rewrite_geojson(path, edits, encoding)
    elif path.suffix.lower() in _DRIVERS:
        _rewrite_layer(path, edits, layer, encoding)
    else:
        raise Error("its format cannot be written. Save the fences as .gpkg or .geojson.")


def _rewrite_geojson(path: Path, edits: Sequence[RowEdit], encoding: str | None) -> None:
    opened: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opened(path, "rt", encoding=encoding or "utf-8-sig") as file:
        document = json.loads(text := file.read())
    if not isinstance(document, dict) or document.get("type") != "FeatureCollection":
        raise Error("it is no GeoJSON FeatureCollection. Save the fences under another name.")
    old, document["features"] = document["features"], []
    first = {"id": old[0].get("id"), **(old[0].get("properties") or {})} if old else {}
    for row, values, shape in edits:
        feature: dict[str, Any] = {"type": "Feature", "properties": {}} if row is None else old[row]
        for name, value in values.items():
            is_own_id = name == "id" and old and "id" in old[0] and "id" not in (old[0].get("properties") or {})
            holder = feature if is_own_id else (properties := feature.get("properties") or {})
            is_number = isinstance(value, str) and value.isdecimal() and isinstance(first.get(name), int)
            holder[name] = int(value) if is_number else value.isoformat() if isinstance(value, datetime) else value
            feature |= {} if is_own_id else {"properties": properties}
        if shape is not None:
            feature["geometry"] = json.loads(shapely.to_geojson(shapely.orient_polygons(shape)))
            feature.pop("bbox", None)
            document.pop("bbox", None)
        document["features"].append(feature)
    with opened(path, "wt", encoding=encoding or "utf-8") as file:
        json.dump(document, file, ensure_ascii=False, indent=2 if "\n " in text[:100] else None)


def _rewrite_layer(path: Path, edits: Sequence[RowEdit], layer: str | None, encoding: str | None) -> None:
    driver = _DRIVERS[path.suffix.lower()]
    layer = layer or next(name for name, kind in pyogrio.list_layers(path) if kind)
    info, is_package = pyogrio.read_info(path, layer=layer), driver == "GPKG"
    shapefile = {"encoding": encoding} if path.suffix.lower() == ".shp" and encoding else {}
    meta, table = pyogrio.read_arrow(path, layer=layer, return_fids=is_package, **shapefile)
    shape_column, kind = meta["geometry_name"] or "wkb_geometry", meta["geometry_type"]
    last_id = max(table[info["fid_column"]].to_pylist(), default=0) if is_package else 0
    changes: dict[str, dict[int, Any]] = {}
    for at, (row, values, shape) in enumerate(edits):
        own = {info["fid_column"]: last_id + 1 + at} if is_package and row is None else {}
        if shape is not None:
            shape = shapely.MultiPolygon([shape]) if (kind, shape.geom_type) == ("MultiPolygon", "Polygon") else shape
            own[shape_column], kind = shape.wkb, kind if shape.geom_type == kind or not is_package else "Unknown"
        for name, value in (values | own).items():
            changes.setdefault(name, {})[at] = value
    table = table.take(pa.array([edit.row for edit in edits], pa.int64()))
    for name, changed in changes.items():
        table = _with_values(table, name, changed)
    projection = path.with_suffix(".prj")
    stated = projection.read_bytes() if driver == "ESRI Shapefile" and projection.exists() else None
    try:
        pyogrio.write_arrow(
            table,
            path,
            layer=layer,
            driver=driver,
            geometry_name=shape_column,
            geometry_type=kind,
            crs=meta["crs"],
            layer_metadata=info["layer_metadata"] if is_package else None,
            layer_options={"FID": info["fid_column"], "GEOMETRY_NAME": shape_column} if is_package else {},
            **shapefile,
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise Error(f"the fences do not fit in it ({error}). Save them as .gpkg.") from None
    if stated:
        projection.write_bytes(stated)


def _with_values(table: pa.Table, name: str, changed: Mapping[int, Any]) -> pa.Table:
    if name not in table.column_names:
        return table.append_column(name, pa.array([changed.get(at) for at in range(len(table))]))
    field, values = table.field(name), table[name].to_pylist()
    for at, value in changed.items():
        try:
            values[at] = value if isinstance(value, bytes) else pa.array([value]).cast(field.type)[0].as_py()
        except pa.ArrowException:
            raise Error(f"its column {name!r} holds {field.type}, so {value!r} cannot go in it.") from None
    return table.set_column(
        table.column_names.index(name), field.with_nullable(nullable=True), pa.array(values, field.type)
    )
