"""Notebook widgets for geostreamz."""
