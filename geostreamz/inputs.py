"""Where events come from."""

from geostreamz.connectors.arcgis.input import FeatureLayer
from geostreamz.connectors.base.connector import Client, Connector, Reception
from geostreamz.connectors.file.archive import Archive
from geostreamz.connectors.file.input import File
from geostreamz.connectors.folder.input import Folder
from geostreamz.connectors.generator.faults import Faults
from geostreamz.connectors.generator.input import Generator
from geostreamz.connectors.generator.movers.fleet import Movers
from geostreamz.connectors.history.history import History
from geostreamz.connectors.http.input import Http
from geostreamz.connectors.kafka.input import Kafka
from geostreamz.connectors.kafka.registry import SchemaRegistry
from geostreamz.connectors.mqtt.input import Mqtt
from geostreamz.connectors.net.tls import Tls
from geostreamz.connectors.poll.input import Poll
from geostreamz.connectors.poll.login import Login
from geostreamz.connectors.poll.paging import Paging
from geostreamz.connectors.python.frame import Frame
from geostreamz.connectors.python.push import Push
from geostreamz.connectors.python.streamz_input import Streamz
from geostreamz.connectors.recording import Recording
from geostreamz.connectors.sql.input import Sql
from geostreamz.connectors.tcp.input import Tcp
from geostreamz.connectors.udp.input import Udp
from geostreamz.connectors.websocket.input import WebSocket
from geostreamz.contracts.input import Input, LiveInput, SourceContext, StoredInput
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.pacing import Surges

__all__ = [
    "Archive",
    "Client",
    "Connector",
    "Faults",
    "FeatureLayer",
    "File",
    "Folder",
    "Frame",
    "Generator",
    "History",
    "Http",
    "Input",
    "Kafka",
    "LinkError",
    "LiveInput",
    "Login",
    "Movers",
    "Mqtt",
    "Paging",
    "Poll",
    "Push",
    "Reception",
    "Recording",
    "SchemaRegistry",
    "SourceContext",
    "Sql",
    "StoredInput",
    "Streamz",
    "Surges",
    "Tcp",
    "Tls",
    "Udp",
    "WebSocket",
]
