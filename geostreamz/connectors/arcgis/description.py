"""What a layer says of itself."""

from collections.abc import Sequence
from typing import Any

from geostreamz.contracts.link_errors import LinkError
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, WGS84, Field
from geostreamz.events.names import match_names
from geostreamz.formats.esri.fields import field_from_esri
from geostreamz.formats.esri.geometry import crs_from_esri
from geostreamz.messages import suggest

GEOMETRY = "geometry"
_USUAL_PAGE = 1_000


def unsuitable_layer(reason: str) -> LinkError:
    """Return the error for a layer that is not what the service needs."""
    return LinkError(reason, passing=False)


class LayerDescription:
    """The fields, geometry and capabilities of a layer or a table."""

    def __init__(self, stated: dict[str, Any]) -> None:
        if not isinstance(stated.get("fields"), list):
            raise unsuitable_layer("the URL is not that of a feature layer or a table: it has no fields.")
        self.stated = stated
        self.columns: dict[str, dict[str, Any]] = {
            column["name"]: column for column in stated["fields"] if field_from_esri(column)
        }
        typed = (name for name, column in self.columns.items() if column["type"] == "esriFieldTypeOID")
        self.object_id: str = next(typed, None) or stated.get("objectIdField") or ""
        if not self.object_id:
            raise unsuitable_layer("the layer has no object id field, so its rows cannot be told apart.")
        self.geometry_type: str | None = stated.get("geometryType") or None
        self.has_z = bool(stated.get("hasZ"))
        self.has_m = bool(stated.get("hasM"))
        self.zoneless_dates = [
            name
            for name, column in self.columns.items()
            if stated.get("datesInUnknownTimezone")
            and column["type"] == "esriFieldTypeDate"
            and not self._is_tracked(name)
        ]
        """The date fields whose values are what a clock showed, in a zone that the layer does not know."""
        self.form = {"timeReferenceUnknownClient": "true"} if stated.get("datesInUnknownTimezone") else {}
        """What each query and each edit must send."""
        self.page_size: int = max(stated.get("maxRecordCount") or 0, 0) or _USUAL_PAGE
        advanced = stated.get("advancedQueryCapabilities") or {}
        self.can_page = bool(advanced.get("supportsPagination") and advanced.get("supportsOrderBy", True))

    @property
    def crs(self) -> str:
        """The CRS that the layer serves unless asked for another."""
        extent = self.stated.get("extent") or {}
        return crs_from_esri(extent.get("spatialReference") or self.stated.get("spatialReference")) or WGS84

    def allows(self, capability: str) -> bool:
        """Tell whether the layer allows ``Query``, ``Create`` or ``Update``."""
        allowed = {word.strip().lower() for word in str(self.stated.get("capabilities") or "Query").split(",")}
        if allowed & {"editing"} and not allowed & {"create", "update", "delete"}:  # as servers before 10.1 say it
            allowed |= {"create", "update"}
        return capability.lower() in allowed

    def need(self, capability: str) -> None:
        """Refuse a layer that does not allow it."""
        if not self.allows(capability):
            listed = self.stated.get("capabilities") or "Query"
            raise unsuitable_layer(
                f"the layer does not allow {capability}, only {listed}. Change its settings, or the account."
            )

    def find(self, name: str, option: str) -> str:
        """Return the layer's own name for a field, in its letter case."""
        if not (found := match_names([name], self.columns)):
            raise unsuitable_layer(f"{option}: the layer has no field {name!r}. {suggest(name, self.columns)}")
        return str(found[name])

    def definition(self, name: str, fields: Sequence[str] | None = None) -> Definition:
        """Return these fields or all, the geometry, and the roles that the layer's time settings give."""
        names = [self.find(wanted, "fields") for wanted in fields if wanted != GEOMETRY] if fields else self.columns
        found = {column: field for column in names if (field := field_from_esri(self.columns[column]))}
        geometry = None
        if self.geometry_type:
            points = "point_z" if self.has_z else "point"
            geometry = "shape" if GEOMETRY in found else GEOMETRY
            shape = points if self.geometry_type == "esriGeometryPoint" else "any"
            found[geometry] = Field("geometry", shape=shape, crs=self.crs)

        def role(setting: str, types: Sequence[str]) -> str | None:
            stated = (self.stated.get("timeInfo") or {}).get(setting) or ""
            field = match_names([stated], found).get(stated)
            return field if field and found[field].type in types else None

        track_id, time = role("trackIdField", ("string", *NUMBER_TYPES)), role("startTimeField", ("date",))
        return Definition(name, fields=found, track_id=track_id, time=time, geometry=geometry)

    def keeps_utc(self, field: str) -> bool:
        """Tell whether a time in a where clause is in UTC for this field, as it is in answers."""
        settings = self.stated["editFieldsInfo"] if self._is_tracked(field) else self.stated
        reference = settings.get("dateFieldsTimeReference") or {}
        return reference.get("timeZone", "UTC") in ("UTC", "Etc/UTC", "Coordinated Universal Time")

    def _is_tracked(self, field: str) -> bool:
        tracking = self.stated.get("editFieldsInfo") or {}
        return field in (tracking.get("creationDateField"), tracking.get("editDateField"))
