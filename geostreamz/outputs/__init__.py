"""Where events go."""

from geostreamz.graph.output import Opening, Output, Supply, Writer
from geostreamz.outputs.file import File
from geostreamz.outputs.memory import Memory
from geostreamz.outputs.streamz import Streamz

__all__ = ["File", "Memory", "Opening", "Output", "Streamz", "Supply", "Writer"]
