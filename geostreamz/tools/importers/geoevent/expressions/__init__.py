"""Translates GeoEvent's conditions and expressions."""
