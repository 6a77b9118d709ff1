"""Made-up events, to test and to load a service."""
