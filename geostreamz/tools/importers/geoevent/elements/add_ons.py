"""Converts those of Esri's add-on processors that have a step here."""

from geostreamz.formats.esri.geometry import crs_from_esri
from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.export import Settings
from geostreamz.tools.importers.geoevent.service_file import Entry, TypedFlow
from geostreamz.tools.importers.geoevent.task import Converter, ElementConversion

_METRES = {"Meters": 1, "Kilometers": 1000, "Feet": 0.3048, "Miles": 1609.344, "Nautical Miles": 1852}
_TRUE_METRES = "Distances are metres on the ellipsoid, not units of the processing WKID."


def _measure(settings: Settings, name: str, source: TypedFlow, task: ElementConversion, factor: float = 1) -> str:
    """Return an expression for a setting that is a constant, or names a field."""
    if settings.choice(f"{name}Source", {"Constant": True, "Event": False}):
        return str(settings.number(name) * factor)
    field = task.operands(source)[settings[f"{name}Event"]].as_number().text
    return field if factor == 1 else f"{field} * {factor}"


def _projected(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    crs = crs_from_esri(settings.get("wkidout") or None)
    unchanged = not crs or (source.definition and source.definition.crs == crs)
    return source if unchanged else task.step({"type": "project", "crs": crs}, source, purpose="projected")


def _buffer(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    task.notes.append(_TRUE_METRES)
    distance = _measure(settings, "radius", source, task, settings.choice("units", _METRES))
    return _projected(settings, task.step({"type": "buffer", "distance": distance}, source), task)


def _range_fan(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    settings.choice("geosrc", {"event": None})
    task.notes.append(_TRUE_METRES)
    entry = {
        "type": "range_fan",
        "range": _measure(settings, "range", source, task, settings.choice("units", _METRES)),
        "bearing": _measure(settings, "bearing", source, task),
        "arc": _measure(settings, "traversal", source, task),
    }
    return _projected(settings, task.step(entry, source), task)


def _centroid(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    return task.step({"type": "centroid"}, source)


def _bearing(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    def place(end: str) -> list[str]:
        options = settings.choice(f"{end}src", {"geo": ["Geo"], "coord": ["x", "y"]})
        return [task.operands(source).field(settings[f"{end}{option}Fld"]) for option in options]

    task.notes.append("The bearing is that of the shortest way on the ellipsoid.")
    entry: Entry = {"type": "bearing", "origin": place("o"), "destination": place("d"), "into": settings["newfld"]}
    if not settings.is_on("generateGeo"):
        return task.step(entry, source, settings.get("newdef"))
    task.notes.append("The line is in a new field, line, which has the geometry role.")
    return _projected(settings, task.step(entry | {"line": "line"}, source, settings.get("newdef")), task)


def _add_xyz(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    if [settings.get(f"{axis}field") for axis in "xyz"] != list("xyz"):
        raise Error("the step add_xyz calls its fields x, y and z. Use it with a prefix, or calculate with x().")
    entry = {"type": "add_xyz", "field": task.operands(source).field(settings["geofield"])}
    return task.step(entry, source, settings.get("gedName"))


def _throttle(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    settings.choice("filterType", {"maxPerInterval": None})
    task.notes.append("The interval is taken to be in milliseconds. It is event time, from a track's first event.")
    entry = {"type": "throttle", "interval": f"{settings.number('interval')}ms", "limit": settings.number("epi")}
    return task.step(entry, source)


def _idle(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    task.notes.append("It keeps the source fields, and adds idle, idle_start, idle_seconds and cause.")
    entry = {
        "type": "idle",
        "after": f"{settings.number('idleLimit')}s",
        "tolerance": f"{settings.number('tolerance')}ft",
        "mode": settings.choice("notificationMode", {"OnChange": "on_change", "Continuous": "continuous"}),
    }
    return task.step(entry, source, settings.get("outdefname"))


ADD_ONS: dict[str, Converter] = {
    "AddXYZProcessor": (_add_xyz, "gedName geofield xfield yfield zfield"),
    "BearingProcessor": (
        _bearing,
        "dGeoFld dsrc dxFld dyFld generateGeo newdef newfld oGeoFld osrc oxFld oyFld wkidout",
    ),
    "BufferProcessor": (_buffer, "radius radiusEvent radiusSource units wkidbuffer wkidout"),
    "EVCProcessor": (_throttle, "epi filterType interval"),
    "Polygon2PtProcessor": (_centroid, ""),
    "RangeFanProcessor": (
        _range_fan,
        "bearing bearingEvent bearingSource geoeventfld geosrc range rangeEvent rangeSource traversal traversalEvent "
        "traversalSource units wkidbuffer wkidout xfield yfield",
    ),
    "TrackIdleProcessor": (_idle, "idleLimit keepfields notificationMode outdefname tolerance"),
}
