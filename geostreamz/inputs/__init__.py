"""Where events come from."""

from geostreamz.graph.input import Input, Intake, LiveInput, StoredInput
from geostreamz.inputs.file import File
from geostreamz.inputs.frame import Frame
from geostreamz.inputs.streamz import Streamz

__all__ = ["File", "Frame", "Input", "Intake", "LiveInput", "StoredInput", "Streamz"]
