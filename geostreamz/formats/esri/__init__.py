"""Esri JSON."""
