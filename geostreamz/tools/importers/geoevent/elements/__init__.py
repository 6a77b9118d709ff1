"""Converts GeoEvent's inputs, outputs and processors."""
