"""The processes of services: one for each of several, and one that stands by."""
