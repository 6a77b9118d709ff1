"""The indexes that say which fences hold a point, and which is nearest."""
