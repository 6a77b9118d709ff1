"""Readers for GeoJSON, Shapefile, GeoPackage and KML.

GDAL picks a driver by a file's content, and some of its drivers fetch what a file points at. So it is
shown only content whose format has been checked, and GeoJSON, whose CRS may be a link, not at all.
"""

import json
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
import pyogrio
import shapely
from shapely.geometry import shape as shape_of

from geostreamz.events.convert.geometries import GEOJSON_TYPES
from geostreamz.events.field import WGS84, crs_name
from geostreamz.geo.fences import export
from geostreamz.geo.fences.attributes import as_column
from geostreamz.geo.fences.features import Features
from geostreamz.geo.linework import object_array
from geostreamz.messages import Error, suggest

SHAPEFILE_MEMBERS = (".shp", ".shx", ".dbf", ".prj", ".cpg")

_KML_KEPT = {
    *("Document", "Folder", "Placemark", "name", "description"),
    *("ExtendedData", "Data", "value", "Schema", "SimpleField", "SchemaData", "SimpleData"),
    *("MultiGeometry", "Point", "LineString", "Polygon", "LinearRing", "coordinates"),
    *("outerBoundaryIs", "innerBoundaryIs"),
}
# GDAL gives every KML layer these columns, with these values where the file has none.
_KML_DEFAULTS = {"tessellate": -1, "extrude": 0, "visibility": -1}


def chosen_layer(layers: list[str], layer: str | None) -> str:
    """Return the layer asked for, or the only one."""
    if not layers:
        raise Error("it holds no layer of shapes.")
    if layer is None and len(layers) > 1:
        raise Error(f"it holds several layers. Set 'layer' to one of: {', '.join(layers)}.")
    if layer is not None and layer not in layers:
        raise Error(f"there is no layer {layer!r}. {suggest(layer, layers)}")
    return layer or layers[0]


def _read_geojson(path: Path, layer: str | None) -> Features:
    if layer is not None:
        raise Error("GeoJSON has no layers. Leave 'layer' out.")
    try:
        document = json.loads(path.read_bytes())
    except UnicodeDecodeError:
        raise Error("it is not GeoJSON in UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"it is not GeoJSON: {error}.") from None
    match document:
        case {"type": "FeatureCollection", "features": list(members)}:
            pass
        case {"type": "Feature"}:
            members = [document]
        case {"type": str(kind)} if kind in GEOJSON_TYPES:
            members = [{"geometry": document}]
        case _:
            raise Error("it is JSON, but not a GeoJSON FeatureCollection, Feature or geometry.")
    shapes, records = [], []
    for number, member in enumerate(members, 1):
        try:
            shapes.append(None if member["geometry"] is None else shape_of(member["geometry"]))
            identity = {"id": member["id"]} if "id" in member else {}
            records.append({**identity, **(member.get("properties") or {})})
        except (LookupError, TypeError, ValueError, AttributeError, shapely.errors.ShapelyError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise Error(f"feature {number} is not a GeoJSON feature: {reason}.") from None
    features = Features(object_array(shapes), _columns(records), _geojson_crs(document), usual_crs=WGS84)
    return export.restored(features, document[export.NOTE]) if export.NOTE in document else features


def _geojson_crs(document: Mapping[str, Any]) -> str | None:
    match document.get("crs"):
        case None:
            return None
        case {"properties": {"name": code} | {"code": code}}:
            return crs_name(code)
    raise Error("its \"crs\" member is not a name, and links are not followed. Remove it, and give 'crs'.")


def _read_shapefile(path: Path, layer: str | None) -> Features:
    chosen_layer([path.stem], layer)
    _check_start(path, b"\x00\x00\x27\x0a", "Shapefile")
    beside = {sibling.name.lower(): sibling for sibling in path.parent.iterdir()}
    # A copy under a plain name, since pyogrio reads marks such as ! in a path as parts of a URL.
    with tempfile.TemporaryDirectory() as folder:
        for suffix in SHAPEFILE_MEMBERS:
            member = path.with_suffix(suffix)
            if (member := member if member.exists() else beside.get(member.name.lower(), member)).exists():
                shutil.copyfile(member, Path(folder, f"fences{suffix}"))
            elif suffix in (".shx", ".dbf"):
                raise Error(f"the Shapefile's {suffix} file is missing. Keep it beside the .shp file.")
        return _read_layer(str(Path(folder, "fences.shp")), "fences")


def _read_geopackage(path: Path, layer: str | None) -> Features:
    _check_start(path, b"SQLite format 3\x00", "GeoPackage")
    with _gdal():
        source = f'GPKG:"{path}"'
        layers = [name for name, kind in pyogrio.list_layers(source) if kind is not None]
        layer = chosen_layer(layers, layer)
        note = (pyogrio.read_info(source, layer=layer)["layer_metadata"] or {}).get(export.NOTE)
    features = _read_layer(source, layer)
    return export.restored(features, note) if note else features


def _read_kml(path: Path, layer: str | None) -> Features:
    try:
        root = ElementTree.fromstring(path.read_bytes())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise Error(f"it is not KML: {error}.") from None
    if root.tag.rpartition("}")[2] != "kml":
        raise Error("it is XML, but not KML.")
    linked = root.find(".//{*}NetworkLink") is not None
    # Only shapes and their data stay: styles, overlays and links can point at other files.
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element[:] = [child for child in element if child.tag.rpartition("}")[2] in _KML_KEPT]
        if "schemaUrl" in element.attrib:
            element.set("schemaUrl", "#" + element.attrib["schemaUrl"].rpartition("#")[2])
        element.attrib = {key: value for key, value in element.items() if key in ("name", "type", "id", "schemaUrl")}
    if root.find(".//Placemark") is None and linked:
        raise Error("it only links to other files, and links are not followed. Download the linked file.")
    root.set("xmlns", "http://www.opengis.net/kml/2.2")
    shapes: list[shapely.Geometry] = []
    records: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        source = str(Path(folder, "fences.kml"))
        try:
            ElementTree.ElementTree(root).write(source, encoding="utf-8", xml_declaration=True)
        except RecursionError:
            raise Error("its elements are nested too deeply.") from None
        with _gdal():
            folders = [name for name, _ in pyogrio.list_layers(source)]
        for name in folders if layer is None else [chosen_layer(folders, layer)]:
            features = _read_layer(source, name)
            shapes.extend(features.shapes)
            records.extend(_kml_record(row, name) for row in pa.table(features.columns).to_pylist())
    return Features(object_array(shapes), _columns(records), WGS84)


def _kml_record(row: Mapping[str, Any], folder: str) -> dict[str, Any]:
    given = {title: value for title, value in row.items() if value not in (None, "", _KML_DEFAULTS.get(title))}
    return given if "folder" in given else given | {"folder": folder}


def _read_layer(source: str, layer: str) -> Features:
    with _gdal():
        about, table = pyogrio.read_arrow(source, layer=layer)
        try:
            table.validate(full=True)
        except pa.ArrowInvalid:
            raise Error(
                "its text is not UTF-8, and it names no other encoding. Save it as UTF-8, or beside a "
                "Shapefile put a .cpg file that holds the encoding's name, such as 1252."
            ) from None
    geometry = about["geometry_name"] or "wkb_geometry"
    if geometry not in table.column_names:
        raise Error("it holds no shapes.")
    try:
        shapes = shapely.from_wkb(table[geometry].to_numpy(), on_invalid="fix")
    except (shapely.errors.ShapelyError, NotImplementedError) as error:
        raise Error(f"it has a shape that cannot be a fence ({error}). Save it with straight edges.") from None
    columns = {title: as_column(table[title]) for title in table.column_names if title != geometry}
    # A GeoPackage must name a CRS, and has entries that stand for none.
    stated = about["crs"] and "undefined" not in about["crs"][:40].lower()
    return Features(shapes, columns, crs_name(about["crs"]) if stated else None)


@contextmanager
def _gdal() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            # We drop measures and close open rings ourselves.
            warnings.filterwarnings("ignore", "Measured|Non closed ring")
            yield
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, pa.ArrowException, UnicodeError) as error:
        raise Error(f"it is damaged or incomplete ({error}).") from None


def _check_start(path: Path, signature: bytes, format_name: str) -> None:
    with path.open("rb") as file:
        if file.read(len(signature)) != signature:
            raise Error(f"it is not a {format_name}, whatever its name says.")


def _columns(records: list[dict[str, Any]]) -> dict[str, pa.Array]:
    titles = dict.fromkeys(title for record in records for title in record)
    return {title: as_column([record.get(title) for record in records]) for title in titles}


READERS: Mapping[str, Callable[[Path, str | None], Features]] = {
    ".geojson": _read_geojson,
    ".json": _read_geojson,
    ".shp": _read_shapefile,
    ".gpkg": _read_geopackage,
    ".kml": _read_kml,
}
"""The reader for each suffix. It takes the path and the layer that was asked for."""
