"""Converts outputs."""

from collections.abc import Callable, Sequence
from functools import partial

from geostreamz.formats.xml.elements import XmlElement
from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.credentials import host
from geostreamz.tools.importers.geoevent.elements import adapters, messaging, transports
from geostreamz.tools.importers.geoevent.export import Settings
from geostreamz.tools.importers.geoevent.names import slug
from geostreamz.tools.importers.geoevent.service_file import Entry, TypedFlow
from geostreamz.tools.importers.geoevent.task import ElementConversion

_PERIODS = {"Hourly": "1h", "Daily": "1d", "Weekly": "7d"}


def convert_output(target: XmlElement, sources: Sequence[TypedFlow], task: ElementConversion) -> None:
    """Add an output, once for each definition that reaches it unless it listens."""
    adapter, transport = Settings(target, "adapter"), Settings(target, "transport")
    if transport.kind == "SMTP":
        entry = transports.converted(transport, {"SMTP": partial(messaging.mail_output, adapter)}, task)
        task.notes += adapter.others("textMessage mimeType")
        for source in sources:
            own = messaging.with_templates(entry, source, task)
            task.file.add("output", task.next_name(), own, source)
        return
    format = adapters.format_of(adapter, names_definition=True)
    entry = transports.converted(transport, _TRANSPORTS, task)
    task.notes += adapter.others(adapters.KNOWN)
    if entry["type"] not in ("feature_layer", "stream_service"):
        entry["format"] = format if len(format) > 1 else format["type"]
    if format["type"] == "json":
        task.notes.append("Dates are written in ISO 8601, and geometry as GeoJSON.")
    elif adapter.get("CustomDateFormat") or adapter.get("CustomDateFormatType") not in ("", "ISO 8601 Format"):
        task.notes.append("Dates are written in ISO 8601.")
    if "port" in entry and "host" not in entry and len(sources) > 1:
        if format["type"] == "simulator" and all(source.outlets for source in sources):
            raise Error("it serves several definitions on one port, and an output has one here. Give each a port.")
        task.notes.append("Its definitions are merged, so each event has the fields of all.")
        sources = [TypedFlow.of_all(sources)]
    for source in sources:
        own, name, events = messaging.with_templates(entry, source, task), task.next_name(), source.definition
        if own["type"] == "file" and len(sources) > 1:
            task.notes.append("Each definition has files of its own.")
            own["path"] = f"-{slug(source.called or name)}.".join(own["path"].rsplit(".", 1))
        if own["type"] == "stream_service" and not (events and events.has_points):
            task.notes.append("It serves points, since the export does not say. For other geometry, set shape.")
            own["shape"] = "point"
        if format["type"] == "simulator" and events and source.called not in (None, events.name):
            # Text begins with the definition's name, which GeoEvent's processors change and our steps keep.
            named = task.step({"type": "map_fields", "to": events.copy(name=source.called)}, source, purpose="named")
            task.file.add("output", name, own, named)
        else:
            task.file.add("output", name, own, source)


def _udp(transport: Settings, task: ElementConversion) -> Entry:
    return {"type": "udp", "host": host(transport["host"]), "port": transport.number("port")}


def _http(transport: Settings, task: ElementConversion) -> Entry:
    if "${" in transport["clientURL"] + transport.get("clientParameters"):
        raise Error("its URL is made from each event's fields. Write it for a webhook, with {field} for ${field}.")
    method = transport.choice("httpMethod", {"POST": "POST", "PUT": "PUT"})
    return {"type": "webhook", **transports.web_client(transport, task), "method": method}


def _feature_service(transport: Settings, task: ElementConversion) -> Entry:
    if transport.is_on("cleanupFeatures"):
        task.notes.append("It does not delete old rows.")
    task.notes.append("It does not start if the events have a field that the layer lacks: drop any such.")
    return transports.layer(transport, task) | ({} if transport.is_on("append") else {"key": transport["trackIDField"]})


def _stream_service(transport: Settings, task: ElementConversion) -> Entry:
    url = f"http://127.0.0.1:{task.web_port()}/arcgis/rest/services/{slug(transport.get('serviceName'))}/StreamServer"
    task.notes.append(f"It is the stream service itself, at {url}. Name your maps' pages in origins.")
    return {"type": "stream_service", "port": task.web_port()}


def _file(transport: Settings, task: ElementConversion) -> Entry:
    name = ".".join(slug(transport[setting]) for setting in ("outputBaseFileName", "outputFileExtension"))
    entry: Entry = {"type": "file", "path": f"{transports.own_folder(transport, 'output', task)}/{name}"}
    if transport.get("outputFileFrequency") not in _PERIODS:
        task.notes.append("It begins a new file each day.")
    entry["roll_every"] = _PERIODS.get(transport.get("outputFileFrequency"), "1d")
    if transport.get("outputFileSizeLimitMethod") == "By Size":
        entry["roll_size"] = f"{transport.number('outputFileSizeLimitValue')}MB"
    if transport.get("outputFilesShouldExpire") == "Delete":
        entry["keep_for"] = f"{transport.number('outputExpirationValueInMinutes')}min"
    elif transport.get("outputFilesShouldExpire") == "Archive":
        task.notes.append("Old files stay where they are.")
    if transport.get("outputFileHeader") not in ("", "[") or transport.get("outputFileFooter") not in ("", "]"):
        task.notes.append("Its files have no header or footer.")
    return entry


_TRANSPORTS: dict[str, Callable[[Settings, ElementConversion], Entry]] = {
    "TCP": transports.tcp,
    "UDP": _udp,
    "HTTP": _http,
    "WebSocket": transports.websocket,
    "FeatureService": _feature_service,
    "StreamService": _stream_service,
    "File": _file,
    "Kafka": messaging.kafka_output,
    "MQTT": messaging.mqtt_output,
}
