"""Collections of fences, and their versions."""
