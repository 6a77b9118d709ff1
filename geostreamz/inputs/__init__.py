"""Where events come from."""

from geostreamz.graph.input import Input, Intake, LiveInput, StoredInput
from geostreamz.graph.links import LinkError
from geostreamz.inputs.connector import Client, Connector, Reception
from geostreamz.inputs.file import File
from geostreamz.inputs.frame import Frame
from geostreamz.inputs.streamz import Streamz
from geostreamz.resources.tls import Tls

__all__ = [
    "Client",
    "Connector",
    "File",
    "Frame",
    "Input",
    "Intake",
    "LinkError",
    "LiveInput",
    "Reception",
    "StoredInput",
    "Streamz",
    "Tls",
]
