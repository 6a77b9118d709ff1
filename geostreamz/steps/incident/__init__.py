"""Incidents: conditions that open and close."""
