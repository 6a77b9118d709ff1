"""Counts and statistics over windows of time."""
