"""Real-time geofencing and event processing that lives in Jupyter."""

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import Field
from geostreamz.messages import Error

__all__ = ["Batch", "Coordinates", "Definition", "Error", "Field"]
