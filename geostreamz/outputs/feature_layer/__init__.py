"""Write to an ArcGIS feature layer."""
