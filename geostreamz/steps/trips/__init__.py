"""Trips, and the stops between them."""
