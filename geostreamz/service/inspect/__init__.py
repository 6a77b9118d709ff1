"""Previews and reports of a service."""
