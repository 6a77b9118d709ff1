"""Loaders for the tables and fences that steps look things up in."""
