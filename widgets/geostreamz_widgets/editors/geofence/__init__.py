"""The editor of geofences."""
