"""Ask another system about each event."""
