"""Write events to a layer of a GeoPackage."""
