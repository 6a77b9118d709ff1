"""The types of element that can be added, in families."""

import inspect
from typing import Any, get_args

import geostreamz as gs
from geostreamz.extension import Kind

_FAMILIES = {
    "Rows and fields": "filter calculate choice explode select drop map_fields with_roles apply",
    "Fences and alerts": "geofence geotag nearest incident track_gap",
    "Tracks": "motion idle clean_tracks reorder deduplicate throttle proximity",
    "Trips, streets and routes": "trips snap coverage along eta",
    "Combining": "enrich join merge window call",
    "Geometry": "project buffer range_fan convex_hull envelope centroid simplify repair"
    " intersection difference symmetric_difference union bearing add_xyz",
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names.split()}


def offers() -> dict[str, list[dict[str, Any]]]:
    """Return the types by kind, each family together."""
    found = {}
    for kind in get_args(Kind):
        names = sorted(gs.catalog.type_names(kind))
        families = dict.fromkeys(names, "")
        if kind == "step":
            families = _FAMILY_OF | {name: "Plug-ins" for name in names if name not in _FAMILY_OF}
        found[kind] = [_offer(kind, name) | {"family": family} for name, family in families.items()]
    return found


def summary(model: type) -> str:
    """Return the first paragraph of a model's docstring."""
    return " ".join(inspect.cleandoc(model.__doc__ or "").partition("\n\n")[0].split())


def _offer(kind: Kind, name: str) -> dict[str, Any]:
    try:
        model = gs.catalog.model_for(kind, name)
    except gs.Error as error:
        return {"type": name, "summary": str(error), "usable": False}
    if any(option.required and option.kind == "object" for option in gs.catalog.options_of(model)):
        return {"type": name, "summary": "It holds a Python object, so add it in a cell.", "usable": False}
    return {"type": name, "summary": summary(model), "usable": True}
