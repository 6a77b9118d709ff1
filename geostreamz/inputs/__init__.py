"""Where events come from."""

from geostreamz.graph.input import Input, Intake, LiveInput, StoredInput
from geostreamz.graph.links import LinkError
from geostreamz.graph.pacing import Surges
from geostreamz.inputs.archive import Archive
from geostreamz.inputs.connector import Client, Connector, Reception
from geostreamz.inputs.feature_layer import FeatureLayer
from geostreamz.inputs.file import File
from geostreamz.inputs.folder.input import Folder
from geostreamz.inputs.frame import Frame
from geostreamz.inputs.generator.faults import Faults
from geostreamz.inputs.generator.input import Generator
from geostreamz.inputs.generator.movers import Movers
from geostreamz.inputs.http import Http
from geostreamz.inputs.kafka import Kafka
from geostreamz.inputs.mqtt import Mqtt
from geostreamz.inputs.poll.input import Poll
from geostreamz.inputs.poll.login import Login
from geostreamz.inputs.poll.paging import Paging
from geostreamz.inputs.push import Push
from geostreamz.inputs.recording import Recording
from geostreamz.inputs.streamz import Streamz
from geostreamz.inputs.tcp import Tcp
from geostreamz.inputs.udp import Udp
from geostreamz.inputs.websocket import WebSocket
from geostreamz.resources.tls import Tls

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
    "Http",
    "Input",
    "Intake",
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
    "StoredInput",
    "Streamz",
    "Surges",
    "Tcp",
    "Tls",
    "Udp",
    "WebSocket",
]
