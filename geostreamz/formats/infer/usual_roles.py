"""The roles of fields, guessed from the names that such fields usually have."""

from collections.abc import Mapping
from typing import Any

from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.names import folded
from geostreamz.formats.decode.chunks import Column, convert_raw

# In order of preference, in lower case, and without spaces, dashes and underscores.
_USUAL_NAMES = {
    "track_id": ("trackid", "mmsi", "icao24", "vehicleid", "deviceid", "assetid", "vehicle", "track", "id"),
    "time": (
        "time",
        "timestamp",
        "datetime",
        "basedatetime",
        "eventtime",
        "recordedat",
        "when",
        "ts",
        "date",
        "t",
    ),
    "x": ("lon", "longitude", "lng", "long", "x", "easting"),
    "y": ("lat", "latitude", "y", "northing"),
}
# The types that a role takes. A field of another type is given the first.
ROLE_TYPES: dict[str, tuple[Any, ...]] = {"time": ("date",), "geometry": ("geometry",)}
ROLE_TYPES |= dict.fromkeys("xyz", ("double", *NUMBER_TYPES))


def usual_roles(
    fields: Mapping[str, Field],
    columns: Mapping[str, Column],
    given: Mapping[str, str],
    choices: Mapping[str, Any],
) -> dict[str, str]:
    """Return a field for each role that is not `given`, where one fits. A field in `choices` keeps its type."""
    free = [name for name, field in fields.items() if name not in given.values() and not field.many]

    def can_play(role: str, name: str) -> bool:
        field = fields[name]
        if role == "track_id":
            return field.type in ("string", *NUMBER_TYPES)
        if field.type in ROLE_TYPES[role]:
            return True
        if name in choices:
            return False
        values, problems = convert_raw(columns[name], Field(type=ROLE_TYPES[role][0]))
        return len(values.drop_null()) > len(problems)

    guessed = {}
    for role, usual in _USUAL_NAMES.items():
        by_name = {folded(name).translate(str.maketrans("", "", " _-")): name for name in reversed(free)}
        fitting = [
            by_name[candidate] for candidate in usual if candidate in by_name and can_play(role, by_name[candidate])
        ]
        if role == "time" and len(dates := [name for name in free if fields[name].type == "date"]) == 1:
            fitting += dates
        if fitting and role not in given:
            guessed[role] = fitting[0]
    located = bool({"x", "geometry"} & given.keys())
    if located or not {"x", "y"} <= guessed.keys():
        guessed = {role: name for role, name in guessed.items() if role not in "xy"}
        shapes = [name for name in free if fields[name].type == "geometry"]
        guessed |= {"geometry": shapes[0]} if shapes and not located else {}
    return guessed
