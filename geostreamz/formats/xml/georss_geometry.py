"""The place of an item in a feed. GeoRSS gives the latitude first."""

import re
from typing import Any

import numpy as np
import shapely

from geostreamz.formats.xml.elements import XmlElement
from geostreamz.messages import Error

_SIMPLE = ("point", "line", "polygon", "circle", "box")
_LATITUDE_FIRST = re.compile(r".*EPSG\D.*\b(4326|4979)", re.IGNORECASE)


def is_place(element: XmlElement) -> bool:
    """Tell whether a child of an item says where it is."""
    if "wgs84_pos" in element.namespace:
        return element.name in ("Point", "lat", "long", "lon", "lat_long")
    return "georss" in element.namespace and element.name in (*_SIMPLE, "where")


def shape_of(item: XmlElement) -> shapely.Geometry | None:
    """Return an item's geometry. Of several, GeoRSS counts before W3C geo, and a box comes last."""
    places = [child for child in item.children if is_place(child) and (child.text or child.children)]
    named = {place.name: place for place in reversed(places) if "georss" in place.namespace}
    geo = [inner for place in places if "georss" not in place.namespace for inner in place.children or [place]]
    try:
        if "where" in named:
            return _gml(named["where"].children[0])
        if kind := next((name for name in _SIMPLE if name in named and (name != "box" or not geo)), None):
            return _shape(kind, _vertices(named[kind].text, 3 if kind == "circle" else 2)[:, :2])
        texts = {element.name: element.text for element in geo if element.text}
        if not texts:
            return None
        return _shape(
            "point", _vertices(texts.get("lat_long") or f"{texts['lat']} {texts.get('long') or texts['lon']}")
        )
    except Error:
        raise
    except (ValueError, LookupError, AttributeError, shapely.errors.ShapelyError):
        shown = " ".join("".join(text for place in places for text in [*place.texts, " "]).split())
        raise Error(f"geometry: {shown[:80]!r} is not a GeoRSS geometry.") from None


def _vertices(text: Any, axes: int = 2) -> Any:
    """Return the positions in a text, each with its first two numbers swapped."""
    numbers = np.array(text.replace(",", " ").split(), np.float64).reshape(-1, axes)
    if not np.isfinite(numbers).all():
        raise ValueError
    return numbers[:, [1, 0, *range(2, axes)]]


def _shape(kind: str, vertices: Any) -> shapely.Geometry:
    if kind in ("point", "circle"):
        (vertex,) = vertices
        return shapely.Point(vertex)
    if kind != "box":
        return shapely.LineString(vertices) if kind == "line" else shapely.Polygon(vertices)
    (west, south), (east, north) = vertices[:, :2]
    if west <= east:
        return shapely.box(west, south, east, north)
    return shapely.MultiPolygon([shapely.box(west, south, 180, north), shapely.box(-180, south, east, north)])


def _gml(shape: XmlElement) -> shapely.Geometry:
    crs = shape.attributes.get("srsName", "EPSG:4326")
    longitude_first = crs.endswith("CRS84")
    if not longitude_first and not _LATITUDE_FIRST.fullmatch(crs):
        raise Error(f"geometry: it is in the CRS {crs[:80]!r}, and GeoRSS is read in WGS 84 only.")

    def vertices(element: XmlElement) -> Any:
        if element.children:
            return np.concatenate([vertices(child) for child in element.children if child.name != "radius"])
        if element.name not in ("pos", "posList", "lowerCorner", "upperCorner"):
            raise ValueError
        usual = 3 if crs.endswith("4979") else 2
        usual = usual if element.name == "posList" else len((element.text or "").split())
        axes = int(element.attributes.get("srsDimension") or shape.attributes.get("srsDimension") or usual)
        if axes not in (2, 3):
            raise ValueError
        found = _vertices(element.text, axes)
        return found[:, [1, 0, *range(2, axes)]] if longitude_first else found

    if shape.name == "Polygon":
        shell, *holes = sorted(shape.children, key=lambda ring: ring.name != "exterior")
        return shapely.Polygon(vertices(shell), [vertices(hole) for hole in holes])
    kinds = {"Point": "point", "CircleByCenterPoint": "point", "LineString": "line", "Envelope": "box"}
    return _shape(kinds[shape.name], vertices(shape))
