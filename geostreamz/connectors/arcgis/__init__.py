"""Layers of ArcGIS feature and map services, through their REST API."""
