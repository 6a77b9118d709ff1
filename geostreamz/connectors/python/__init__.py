"""Inputs and outputs that are Python objects in the same process."""
