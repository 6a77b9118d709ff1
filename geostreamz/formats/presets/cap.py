"""The Common Alerting Protocol: each alert is a record, with its areas as one geometry."""

from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

import numpy as np
import shapely

from geostreamz.events.columns import quoted
from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84, Field
from geostreamz.formats.presets.xml_preset import XmlPreset
from geostreamz.formats.xml.elements import XmlElement
from geostreamz.geo import antimeridian
from geostreamz.geo.geodesy.circles import Circle
from geostreamz.geo.linework import mended, object_array
from geostreamz.messages import Error

_OF_INFO = ("category", "event", "urgency", "severity", "certainty", "headline", "description", "instruction", "web")
_ALERT = Definition(
    "cap",
    fields={"identifier": "string", "sent": "date"}
    | dict.fromkeys(["sender", "status", "msgType", "scope", *_OF_INFO, "areaDesc"], "string")
    | dict.fromkeys(["onset", "expires", "active_from", "active_until"], "date")
    | {"supersedes": Field("string", many=True), "geometry": "geometry"},
    track_id="identifier",
    time="sent",
    geometry="geometry",
)
_NAMESPACES = (b"urn:oasis:names:tc:emergency:cap:", b"http://www.incident.com/cap/")
_MOST_CIRCLES = 100  # in one alert. Each may become thousands of vertices.


class Cap(XmlPreset):
    """The alerts of the Common Alerting Protocol. Their flow can be the fences of a geofence step."""

    type: Literal["cap"] = "cap"

    suffixes = (".cap",)
    media_type = "application/cap+xml"
    fixed = _ALERT
    element = "alert"
    sources: ClassVar[dict[str, str]] = {
        **{name: f"info.{name}" for name in (*_OF_INFO, "onset", "expires")},
        "areaDesc": "info.area.areaDesc",
    }

    @classmethod
    def recognises(cls, start: bytes) -> bool:
        return bool(cls._first_tags(start)) and any(namespace in start for namespace in _NAMESPACES)

    def _worked_out(self, element: XmlElement, values: dict[str, Any]) -> dict[str, Any]:
        if not (values["identifier"] and (sent := _times([element], "sent"))):
            raise Error("the alert needs an 'identifier', and the time at which it was 'sent'.")
        infos = _children([element], "info")
        areas = _children(infos, "area")
        start = min((time for info in infos for time in _times([info], "effective") or sent), default=sent[0])
        ends = _times(infos, "expires")
        expires = max(ends) if ends and len(ends) >= len(infos) else None
        kind = values["msgType"] or "Alert"
        is_in_force = kind in ("Alert", "Update") and values["status"] in (None, "Actual")
        references = " ".join(_texts([element], "references")).split() if kind in ("Update", "Cancel") else []
        return {
            **{name: "; ".join(_texts(infos[:1], name)) or None for name in _OF_INFO},
            "areaDesc": "; ".join(dict.fromkeys(_texts(areas, "areaDesc"))) or None,
            "onset": min(_times(infos, "onset"), default=None),
            "expires": expires,
            "active_from": start,
            "active_until": (expires and max(start, expires)) if is_in_force else start,
            # Each is sender,identifier,sent, though some senders give the identifier alone.
            "supersedes": [reference.split(",")[:2][-1] for reference in references],
            "geometry": _shape(areas),
        }


def _children(parents: list[XmlElement], name: str) -> list[XmlElement]:
    return [child for parent in parents for child in parent.children if child.name == name]


def _texts(parents: list[XmlElement], name: str) -> list[str]:
    return [text for child in _children(parents, name) if (text := child.text)]


def _times(parents: list[XmlElement], name: str) -> list[datetime]:
    times = []
    for text in _texts(parents, name):
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            raise Error(f"{name}: {quoted(text)} is not a time.") from None
        times.append(time if time.tzinfo else time.replace(tzinfo=UTC))
    return times


def _shape(areas: list[XmlElement]) -> shapely.Geometry | None:
    """Return the union of the areas. An alert in two languages has each twice."""
    polygons, circles = (dict.fromkeys(_texts(areas, name)) for name in ("polygon", "circle"))
    if len(circles) > _MOST_CIRCLES:
        raise Error(f"the alert has more than {_MOST_CIRCLES} circles.")
    shapes = [*map(_polygon, polygons), *map(_circle, circles)]
    return shapely.union_all(shapes) if len(shapes) > 1 else next(iter(shapes), None)


def _polygon(text: str) -> shapely.Geometry:
    try:
        vertices = np.array(text.replace(",", " ").split(), np.float64).reshape(text.count(","), 2)[:, ::-1]
        if len(vertices) >= 3 and (np.abs(vertices) <= (360, 90)).all():
            vertices = np.where(np.abs(vertices) > 180, (vertices + 180) % 360 - 180, vertices)
            return mended(antimeridian.cut(object_array([shapely.Polygon(vertices)])))[0]
    except ValueError:
        pass
    raise Error(f"polygon: {quoted(text)} is not a ring of latitude,longitude pairs.")


def _circle(text: str) -> shapely.Geometry:
    try:
        lat, lon, kilometres = map(float, text.replace(",", " ").split())
        if kilometres == 0 and abs(lat) <= 90 and abs(lon) <= 180:
            return shapely.Point(lon, lat)
        return Circle.checked((lon, lat, 1000 * kilometres), WGS84).outline(WGS84)
    except (ValueError, Error):
        raise Error(f"circle: {quoted(text)} is not latitude,longitude and a radius in kilometres.") from None
