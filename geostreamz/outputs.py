"""Where events go."""

from geostreamz.connectors.arcgis.output import FeatureLayer
from geostreamz.connectors.email import Email
from geostreamz.connectors.file.output import File
from geostreamz.connectors.geopackage.output import GeoPackage
from geostreamz.connectors.history.output import History
from geostreamz.connectors.http.webhook import Webhook
from geostreamz.connectors.kafka.output import Kafka
from geostreamz.connectors.mqtt.output import Mqtt
from geostreamz.connectors.net.tls import Tls
from geostreamz.connectors.notify import Notify
from geostreamz.connectors.postgis.output import PostGIS
from geostreamz.connectors.python.memory import Memory
from geostreamz.connectors.python.streamz_output import Streamz
from geostreamz.connectors.stream_service.output import StreamService
from geostreamz.connectors.tcp.output import Tcp
from geostreamz.connectors.udp.output import Udp
from geostreamz.connectors.websocket.output import WebSocket
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import Output, Sender, UpstreamInfo, Writer, WriterContext

__all__ = [
    "Email",
    "FeatureLayer",
    "File",
    "GeoPackage",
    "History",
    "Kafka",
    "LinkError",
    "Memory",
    "Mqtt",
    "Notify",
    "Output",
    "PostGIS",
    "Sender",
    "StreamService",
    "Streamz",
    "Tcp",
    "Tls",
    "Udp",
    "UpstreamInfo",
    "WebSocket",
    "Webhook",
    "Writer",
    "WriterContext",
]
