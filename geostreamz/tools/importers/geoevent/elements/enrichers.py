"""Converts the Field Enrichers, which look each event up in a file or in a layer."""

from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.definitions import with_roles
from geostreamz.tools.importers.geoevent.export import Settings
from geostreamz.tools.importers.geoevent.service_file import Entry, TypedFlow
from geostreamz.tools.importers.geoevent.task import Converter, ElementConversion, known_definition

_KNOWN = "dataStoreName dataJoinFieldName fields tags eventJoinFieldName eventDefinitionName"
_PREFIX = "looked_up_"


def _from_file(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    path = task.shared.tables.path_of(settings.get("dataStoreName"), settings["dataSourceName"])
    task.notes.append(
        f"Its table is the copy {path}. When the file changes, import again, or name a CSV with no line of types."
    )
    return _enriched({"table": path}, settings, source, task)


def _from_layer(settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    place = settings["dataStoreName"], settings.get("folder"), settings["service"]
    table: Entry = {**task.shared.credentials.layer(*place, "FeatureServer", settings["layer"])}
    definitions, key, events = task.shared.definitions, settings["dataJoinFieldName"], source.definition
    enriched = definitions.by_name.get(settings.get("eventDefinitionName"))
    found = {
        name: enriched[name] if enriched and name in enriched else definitions.field_called(name)
        for name in _tags(settings)
    }
    event_key = _event_key(settings, source, task)
    found = {key: events[event_key] if events and event_key in events else None} | found
    if unknown := [name for name, field in found.items() if field is None]:
        task.notes.append(f"The export has no type for {', '.join(unknown)}, so that is taken to be string.")
    table["fields"] = Definition(
        fields={name: (field or Field("string")).copy(tags=()) for name, field in found.items()}
    ).to_plain()["fields"]
    task.notes += [
        "It does not start if a field of the layer has another type than under fields: correct any such.",
        "It holds the whole layer, not a cache of rows, and a key may stand in it only once.",
    ]
    minutes = settings.number("cacheRefreshTimeInterval") if settings.get("cacheRefreshTimeInterval") else 1
    if minutes <= 0:
        task.notes.append("It reads the layer again each minute, not for each event.")
    return _enriched({"table": table, "refresh": f"{minutes if minutes > 0 else 1}min"}, settings, source, task)


def _event_key(settings: Settings, source: TypedFlow, task: ElementConversion) -> str:
    return task.operands(source).field(settings.get("eventJoinFieldName") or "TRACK_ID")


def _tags(settings: Settings) -> dict[str, str]:
    """Return each field to add, with its tag or with ''."""
    names, tags = ([word.strip() for word in settings.get(option).split(",")] for option in ("fields", "tags"))
    if not any(names):
        raise Error("its setting 'fields' is empty.")
    if any(tags[len(names) :]):
        raise Error(f"it has {len(tags)} tags for {len(names)} fields.")
    return {name: tag for name, tag in zip(names, tags + [""] * len(names), strict=False) if name}


def _enriched(table: Entry, settings: Settings, source: TypedFlow, task: ElementConversion) -> TypedFlow:
    tags, events = _tags(settings), source.definition
    task.notes.append("Its fields and tags are taken to be two lists, separated by commas.")
    if any(tags.values()):
        known_definition(source, "how to tag the new fields")
    entry = {"type": "enrich", **table, "key": _event_key(settings, source, task)}
    entry |= {"table_key": settings["dataJoinFieldName"], "fields": list(tags)}
    if present := [name for name in tags if events and name in events]:
        task.notes.append(f"It replaces {', '.join(present)}, with null where the table has no row.")
        entry["prefix"] = _PREFIX
    result = task.step(entry, source, settings.get("eventDefinitionName"))
    if not (events and (made := result.definition)):
        return result
    names = {name: entry.get("prefix", "") + name for name in tags}
    fields = {
        name: made[names[name]].copy(tags=[tag] if tag else events[name].tags if name in events else ())
        for name, tag in tags.items()
    }
    return task.redefined(result, with_roles(events.with_fields(fields), task.notes), names if present else {})


ENRICHERS: dict[str, Converter] = {
    "FieldEnricher-File": (_from_file, f"{_KNOWN} dataSourceName"),
    "FieldEnricher-FeatureService": (
        _from_layer,
        f"{_KNOWN} folder service layer cacheRefreshTimeInterval maxCacheSize",
    ),
}
