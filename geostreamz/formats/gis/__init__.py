"""The formats of desktop GIS: those that GDAL reads, and KML."""
