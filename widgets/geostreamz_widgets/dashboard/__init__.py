"""The Dashboard and its panels."""
