"""What the transports of inputs and outputs have in common."""

from collections.abc import Callable, Mapping
from urllib.parse import quote

from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.credentials import host
from geostreamz.tools.importers.geoevent.elements import messaging
from geostreamz.tools.importers.geoevent.export import Settings, label_of
from geostreamz.tools.importers.geoevent.names import folder
from geostreamz.tools.importers.geoevent.service_file import Entry
from geostreamz.tools.importers.geoevent.task import ElementConversion

KNOWN = """
mode MODE host port handshake clientConnectionTimeout multicast multicastGroup URI PATH PROTOCOL CLIENT_IDLE_TIMEOUT
clientURL clientParameters headers httpMethod frequency httpTimeoutValue honorLastModified useClientURLProxy
acceptableMimeTypesServerMode acceptableMimeTypesClientMode postContentType clientPostBody clientPostFrom
clientPostParameters datastore path serviceName serviceType layerIndex queryDefinition refreshInterval newFeaturesOnly
newFeaturesOption cleanupTimeField deletePolledFeatures append trackIDField cleanupFeatures cleanupFrequency
featureLifeSpan maximumTransactionSize geoEventDefinitionName inputFolderDataStore inputDirectory inputFileFilter
inputRecursivelyScan inputDeleteFiles outputFolderDataStore outputDirectory outputBaseFileName outputFileExtension
outputFileFrequency outputFileSizeLimitMethod outputFileSizeLimitValue outputFilesShouldExpire outputFileHeader
outputFileFooter outputFileEventSeparator outputExpirationValueInMinutes outputArchiveDataStore outputArchiveLocation
"""
"""The settings of these transports that are accounted for."""


def converted(
    transport: Settings,
    converters: Mapping[str, Callable[[Settings, ElementConversion], Entry]],
    task: ElementConversion,
) -> Entry:
    """Return the connector for a transport, and note the settings that it leaves out."""
    kind = next((kind for kind in converters if kind.lower() == transport.kind.lower()), None)
    if kind is None:
        advice = "".join(
            f" Set up a {name} connector in its place." for name in ("kafka", "mqtt") if name in transport.kind.lower()
        )
        raise Error(f"the importer does not know its transport, {transport.domain}/{transport.kind}.{advice}")
    entry = converters[kind](transport, task)
    task.note_listener(entry)
    task.notes += transport.others(messaging.KNOWN.get(kind, KNOWN))
    return entry


def is_server(transport: Settings) -> bool:
    """Tell whether it listens."""
    return transport.choice("MODE" if transport.get("MODE") else "mode", {"SERVER": True, "CLIENT": False})


def tcp(transport: Settings, task: ElementConversion) -> Entry:
    """Return a TCP server or client."""
    entry: Entry = {"type": "tcp", "port": transport.number("port")}
    if is_server(transport):
        return entry | {"mode": "server"}
    return entry | {"mode": "client", "host": host(transport["host"])}


def websocket(transport: Settings, task: ElementConversion) -> Entry:
    """Return a WebSocket server or client."""
    if not is_server(transport):
        return {"type": "websocket", "url": task.shared.credentials.url(task.label, transport["URI"])}
    return {"type": "websocket", "port": task.web_port()}


def web_client(transport: Settings, task: ElementConversion) -> Entry:
    """Return the URL, with its parameters, and the headers and timeout of requests."""
    if transport.is_on("useClientURLProxy"):
        task.notes.append("It does not use the proxy.")
    credentials = task.shared.credentials
    url = credentials.url(task.label, transport["clientURL"])
    for name, value in credentials.pairs(task.label, transport.get("clientParameters")).items():
        url += f"{'&' if '?' in url else '?'}{name}={value if value.startswith('${') else quote(value, '%,:')}"
    entry: Entry = {"url": url}
    if headers := credentials.pairs(task.label, transport.get("headers"), headers=True):
        entry["headers"] = headers
    return entry | (
        {"timeout": f"{transport.number('httpTimeoutValue')}s"} if transport.get("httpTimeoutValue") else {}
    )


def layer(transport: Settings, task: ElementConversion) -> Entry:
    """Return a feature layer."""
    place = transport["datastore"], transport.get("path"), transport["serviceName"]
    kind = transport.get("serviceType") or "FeatureServer"
    return {"type": "feature_layer", **task.shared.credentials.layer(*place, kind, transport["layerIndex"])}


def own_folder(transport: Settings, side: str, task: ElementConversion) -> str:
    """Return a folder beside the service file, in the place of one on the server. `side` is input or output."""
    store = transport.get(f"{side}FolderDataStore")
    stores = (entry for entry in task.shared.sections["folderDataStores"] if entry.attributes.get("name") == store)
    # Each service has its own, so that none deletes or rolls the files of another.
    path = folder(side, task.file.name, next(map(label_of, stores), store), transport.get(f"{side}Directory"))
    task.notes.append(f"Its folder is {path}, beside the service file.")
    return path
