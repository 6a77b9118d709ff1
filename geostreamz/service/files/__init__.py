"""A service as a file, a JSON Schema and a Python script."""
