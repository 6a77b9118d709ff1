"""Write events to a table of a PostGIS database."""
