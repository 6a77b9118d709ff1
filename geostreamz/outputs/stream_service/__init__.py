"""A stream service that ArcGIS maps subscribe to."""

from geostreamz.outputs.stream_service.server import StreamService

__all__ = ["StreamService"]
