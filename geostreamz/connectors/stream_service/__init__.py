"""A stream service that ArcGIS maps subscribe to."""
