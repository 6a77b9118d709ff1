"""Converts GeoEvent's built-in geometry processors."""

from functools import partial

from geostreamz.formats.esri.geometry import crs_from_esri
from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.export import Settings
from geostreamz.tools.importers.geoevent.service_file import Entry, TypedFlow
from geostreamz.tools.importers.geoevent.task import Converter, ElementConversion, known_definition, spare_name

_METRES = {
    "Millimeter": 0.001,
    "Centimeter": 0.01,
    "Decimeter": 0.1,
    "Meter": 1,
    "Kilometer": 1000,
    "Inch": 0.0254,
    "Feet": 0.3048,
    "Yard": 0.9144,
    "Nautical_Mile": 1852,
}
_WEB_MERCATOR = ("102100", "102113", "3857")
_KNOWN = "inputGeometryField replaceGeometry outputGeometryField outputGeometryFieldTagged outputGEDName"


def _applied(entry: Entry, settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    """Add a step on the field that a processor names. Unlike ours, GeoEvent's new field does not take the role."""
    field, called = task.other_geometry(settings.get("inputGeometryField"), source), settings.get("outputGEDName")
    replaces = settings.is_on("replaceGeometry", default=True)
    if replaces and not field:
        return task.step(entry, source, called)
    events = known_definition(source, "which geometry has the role")
    name = field if replaces and field else task.operands(source).field(settings["outputGeometryField"])
    if field and entry["type"] == "project":  # which works on the role alone
        source = task.redefined(source, events.copy(geometry=field))
    elif field:
        entry = entry | {"field": field}
    into = name if replaces else spare_name(name, events)
    result = task.step(entry if replaces else entry | {"into": into}, source, called)
    if not result.definition:
        return result
    made = result.definition[into].copy(tags=events[name].tags if name in events else ())
    target = events.with_fields({name: made})
    if not replaces and _is_tagged(settings, task):
        target = target.copy(geometry=name)
    return task.redefined(result, target, {name: into} if into != name else {})


def _is_tagged(settings: Settings, task: ElementConversion) -> bool:
    written = settings.get("outputGeometryFieldTagged").lower()
    if written not in ("", "false", "true", "geometry"):
        task.notes.append("These settings are not carried over: outputGeometryFieldTagged.")
    return written in ("true", "geometry")


def _buffer(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    metres = settings.number("bufferDistance") * (settings.choice("unit", _METRES) if settings.get("unit") else 1)
    task.notes.append("The distance is measured on the ellipsoid, not in a projection.")
    if settings.get("bufferwkid") in _WEB_MERCATOR and not settings.is_on("useSameProjection"):
        task.notes.append("In Web Mercator it was shorter on the ground: by half at latitude 60.")
    distance = f"{metres:.4f}".rstrip("0").rstrip(".")
    return _applied({"type": "buffer", "distance": f"{distance}m"}, settings, source, task)


def _project(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    if not (crs := crs_from_esri(settings["outwkid"])):
        raise Error("its outwkid names no CRS.")
    return _applied({"type": "project", "crs": crs}, settings, source, task)


def _overlay(step: str, settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    pattern = settings.fence_pattern("geofences" if settings.get("geofences") else "geofence")
    fences = task.shared.fences.source_of([pattern], task.notes)
    if step != "union":
        task.notes.append("The selected geofences count as one shape, and an event with nothing left has no geometry.")
    return _applied({"type": step, "fences": fences, "select": pattern}, settings, source, task)


GEOMETRY: dict[str, Converter] = {
    "Buffer-Creator": (_buffer, f"{_KNOWN} bufferDistance unit useSameProjection bufferwkid"),
    "Projector": (_project, f"{_KNOWN} outwkid"),
    "ConvexHull-Creator": (partial(_applied, {"type": "convex_hull"}), _KNOWN),
    "Envelope-Creator": (partial(_applied, {"type": "envelope"}), _KNOWN),
    "Simplifier": (partial(_applied, {"type": "repair"}), _KNOWN),
    "Intersector": (partial(_overlay, "intersection"), f"{_KNOWN} geofence geofences"),
    "Difference-Creator": (partial(_overlay, "difference"), f"{_KNOWN} geofence geofences"),
    "Symmetric-Difference-Creator": (partial(_overlay, "symmetric_difference"), f"{_KNOWN} geofence geofences"),
    "Union-Creator": (partial(_overlay, "union"), f"{_KNOWN} geofence geofences"),
}
