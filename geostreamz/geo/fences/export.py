"""Fences as Arrow, GeoJSON or a GeoPackage, and the note in such a file that restores them whole."""

import io
import json
import sqlite3
import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyogrio
import shapely

from geostreamz.disks import sqlite_uri, sync_descriptor
from geostreamz.events.field import WGS84, crs_name
from geostreamz.events.geoarrow import wkb_field
from geostreamz.geo.fences.attributes import as_column
from geostreamz.geo.fences.features import Features
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.geodesy.circles import Circle
from geostreamz.geo.geodesy.crs import is_same, transform_shapes
from geostreamz.geo.linework import object_array
from geostreamz.messages import Error

NOTE = "geostreamz"
"""The GeoJSON member, or the item of a GeoPackage layer's metadata, that holds the note."""


def to_geojson(fences: FenceSet) -> dict[str, Any]:
    """Return the fences as a FeatureCollection in WGS 84."""
    titles = _titles(fences, ())
    columns = {title: fences.attribute(name).to_pylist() for title, name in titles.items()}
    columns = {"name": fences.names.to_pylist(), "category": fences.categories.to_pylist(), **columns}
    shapes = shapely.orient_polygons(transform_shapes(fences.shapes, fences.crs, WGS84))
    features = []
    for geometry, circle, *values in zip(shapely.to_geojson(shapes), fences.circles, *columns.values(), strict=True):
        plain = (value.isoformat() if isinstance(value, datetime) else value for value in values)
        properties = dict(zip(columns, plain, strict=True))
        if circle:
            properties |= {"centre": [circle.x, circle.y], "radius": circle.radius}
        features.append({"type": "Feature", "properties": properties, "geometry": json.loads(geometry)})
    return {"type": "FeatureCollection", "features": features}


def save(fences: FenceSet, path: Path) -> None:
    """Write the fences in the format of the path's suffix. A failure leaves the old file as it was."""
    suffix = path.suffix.lower()
    if suffix not in (".gpkg", ".geojson", ".json"):
        raise Error(f"fences are saved as .gpkg or .geojson, and {path.name!r} is neither.")
    if suffix == ".gpkg":
        _check_replaceable(path)
        content = _geopackage(fences)
    else:
        document = to_geojson(fences) | {NOTE: _note(fences, _titles(fences, ()))}
        content = json.dumps(document, ensure_ascii=False).encode()
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as folder:
            draft = Path(folder, path.name)
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                sync_descriptor(file.fileno())
            if path.is_file():
                draft.chmod(path.stat().st_mode)
            draft.replace(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}.") from None


def restored(features: Features, note: Any) -> Features:
    """Return the features of a file that `save` wrote, with their circles, CRS and attribute names."""
    columns = dict(features.columns)
    try:
        note = json.loads(note) if isinstance(note, str) else note
        circles = None
        if note["circles"] and {"centre", "radius"} <= columns.keys():
            centres, radii = columns.pop("centre").to_pylist(), columns.pop("radius").to_pylist()
            circles = object_array(
                Circle.checked((*json.loads(centre), radius), WGS84) if centre and radius else None
                for centre, radius in zip(centres, radii, strict=True)
            )
        # GDAL respells a CRS that has no code.
        crs = crs_name(note["crs"])
        return replace(
            features,
            columns=columns,
            circles=circles,
            crs=crs if features.crs and is_same(crs, features.crs) else features.crs,
            attribute_names={str(title): str(name) for title, name in note["renamed"].items()},
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise Error(f"its {NOTE!r} note or its circles are damaged ({error}). Save it again.") from None


def _titles(fences: FenceSet, reserved: Iterable[str]) -> dict[str, str]:
    """Return each attribute's name by a title that clashes with no other, in any letter case."""
    taken = {"", "name", "category", *reserved, *(("centre", "radius") if any(fences.circles) else ())}
    titles = {}
    for name in fences.attribute_names:
        title = name
        while title.casefold() in taken:
            title += "_"
        taken.add(title.casefold())
        titles[title] = name
    return titles


def _note(fences: FenceSet, titles: dict[str, str]) -> dict[str, Any]:
    renamed = {title: name for title, name in titles.items() if title != name}
    return {"crs": fences.crs, "circles": any(fences.circles), "renamed": renamed}


def to_arrow(fences: FenceSet, geometry: str = "geometry", reserved: Iterable[str] = ()) -> pa.Table:
    """Return a row for each fence, with its shape in the column `geometry`. No attribute gets a `reserved` name."""
    columns = {"name": fences.names, "category": fences.categories}
    columns |= {title: fences.attribute(name) for title, name in _titles(fences, (geometry, *reserved)).items()}
    if any(fences.circles):
        columns["centre"] = as_column([circle and json.dumps(circle[:2]) for circle in fences.circles])
        columns["radius"] = as_column([circle and circle.radius for circle in fences.circles])
    shapes = pa.array(shapely.to_wkb(fences.shapes), pa.binary())
    return pa.table(columns).append_column(wkb_field(geometry, fences.crs), shapes)


def _geopackage(fences: FenceSet) -> bytes:
    titles = _titles(fences, ("geom", "fid"))
    content = io.BytesIO()
    pyogrio.write_arrow(
        to_arrow(fences, "geom", ["fid"]),
        content,
        layer="fences",
        driver="GPKG",
        geometry_name="geom",
        geometry_type="Unknown",
        crs=fences.crs,
        layer_metadata={NOTE: json.dumps(_note(fences, titles))},
    )
    return content.getvalue()


def check_not_open(path: Path) -> None:
    """Refuse to replace a GeoPackage that a program has open."""
    if Path(f"{path}-wal").exists():
        raise Error(f"{path} is open in another program. Close it there, or save under another name.")


def _check_replaceable(path: Path) -> None:
    """Refuse to replace a GeoPackage that holds more than one layer, or that a program has open."""
    if not path.is_file():
        return
    check_not_open(path)
    with closing(sqlite3.connect(sqlite_uri(path, "immutable=1"), uri=True)) as database:
        try:
            layers = [name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")]
        except sqlite3.DatabaseError:
            return
    if len(layers) > 1:
        raise Error(f"saving would replace all the layers of {path} ({', '.join(layers)}). Use another name.")
