"""The source of a live input, and its journal."""
