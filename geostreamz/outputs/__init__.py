"""Where events go."""

from geostreamz.graph.links import LinkError
from geostreamz.graph.output import Opening, Output, Sender, Supply, Writer
from geostreamz.outputs.file import File
from geostreamz.outputs.memory import Memory
from geostreamz.outputs.streamz import Streamz
from geostreamz.resources.tls import Tls

__all__ = ["File", "LinkError", "Memory", "Opening", "Output", "Sender", "Streamz", "Supply", "Tls", "Writer"]
