"""Converts filters and GeoEvent's built-in processors."""

import re
from collections.abc import Sequence

from geostreamz.events.convert.values import can_convert
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.expressions import compile_expression
from geostreamz.formats.xml.elements import XmlElement
from geostreamz.messages import Error, about
from geostreamz.service.files.loading import UNCONVERTED
from geostreamz.tools.importers.geoevent.definitions import with_roles
from geostreamz.tools.importers.geoevent.elements.add_ons import ADD_ONS
from geostreamz.tools.importers.geoevent.elements.enrichers import ENRICHERS
from geostreamz.tools.importers.geoevent.elements.geometry import GEOMETRY
from geostreamz.tools.importers.geoevent.elements.geotagger import GEOTAGGER
from geostreamz.tools.importers.geoevent.export import Settings
from geostreamz.tools.importers.geoevent.expressions.calculator import split_list, translate
from geostreamz.tools.importers.geoevent.expressions.conditions import FALSE, TRUE, Conditions, parse_condition
from geostreamz.tools.importers.geoevent.expressions.operands import Operand, Operands, kind_of
from geostreamz.tools.importers.geoevent.service_file import Entry, TypedFlow
from geostreamz.tools.importers.geoevent.task import Converter, ElementConversion, known_definition

_BUILT_IN = "com.esri.ges.processor"
_REJECTS = "An event for which it fails is rejected, where GeoEvent gave a null."
_SECONDS_KEPT = 30 * 86_400  # of a silent track, unless set
# Steps that do the work of processors which are not converted, by a part of the processor's name.
_NEAREST = {
    "geotag": "geotag",
    "enrich": "enrich",
    "trackgap": "track_gap",
    "regex": "calculate",
    "buffer": "buffer",
    "convexhull": "convex_hull",
    "envelope": "envelope",
    "symmetricdifference": "symmetric_difference",
    "difference": "difference",
    "intersect": "intersection",
    "union": "union",
    "project": "project",
    "simplif": "repair",
    "motion": "motion",
    "join": "join",
    "fieldgrouper": "join",
    "extractor": "explode",
}


def convert_node(node: XmlElement, sources: Sequence[TypedFlow], task: ElementConversion) -> list[TypedFlow]:
    """Add the steps for a filter or a processor. `sources` has one stream for each definition."""
    if condition := node.find("filter"):
        passed = [_filter(condition.children, source, task) for source in sources]
    else:
        settings = Settings(node, "processor")
        convert, known = _converter(settings)
        task.notes += settings.others(known)
        passed = [convert(settings, source, task) for source in sources]
    if not any(passed):
        task.notes.append("It passes nothing, as in GeoEvent: no event that reaches it has the definition it needs.")
        return [task.step({"type": "filter", "where": "False"}, source) for source in sources]
    return list(filter(None, passed))


def _converter(settings: Settings) -> Converter:
    if settings.domain == _BUILT_IN and settings.kind in _PROCESSORS:
        return _PROCESSORS[settings.kind]
    if settings.domain.startswith("com.esri.geoevent.solutions.processor.") and settings.kind in ADD_ONS:
        return ADD_ONS[settings.kind]
    step = next((step for part, step in _NEAREST.items() if part in settings.kind.lower()), "apply")
    advice = "Write it in Python, as an apply step." if step == "apply" else f"The step for that is {step}."
    if settings.domain == _BUILT_IN:
        raise Error(f"the importer does not know the settings of the processor {settings.kind}. {advice}")
    raise Error(f"it is a custom processor, {settings.domain}/{settings.kind}, and an export has no code. {advice}")


def _conditions(source: TypedFlow, task: ElementConversion) -> Conditions:
    return Conditions(task.operands(source), source.called, task.notes, one_of_several=task.one_of_several)


def _fences(conditions: Conditions, task: ElementConversion) -> Entry:
    return {"fences": task.shared.fences.source_of(conditions.patterns, task.notes)} if conditions.patterns else {}


def _filter(written: Sequence[XmlElement], source: TypedFlow, task: ElementConversion) -> TypedFlow | None:
    conditions = _conditions(source, task)
    where = conditions.all_of(written)
    if where == FALSE:
        return None
    entry = {"type": "filter", "where": where.text, **_fences(conditions, task)}
    return task.step({"type": "merge"} if where == TRUE else entry, source)


def _no_operation(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    # An input that infers its definition can feed outputs only.
    return source if source.outlets and not source.definition else task.step({"type": "merge"}, source)


def _field_reducer(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    operands = task.operands(source)
    fields = [operands.field(name.strip()) for name in settings["fields"].split(",") if name.strip() in operands]
    entry: Entry = {"type": "drop", "fields": fields} if fields else {"type": "merge"}
    return task.step(entry, source, settings.get("eventDefinitionName"))


def _field_calculator(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    value = translate(settings["expression"], task.operands(source), task.notes)
    if "(" in value.text or "/" in value.text:
        task.notes.append(_REJECTS)
    return _assigned(value, settings, source, task)


def _regex_calculator(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    pattern = settings.verbatim("pattern")
    if re.search(r"\[[^\]]*(&&|\[)", re.sub(r"\\.", "x", pattern)):
        raise Error("its pattern has a class of characters within another, which RE2 would read differently.")
    text = task.operands(source)[settings["targetFieldName"]].cast("string").text
    task.notes.append(
        "It gives all of the first match, or null with none. A match that does not fit its field rejects the event."
    )
    return _assigned(Operand(f"extract({text}, {pattern!r}, 0)", "string"), settings, source, task)


def _assigned(value: Operand, settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    """Add the step that puts a calculator's value in its field."""
    operands, events = task.operands(source), source.definition
    if settings.choice("resultDestination", {"Existing Field": True, "New Field": False, "": True}):
        name = settings["existingFieldName"]
        return task.step(
            {"type": "calculate", "fields": {operands.field(name): value.cast(operands[name].kind).text}}, source
        )
    name, called, tag = settings["newFieldName"], settings.get("newGeoEventDefinitionName"), settings.get("newFieldTag")
    field = Field(settings["newFieldType"], tags=[tag] if tag else [])
    fields = {name: value.cast(kind_of(field)).text}
    if not tag:
        return task.step({"type": "calculate", "fields": fields}, source, called)
    # Only a definition can give a field a tag or a role.
    if events:
        target = with_roles(events.with_fields({name: field}), task.notes).copy(name=called or events.name)
    elif called in task.shared.definitions.by_name:
        target = task.shared.definitions[called]
    else:
        why = f"the events' fields are unknown, so {name} lacks its tag, {tag}. Give it that with map_fields."
        return task.step({"type": "calculate", UNCONVERTED: why, "fields": fields}, source, called)
    return task.step({"type": "map_fields", "fields": fields, "to": target}, source, called)


def _field_mapper(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow | None:
    if source.called not in (None, settings["inputGeoEventDefinition"]):
        return None
    definitions = task.shared.definitions
    events = source.definition or definitions.by_name.get(settings["inputGeoEventDefinition"])
    target, operands = definitions[settings["outputGeoEventDefinition"]], Operands(events, definitions)
    origins, names = split_list(settings.get("inputFields")), settings.get("outputFields").split(",")
    if len(origins) != len(names):
        raise Error(f"it maps {len(origins)} fields to {len(names)}.")
    # Left to itself, the step would fill an unmapped field from one of the same name or role.
    fields = dict.fromkeys(target.fields, "None")
    for origin, name in zip(origins, map(str.strip, names), strict=True):
        if origin and name:
            with about(name):
                fields[name], target = _mapped(origin, name, target, operands, task.notes)
    if target.time and fields[target.time] == "None":
        task.notes.append(f"Nothing is mapped to {target.time}, so it is not the events' time.")
        target = target.copy(time=None)
    return task.step({"type": "map_fields", "fields": fields, "to": target}, source, target.name)


def _mapped(origin: str, name: str, target: Definition, operands: Operands, notes: list[str]) -> tuple[str, Definition]:
    """Return the expression for a target field, and the target with the shape and CRS that a geometry has."""
    value = operands[origin] if operands.definition and origin in operands else translate(origin, operands, notes)
    if not operands.definition:
        return value.text, target
    field, wanted = compile_expression(value.text, operands.definition).field, target[name]
    if field.label == wanted.label == "geometry":
        return value.text, target.with_fields({name: wanted.copy(shape=field.shape, crs=field.crs)})
    if {value.kind, kind_of(wanted)} <= {"whole", "double", "date"}:
        return value.cast(kind_of(wanted)).text, target
    if not can_convert(field, wanted):
        notes.append(f"{name} is null, since the {field.label} {origin} cannot become a {wanted.label}.")
        return "None", target
    if value.kind == "string" != kind_of(wanted):
        notes.append("Text that does not fit its target's type rejects the event, where GeoEvent gave a null.")
    return value.text, target


def _incident_detector(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow | None:
    conditions = _conditions(source, task)
    opening = conditions.all_of(parse_condition(settings["openIncidentCondition"]))
    if opening == FALSE:
        return None
    entry: Entry = {"type": "incident", "open": opening.text}
    closing = parse_condition(text) if (text := settings.get("closeIncidentCondition")) else []
    if any(child.children or child.name != "logicalCondition" for child in closing):
        entry["close"] = conditions.all_of(closing).text
    severities = {name: name.lower() for name in ("Notification", "Warning", "Urgent")}
    entry |= {
        "label": settings.get("incidentName") or task.label,
        "severity": settings.choice("alertType", severities),
        "kind": settings.choice("incidentType", {"Cumulative": "cumulative", "PointInTime": "point_in_time"}),
        "keep_source": False,
        **_fences(conditions, task),
    }
    if settings.get("expiryTime") and settings.number("expiryTime") > 0:
        entry["expire_after"] = f"{settings.number('expiryTime')}s"
    elif entry["kind"] == "cumulative":
        task.notes.append("An incident ends when its track has been silent for 30 days.")
    if entry["kind"] == "cumulative":
        task.notes.append("Ended has the position that ends the incident, not the last one within it.")
    if settings.get("geometryType") not in ("", "Point"):
        task.notes.append(f"Each event has its own geometry, not a {settings.get('geometryType')} of the incident's.")
    task.notes.append("The description and the two conditions are worded differently, and definitionOwner is null.")
    return task.step(entry, source, "incident")


def _gap_detector(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    seconds, every = (
        settings.number(name) if settings.get(name) else default
        for name, default in (("gapDuration", 300), ("detectionInterval", 120))
    )
    entry: Entry = {"type": "track_gap", "after": f"{seconds}s"}
    if settings.choice("notificationMode", {"OnChange": False, "Continuous": True, "": False}):
        entry |= {"mode": "continuous", "every": f"{every}s"}
    if seconds > _SECONDS_KEPT:
        entry["expire_after"] = f"{2 * seconds}s"
    if field := task.other_geometry(settings.get("geometryField"), source):
        source = task.redefined(source, known_definition(source, "which geometry has the role").copy(geometry=field))
    task.notes.append(
        "A gap is reported when it begins, not at the next detection. Its events also have a timestamp. "
        "While an input is down, one event with no trackId says so, in place of a gap for each track."
    )
    return task.step(entry, source, "TrackGap")


_DESTINATION = "existingFieldName newFieldName newFieldTag newFieldType newGeoEventDefinitionName resultDestination"
_PROCESSORS: dict[str, Converter] = {
    **ENRICHERS,
    **GEOMETRY,
    "GeoTagger": GEOTAGGER,
    "TrackGapDetector": (_gap_detector, "notificationMode gapDuration detectionInterval geometryField"),
    "FieldCalculator-RegEx": (_regex_calculator, f"targetFieldName pattern {_DESTINATION}"),
    "NoOperation": (_no_operation, ""),
    "FieldReducer": (_field_reducer, "eventDefinitionName fields"),
    "FieldMapper": (_field_mapper, "inputFields inputGeoEventDefinition outputFields outputGeoEventDefinition"),
    "FieldCalculator": (_field_calculator, f"expression {_DESTINATION}"),
    "IncidentDetector": (
        _incident_detector,
        "alertType closeIncidentCondition expiryTime geometryType incidentName incidentType openIncidentCondition",
    ),
}
