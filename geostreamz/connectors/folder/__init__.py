"""Read the files that arrive in a folder."""
