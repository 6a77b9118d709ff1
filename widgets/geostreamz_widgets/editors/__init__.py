"""The editors of one part of a service."""
