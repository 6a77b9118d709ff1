"""The editor of a generator."""
