"""The tables and fences that steps look things up in, as versions."""
