"""A service's fences, and edits to them in GeoJSON."""

from typing import Any

import shapely
from shapely.geometry import shape as shape_of

from geostreamz.connectors.http.request_bodies import RefusalError
from geostreamz.contracts.description import Description
from geostreamz.events.field import WGS84
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.messages import Error
from geostreamz.service.model.numbering import numbered


def fences_in(description: Description) -> dict[str, Geofences]:
    """Return the collections that a description's steps read, by their labels."""
    found: dict[str, Geofences] = {}
    for value in (value for logical in description.values() for _, value in logical.element):
        if isinstance(value, Geofences) and value not in found.values():
            found[next(name for name in numbered(value.label) if name not in found)] = value
    return found


def category_of(fences: Geofences, name: str, category: str | None) -> str | None:
    """Return the category of the one fence that is meant, or None if there is no such fence."""
    now = fences.current()
    pairs = zip(now.names.to_pylist(), now.categories.to_pylist(), strict=True)
    found: list[str] = [its for other, its in pairs if other == name and category in (None, its)]
    if len(found) > 1:
        raise RefusalError(409, f"several fences are called {name!r}. Give a category: {', '.join(found)}.")
    return found[0] if found else None


def edit(fences: Geofences, category: str, name: str, feature: Any) -> None:
    """Add or replace a fence, or with no feature remove it."""
    if feature is None:
        if category_of(fences, name, category):
            fences.remove(name, category=category)
        return
    try:
        properties = {**(feature.get("properties") or {})}
        shape = None if {"centre", "radius"} <= properties.keys() else shape_of(feature["geometry"])
        circle = (*map(float, properties.pop("centre")), float(properties.pop("radius"))) if shape is None else ()
    except (LookupError, TypeError, ValueError, AttributeError, shapely.errors.ShapelyError):
        raise Error("the body should be a GeoJSON Feature with a geometry, or with a centre and a radius.") from None
    attributes = {key: value for key, value in properties.items() if key not in ("name", "category")}
    if shape is not None:
        fences.add(name, shape, category=category, crs=WGS84, attributes=attributes)
    elif len(circle) == 3:
        fences.add_circle(name, circle[0], circle[1], circle[2], category=category, crs=WGS84, attributes=attributes)
    else:
        raise Error("centre should be a longitude and a latitude.")
