"""A stream service that ArcGIS maps subscribe to."""

from geostreamz.connectors.stream_service.output import StreamService

__all__ = ["StreamService"]
