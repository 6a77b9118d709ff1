"""Converts the GeoTagger."""

import re

from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.export import Settings
from geostreamz.tools.importers.geoevent.expressions.conditions import RELATIONS
from geostreamz.tools.importers.geoevent.expressions.operands import LONGEST_EXPRESSION, spelt
from geostreamz.tools.importers.geoevent.service_file import Entry, TypedFlow
from geostreamz.tools.importers.geoevent.task import Converter, ElementConversion, known_definition, spare_name

_OPERATORS = {f"{relation.upper()}_ANY": relation for relation in RELATIONS}
_FORMS = {"DelimitedValue": "text", "List": "list", "Group": "group", "": "text"}


def _geotagger(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    relation, form = settings.choice("spatialOperator", _OPERATORS), settings.choice("geotagFieldType", _FORMS)
    pattern, events = settings.fence_pattern("geofence"), source.definition
    name = task.operands(source).field(settings.get("geotagFieldName") or "GeoTags")
    with_category = form == "group" or settings.is_on("useCategory", default=True)
    if form == "group":
        task.notes.append(f"{name} is a list of category/name, not a group.")
    if field := task.other_geometry(settings.get("geometryFieldName"), source):
        source = task.redefined(source, known_definition(source, "which geometry has the role").copy(geometry=field))
    into, fences = spare_name(name, events), task.shared.fences.source_of([pattern], task.notes)
    entry: Entry = {"type": "calculate"}
    if relation in ("inside", "intersects"):
        tagging = {"type": "geotag", "fences": fences, "select": pattern, "into": into, "with_category": with_category}
        source, tags = task.step(tagging, source), spelt(into)
        is_tagged = f"len({tags}) > 0"
        if relation == "inside" and not (source.definition and source.definition.has_points):
            task.notes.append("A line or an area that is inside one geofence is also tagged with the others it meets.")
            is_tagged, entry["fences"] = f"inside({pattern!r})", fences
        value = (f"join({tags}, ',')" if form == "text" else tags) + f" if {is_tagged} else None"
    else:
        value, entry["fences"] = _fence_by_fence(relation, pattern, with_category, form == "text", task), fences
    called = settings.get("geotagEventDefinitionName")
    result = task.step(entry | {"fields": {into: value}}, source, called, purpose="tags")
    if not (events and result.definition):
        return result
    target = events.with_fields({name: result.definition[into].copy(tags=events[name].tags if name in events else ())})
    return task.redefined(result, target, {name: into} if into != name else {})


def _fence_by_fence(relation: str, pattern: str, with_category: bool, as_text: bool, task: ElementConversion) -> str:
    """Return an expression that tests each fence, since the geotag step knows only one relation."""
    advice = "Use the step geofence." if relation in ("enter", "exit") else f"Use {relation}() in a calculate step."
    if not (fences := task.shared.fences.selected_by(pattern)):
        raise Error(
            f"it tags by {relation.upper()}, and the export does not list the geofences of {pattern!r}. {advice}"
        )
    separator, parts = "," if as_text else "\n", []
    for category, name in fences:
        tag = f"{category}/{name}" if with_category else name
        parts.append(f"{separator + tag!r} if {relation}({f'{_exactly(category)}/{_exactly(name)}'!r}) else ''")
    tags = f"extract(concat({', '.join(parts)}, ''), '(?s).(.*)')"  # null, or all but the first separator
    value = tags if as_text else f"split({tags}, {separator!r})"
    if len(value) > LONGEST_EXPRESSION:
        raise Error(f"it tags by {relation.upper()}, and {len(fences):,} geofences are too many to list. {advice}")
    task.notes.append("Its expression lists the geofences by name, so add any new one there too.")
    if relation in ("enter", "exit"):
        task.notes.append("An event that is older than its track's latest goes to the port late.")
    return value


def _exactly(name: str) -> str:
    """Return the half of a pattern that matches just this name."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", name).replace("/", r"\x2f")


GEOTAGGER: Converter = (
    _geotagger,
    "geofence spatialOperator geometryFieldName geotagFieldName geotagFieldType useCategory geotagEventDefinitionName",
)
