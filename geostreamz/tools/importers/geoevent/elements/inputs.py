"""Converts inputs."""

import re
from collections.abc import Callable, Sequence
from urllib.parse import quote

from geostreamz.events.definition import Definition
from geostreamz.formats.xml.elements import XmlElement
from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.definitions import distinct
from geostreamz.tools.importers.geoevent.elements import adapters, messaging, transports
from geostreamz.tools.importers.geoevent.export import Settings, below
from geostreamz.tools.importers.geoevent.service_file import Entry, TypedFlow
from geostreamz.tools.importers.geoevent.task import ElementConversion


def convert_input(
    source: XmlElement, wanted: Sequence[str], task: ElementConversion, *, passes_through: bool
) -> list[TypedFlow]:
    """Add an input. The nodes after it name the definitions `wanted`, or it `passes_through` to outputs."""
    adapter, transport = Settings(source, "adapter"), Settings(source, "transport")
    format = adapters.format_of(adapter, names_definition=adapter.is_on("IncomingDataContainsGeoEventDefinition"))
    entry = transports.converted(transport, _TRANSPORTS, task)
    task.notes += adapter.others(adapters.KNOWN)
    if entry["type"] == "folder" and format["type"] == "csv":
        format["header"] = False
    if "records" in format:
        task.notes.append(f"It looks for {format['records']} at the top. If that lies deeper, give records its path.")
    if entry["type"] != "feature_layer":
        entry["format"] = format if len(format) > 1 else format["type"]
    definitions = _definitions(source, adapter, wanted, task, passes_through=passes_through)
    readings = [adapters.as_read(definition, adapter, task.notes) for definition in definitions]
    streams = task.file.add_input(task.next_name(), entry, [read for read, _ in readings])
    for place, (_, whole) in enumerate(readings):
        if whole:
            step = {"type": "map_fields", "fields": {whole.geometry: "GEOMETRY"}, "to": whole}
            streams[place] = task.step(step, streams[place], purpose="point")
    return streams


def _definitions(
    source: XmlElement, adapter: Settings, wanted: Sequence[str], task: ElementConversion, *, passes_through: bool
) -> list[Definition]:
    """Return those that an input carries, or none if it is to infer one."""
    known, fixed = task.shared.definitions, "Fixed" * (adapter.kind == "Text")
    seen = [known.by_guid.get(guid.text or "") for guid in below(source, "geoEventDefinitionHistory", "guid")]
    can_infer = passes_through and not any(map(adapter.get, ("CustomDateFormat", "XGeometryField")))
    if adapter.is_on("IncomingDataContainsGeoEventDefinition"):
        found = distinct([*seen, *map(known.by_name.get, wanted)]) or list(known.by_name.values())
        guessed = len(found) < 2 and all(definition.name in known.guessed for definition in found)
        if found and not (guessed and can_infer and adapter.is_on("CreateUnrecognizedGeoEventDefinitions")):
            task.notes.append(
                f"It reads {', '.join(definition.name for definition in found)}, and rejects any other record."
            )
            return found
    elif not adapter.is_on(f"Create{fixed}GeoEventDefinition{fixed and 's'}"):
        return [known[adapter[f"Existing{fixed}GeoEventDefinitionName"]]]
    elif found := distinct([known.by_name.get(adapter.get(f"New{fixed}GeoEventDefinitionName")), *seen]):
        return found[:1]
    if not can_infer:
        raise Error("GeoEvent makes its definition from the first event, and the export lacks it. Give it one.")
    task.notes.append("It infers one definition from its first records, and rejects those that do not fit it.")
    return []


def _tcp(transport: Settings, task: ElementConversion) -> Entry:
    entry = transports.tcp(transport, task)
    if transport.get("handshake") and entry["mode"] == "client":
        entry["subscribe"] = task.shared.credentials.variable(task.label, "handshake")
    elif transport.get("handshake"):
        task.notes.append("It sends no handshake.")
    return entry


def _udp(transport: Settings, task: ElementConversion) -> Entry:
    if transport.is_on("multicast"):
        raise Error("it joins a multicast group, which the udp input cannot.")
    return {"type": "udp", "port": transport.number("port")}


def _http(transport: Settings, task: ElementConversion) -> Entry:
    if transports.is_server(transport):
        path = f"/geoevent/rest/receiver/{quote(task.label, '')}"
        task.notes.append(f"Senders post to {path}.")
        return {"type": "http", "port": task.web_port(), "path": path}
    entry = {"type": "poll", **transports.web_client(transport, task), "every": f"{transport.number('frequency')}s"}
    task.notes.append("A record that the last answer held too is not sent again.")
    if transport.choice("httpMethod", {"GET": True, "POST": False}):
        return entry
    credentials = task.shared.credentials
    if transport.get("clientPostFrom").upper() not in ("", "TEXT"):
        entry["form"] = credentials.pairs(task.label, transport.get("clientPostParameters"))
    elif transport.get("clientPostBody"):
        entry["body"] = credentials.variable(task.label, "request body")
        if kind := credentials.pairs(task.label, f"Content-Type:{transport.get('postContentType')}")["Content-Type"]:
            entry["headers"] = {"Content-Type": kind, **entry.get("headers", {})}
    return entry | {"method": "POST"}


def _feature_service(transport: Settings, task: ElementConversion) -> Entry:
    entry = transports.layer(transport, task) | {"every": f"{transport.number('refreshInterval')}s"}
    if transport.get("queryDefinition") not in ("", "1=1"):
        entry["where"] = transport.get("queryDefinition")
    if not transport.is_on("newFeaturesOnly"):
        task.notes.append("It gives only the rows that are new or have changed.")
    elif transport.get("newFeaturesOption") == "ObjectID":
        entry["incremental"] = "id"
    else:
        entry["incremental"] = transport["cleanupTimeField"]
    if transport.is_on("deletePolledFeatures"):
        task.notes.append("It does not delete the rows that it has read.")
    return entry


def _file(transport: Settings, task: ElementConversion) -> Entry:
    regex = transport.get("inputFileFilter") or "*"
    if not re.fullmatch(r"\*|(\.\*|\\\.|[\w .-])+", regex):
        raise Error("its file filter is a regular expression that no pattern such as *.csv can stand for.")
    return {
        "type": "folder",
        "path": transports.own_folder(transport, "input", task),
        "pattern": re.sub(r"\.\*|\\\.|\.", lambda found: {".*": "*", ".": "?"}.get(found[0], "."), regex),
        "subfolders": transport.is_on("inputRecursivelyScan"),
        "delete": transport.is_on("inputDeleteFiles"),
    }


_TRANSPORTS: dict[str, Callable[[Settings, ElementConversion], Entry]] = {
    "TCP": _tcp,
    "UDP": _udp,
    "HTTP": _http,
    "WebSocket": transports.websocket,
    "FeatureService": _feature_service,
    "File": _file,
    "Kafka": messaging.kafka_input,
    "MQTT": messaging.mqtt_input,
}
