"""Coordinate systems, and measuring and drawing on the WGS 84 ellipsoid."""
