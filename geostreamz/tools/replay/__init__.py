"""Try a service on the past."""
