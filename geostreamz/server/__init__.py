"""The management API: services, generators, definitions and geofences over HTTP."""
