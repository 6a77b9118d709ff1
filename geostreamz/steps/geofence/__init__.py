"""Turn positions into visits to fences."""
