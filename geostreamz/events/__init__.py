"""Definitions, batches, and the conversion of values to their fields' types."""
