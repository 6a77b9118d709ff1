"""The typed method of `Flow` for each built-in step, by family."""
