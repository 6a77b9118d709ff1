"""Where events go."""

from geostreamz.graph.links import LinkError
from geostreamz.graph.output import Opening, Output, Sender, Supply, Writer
from geostreamz.outputs.email import Email
from geostreamz.outputs.feature_layer.output import FeatureLayer
from geostreamz.outputs.file import File
from geostreamz.outputs.geopackage.output import GeoPackage
from geostreamz.outputs.kafka import Kafka
from geostreamz.outputs.memory import Memory
from geostreamz.outputs.mqtt import Mqtt
from geostreamz.outputs.postgis.output import PostGIS
from geostreamz.outputs.stream_service import StreamService
from geostreamz.outputs.streamz import Streamz
from geostreamz.outputs.tcp import Tcp
from geostreamz.outputs.udp import Udp
from geostreamz.outputs.webhook import Webhook
from geostreamz.outputs.websocket import WebSocket
from geostreamz.resources.tls import Tls

__all__ = [
    "Email",
    "FeatureLayer",
    "File",
    "GeoPackage",
    "Kafka",
    "LinkError",
    "Memory",
    "Mqtt",
    "Opening",
    "Output",
    "PostGIS",
    "Sender",
    "StreamService",
    "Streamz",
    "Supply",
    "Tcp",
    "Tls",
    "Udp",
    "WebSocket",
    "Webhook",
    "Writer",
]
