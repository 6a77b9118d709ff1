"""Converts geofences, and the rules that keep them in step with a layer."""

import json
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.events.field import WGS84
from geostreamz.formats.esri.geometry import crs_from_esri, shape_from_esri
from geostreamz.formats.xml.elements import XmlElement
from geostreamz.geo.fences.fence_set import selected
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.crs import transform_shapes
from geostreamz.messages import Error
from geostreamz.service.files.loading import UNCONVERTED
from geostreamz.tools.importers.geoevent.credentials import Credentials
from geostreamz.tools.importers.geoevent.export import Sections, below
from geostreamz.tools.importers.geoevent.names import slug
from geostreamz.tools.importers.geoevent.report import Outcome

_ACTIVE, _INACTIVE = "geofences.geojson", "geofences-inactive.geojson"


class FenceEntry(NamedTuple):
    """An entry under ``geofences:``."""

    name: str
    entry: dict[str, Any]


_FILE = FenceEntry("geofences", {"path": _ACTIVE, "name": "name", "category": "category"})


class ExportedFences:
    """The geofences of an export."""

    def __init__(self, sections: Sections, credentials: Credentials) -> None:
        self.outcomes: list[Outcome] = []
        self._features: dict[str, list[dict[str, Any]]] = {}
        self._sound: list[tuple[str, str]] = []
        self._broken: list[tuple[str, str]] = []
        for entry in sections["geofences"]:
            self._add(entry)
        self._layers = [self._layer(entry, credentials) for entry in sections["geofenceSynchronizations"]]

    @property
    def files(self) -> dict[str, str]:
        """The text of each file of fences."""
        return {
            name: json.dumps({"type": "FeatureCollection", "features": features}) + "\n"
            for name, features in self._features.items()
        }

    def source_of(self, patterns: list[str], notes: list[str]) -> FenceEntry:
        """Return where the fences are that some ``category/name`` patterns select."""
        for pattern in patterns:
            if _selected(pattern, self._broken):
                raise Error(f"{pattern!r} selects a geofence that was not converted.")
        missing = [pattern for pattern in patterns if not _selected(pattern, self._sound)]
        if not missing and _ACTIVE in self._features:
            if self._layers:
                notes.append("It has the geofences as they were exported, and does not follow their layer.")
            return _FILE
        if len(self._layers) == 1 and len(missing) == len(patterns):
            return self._layers[0]
        why = f"the export has no active geofence that {(missing or patterns)[0]!r} selects. Give a path or a url."
        return FenceEntry(f"missing-{slug((missing or patterns)[0])}", {UNCONVERTED: why})

    def selected_by(self, pattern: str) -> list[tuple[str, str]]:
        """Return the category and the name of each active fence that a pattern selects."""
        active = [
            (feature["properties"]["category"], feature["properties"]["name"])
            for feature in self._features.get(_ACTIVE, ())
        ]
        return _selected(pattern, list(dict.fromkeys(active)))

    def _add(self, entry: XmlElement) -> None:
        category, name = (entry.attributes.get(key, "") for key in ("category", "name"))
        try:
            shape = _shape(entry)
        except Error as error:
            self._broken.append((category, name))
            self.outcomes.append(Outcome.of("geofence", f"{category}/{name}", failure=str(error)))
            return
        file, notes = _ACTIVE, []
        if entry.attributes.get("active", "").lower() == "false":
            file, notes = _INACTIVE, [f"It is inactive, so it is in {_INACTIVE}, which no service reads."]
        self._sound.append((category, name))
        given = {
            *filter(entry.attributes.get, entry.attributes),
            *(child.name for child in entry.children if child.text),
        }
        if others := sorted(given - {"category", "name", "active", "geometries"}):
            notes.append(f"These settings are not carried over: {', '.join(others)}.")
        properties = {"category": category, "name": name}
        feature = {"type": "Feature", "properties": properties, "geometry": shapely.geometry.mapping(shape)}
        self._features.setdefault(file, []).append(feature)
        self.outcomes.append(Outcome.of("geofence", f"{category}/{name}", file, notes))

    def _layer(self, rule: XmlElement, credentials: Credentials) -> FenceEntry:
        def setting(name: str) -> str:
            return rule.attributes.get(name, "")

        place = setting("dataStoreName"), setting("path"), setting("serviceName")
        kind = "".join(kind.text or "" for kind in below(rule, "serverType")) or "FeatureServer"
        entry: dict[str, Any] = credentials.layer(*place, kind, setting("layer"))
        entry |= {option: setting(f"{option}Field") for option in ("name", "category") if setting(f"{option}Field")}
        if setting("refreshInterval").isdecimal():
            entry["refresh"] = f"{setting('refreshInterval')}s"
        if setting("activeField"):
            why = f"the export does not say which values of {setting('activeField')} are active. Give them in 'where'."
            entry = {UNCONVERTED: why, **entry}
        name = f"{setting('serviceName')}/{setting('layer')}"
        self.outcomes.append(Outcome.of("synchronization", name, slug(name), failure=entry.get(UNCONVERTED, "")))
        return FenceEntry(slug(name), entry)


def _shape(fence: XmlElement) -> shapely.Geometry:
    shapes = []
    for stated in below(fence, "geometries"):
        try:
            geometry = json.loads(stated.text or "")
            shape = shape_from_esri(geometry)
        except (ValueError, RecursionError) as error:
            raise Error(f"its geometry is not Esri JSON: {error}") from None
        if shape is not None and not shape.is_empty:
            crs = crs_from_esri(geometry.get("spatialReference")) or WGS84
            shapes += list(transform_shapes(np.array([shapely.force_2d(shape)]), crs, WGS84))
    if not shapes:
        raise Error("it has no geometry.")
    whole = shapes[0] if len(shapes) == 1 else shapely.GeometryCollection(shapes)
    Geofences([whole])  # refuses what no service could load
    return whole


def _selected(pattern: str, fences: list[tuple[str, str]]) -> list[tuple[str, str]]:
    categories, names = (pa.array([fence[half] for fence in fences], pa.string()) for half in (0, 1))
    return list(compress(fences, selected(categories, names, pattern)))
