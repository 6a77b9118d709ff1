"""A history: GeoParquet files in a folder for each day, which a service writes and anyone may query."""
