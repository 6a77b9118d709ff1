"""The editor of definitions."""
