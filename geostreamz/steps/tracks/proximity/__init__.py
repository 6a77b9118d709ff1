"""Tracks that come near each other, and part again."""
