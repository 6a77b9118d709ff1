"""Files that are replayed, and files that are written."""
