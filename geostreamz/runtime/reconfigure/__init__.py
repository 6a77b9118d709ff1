"""Changing the plan of a run between two ticks."""
