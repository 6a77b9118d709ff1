"""The timeline of a map."""
