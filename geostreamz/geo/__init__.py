"""Geofences, the fence index, and the kernels for coordinate systems and the globe."""
