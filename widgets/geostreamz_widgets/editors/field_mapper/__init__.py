"""The editor of map_fields steps."""
