"""Reads what other products have saved."""
