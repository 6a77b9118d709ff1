"""Converts adapters to formats, and their settings to the way in which a definition is read."""

import re

from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import WGS84, Field
from geostreamz.formats.esri.geometry import crs_from_esri
from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.export import Settings
from geostreamz.tools.importers.geoevent.service_file import Entry

KNOWN = """
AttributeSeparator MessageSeparator BuildGeometryFromFields XGeometryField YGeometryField ZGeometryField
WKIDGeometryField WKTextGeometryField DefaultWKID CustomDateFormat CustomDateFormatType JsonObjectName asGeoJson
CreateFixedGeoEventDefinitions ExistingFixedGeoEventDefinitionName NewFixedGeoEventDefinitionName
CreateGeoEventDefinition ExistingGeoEventDefinitionName NewGeoEventDefinitionName
CreateUnrecognizedGeoEventDefinitions IncomingDataContainsGeoEventDefinition
mimeType prettyJson updateInterval flattenEvents keepEventsUnique
"""
"""The settings of adapters that are accounted for."""
_FORMATS = {
    "Text": "csv",
    "Generic-JSON": "json",
    "JSON": "esri_json",
    "GeoJSON": "geojson",
    "Xml": "xml",
    "XML": "xml",
}
# The formats that do the work of add-on adapters, by the start of the adapter's name.
_NEAREST = {"cap": "cap", "cursorontarget": "cot", "nmea": "nmea", "ais": "nmea"}
_DATES = """
yyyy=Y yy=y MMMM=B MMM=b MM=m M=m dd=d d=d DDD=j HH=H H=H hh=I h=I mm=M m=M ss=S s=S SSS=f a=p aa=p EEE=a EEEE=A
z=Z zzz=Z Z=z ZZZZ=z X=z XX=z XXX=z
"""
_DATE_CODES = {java: f"%{code}" for java, code in (pair.split("=") for pair in _DATES.split())}


def format_of(adapter: Settings, *, names_definition: bool) -> Entry:
    """Return an adapter's format. Text may name its definition in its first cell."""
    if adapter.kind not in _FORMATS or not adapter.domain.startswith("com.esri.ges."):
        nearest = next((name for part, name in _NEAREST.items() if adapter.kind.lower().startswith(part)), None)
        why = f"is not converted. The format {nearest} reads the same data, into fields of its own."
        raise Error(f"its adapter, {adapter.domain}/{adapter.kind}, {why if nearest else 'has no format here.'}")
    if adapter.kind != "Text":
        records = {"records": adapter.get("JsonObjectName")} if adapter.get("JsonObjectName") else {}
        return {"type": "geojson"} if adapter.is_on("asGeoJson") else {"type": _FORMATS[adapter.kind], **records}
    if adapter.separator("MessageSeparator") not in ("", "\n", "\r\n"):
        raise Error("its records end with something other than a line break.")
    delimiter = adapter.separator("AttributeSeparator") or ","
    return {"type": "simulator" if names_definition else "csv", "delimiter": delimiter}


def date_format(java: str) -> str:
    """Return a pattern of Java's in `strptime` codes.

    >>> date_format("MM/dd/yyyy'T'hh:mm aa")
    '%m/%d/%YT%I:%M %p'
    """

    def code(found: re.Match[str]) -> str:
        if found[2] and found[0] not in _DATE_CODES:
            raise Error(f"its date format has {found[0]!r}, which has no equivalent here.")
        return _DATE_CODES[found[0]] if found[2] else found[1] or "'"

    return re.sub(r"'([^']*)'|([A-Za-z])\2*", code, java.replace("%", "%%"))


def as_read(definition: Definition, adapter: Settings, notes: list[str]) -> tuple[Definition, Definition | None]:
    """Return a definition as the adapter reads it. If that builds a point, also the definition that holds it."""
    wkid = adapter.get("WKIDGeometryField") if adapter.is_on("BuildGeometryFromFields") else adapter.get("DefaultWKID")
    crs = (crs_from_esri(wkid) if wkid.isdecimal() else None) or WGS84
    changed = {name: field.copy(crs=crs) for name, field in definition.fields.items() if field.type == "geometry"}
    if java := adapter.get("CustomDateFormat"):
        dates = {name: field for name, field in definition.fields.items() if field.type == "date"}
        changed |= {name: field.copy(format=date_format(java)) for name, field in dates.items()}
    read, field = definition.with_fields(changed), definition.geometry
    axes = {axis: name for axis in "xyz" if (name := adapter.get(f"{axis.upper()}GeometryField"))}
    if not adapter.is_on("BuildGeometryFromFields") or not all(axes.get(axis) in definition for axis in "xy"):
        if adapter.is_on("BuildGeometryFromFields"):
            notes.append(f"{definition.name} lacks the x and y fields, so no point is built for it.")
        return read, None
    if adapter.get("WKTextGeometryField"):
        raise Error("it reads each event's CRS as WKT from a field, and a flow has one CRS here.")
    if wkid and not wkid.isdecimal():
        notes.append(f"Positions are taken to be in WGS 84, whatever {wkid} holds. If they are not, set the crs.")
    if "z" in axes and axes["z"] not in definition:
        notes.append(f"Points have no height, since {definition.name} has no field {axes.pop('z')}.")
    point = Coordinates(**axes, crs=crs)
    if not isinstance(field, str):
        return read.copy(geometry=point), None
    whole = read.with_fields({field: read[field].copy(shape="point_z" if point.z else "point")})
    fields = {name: stated for name, stated in read.fields.items() if name != field}
    if adapter.kind == "Text" and field != list(read.fields)[-1]:  # its cell stands among the others
        fields = {**read.fields, field: Field("string")}
    elif adapter.kind == "Text":
        notes.append(f"The point is built from {point.x} and {point.y}, so a record must have no cell for {field}.")
    return read.copy(fields=fields, geometry=point), whole
